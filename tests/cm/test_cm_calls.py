"""The calls of librdmacm, checked by cases.c, and the reasons given when they fail."""

import re
from pathlib import Path

import pytest

from harness import compile_c, rxe, rxe_run, start_daemon

CASES = Path(__file__).with_name("cases.c")


@pytest.mark.parametrize("case", re.findall(r"^\tCASE\((\w+)\)", CASES.read_text(), re.M))
def test_that(host, case):
    host.run(*rxe_run(compile_c(CASES), case))


def test_a_thread_that_waits_for_a_name_server_can_be_cancelled(host):
    host.run(*rxe_run(compile_c(CASES.with_name("slow-lookup.c"), "-rdynamic")))


@pytest.mark.parametrize("ending", ["exit", "cancel", "join"])
def test_a_thread_may_come_back_to_a_channel_that_was_destroyed(host, ending):
    process = host.run(*rxe_run(compile_c(CASES.with_name("late-reader.c")), ending))
    assert ("the event channel has been closed" in process.stderr) == (ending == "join")


def fails(host, *command, netdev=None):
    """The stderr of a program that must fail by exiting, not by a signal."""
    process = host.run(*rxe_run(*command, netdev=netdev), check=False)
    assert process.returncode > 0
    return process.stderr


def test_an_address_that_no_device_reaches_is_explained(pair):
    host, other = pair
    assert f"starts at {host.ipv4}, which no" in fails(host, "rping", "-c", "-a", other.ipv4)
    assert "no RDMA device has the address" in fails(host, "rping", "-s", "-a", host.ipv4)
    assert "no route to 203.0.113.1" in fails(host, "rping", "-c", "-a", "203.0.113.1")


def test_rping_with_no_device_fails_and_says_why(host):
    start_daemon(host)
    script = f'{rxe()[0]} link del rxe0 && exec rping "$@"'
    assert "has no device" in fails(host, "sh", "-c", script, "rping", "-s")


@pytest.mark.parametrize(
    "program", [("rping", "-c", "-a"), ("udaddy", "-s"), ("rdma_client", "-s")]
)
def test_a_port_where_nothing_listens_is_explained(host, program):
    assert "nothing listens" in fails(host, *program, "127.0.0.1")
