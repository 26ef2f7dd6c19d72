"""The daemon that `rxe run` starts when there is no service."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from harness import OTHER_USER, USER, rxe, rxe_run, start_daemon, status, wait_until

from .scripts import needs_real_users, only_line

STATUS = rxe("status")


def daemon_line(process):
    return process.wait().stdout.splitlines()[0]


def test_runs_that_start_together_share_one_daemon(host):
    runs = [host.start(*rxe_run(*STATUS)) for _ in range(16)]
    (line,) = set(map(daemon_line, runs))
    assert line.startswith("private daemon")
    assert host.pids() == [status(host)["daemon"]["pid"]]


def test_it_offers_loopback_until_an_interface_is_asked_for(pair):
    host, _ = pair

    def offered():
        return [(d["name"], d["netdev"], d["udp_port"]) for d in status(host)["devices"]]

    host.start(*rxe_run("sh", "-c", "echo ready; exec cat")).wait_for_output("ready")
    assert offered() == [("rxe0", "lo", 4791)]
    host.run(*rxe_run("true", netdev="eth0"))
    assert offered() == [("rxe0", "lo", 4791), ("rxe1", "eth0", 4791)]


def test_it_keeps_none_of_its_starters_pipes_open(host):
    command = host.command("sh", "-c", 'exec "$@" 7>&1', "sh", *rxe_run("true"))
    subprocess.run(command, capture_output=True, check=True, timeout=120)
    assert status(host)["daemon"]["mode"] == "private", "the pipes closed only with the daemon"


def test_a_killed_one_is_replaced_by_the_next_run(host):
    first = daemon_line(host.start(*rxe_run(*STATUS)))
    os.kill(status(host)["daemon"]["pid"], signal.SIGKILL)
    assert daemon_line(host.start(*rxe_run(*STATUS))) != first


def test_a_service_is_preferred_and_is_not_given_interfaces_on_the_side(pair):
    host, _ = pair
    start_daemon(host)
    assert daemon_line(host.start(*rxe_run(*STATUS))).startswith("rxe-daemon")
    refusal = only_line(host.run(*rxe_run("true", netdev="lo"), check=False))
    assert "rxe link add NAME --netdev lo" in refusal


@needs_real_users
def test_each_user_has_their_own_and_the_second_finds_another_port(host):
    host.start(*rxe_run("sh", "-c", "echo ready; exec cat")).wait_for_output("ready")
    report = host.run(*rxe_run(*STATUS), user=OTHER_USER).stdout
    assert f"@rxe/private/{OTHER_USER}" in report
    assert "ACTIVE" in report and " 4791 " not in report


@needs_real_users
def test_a_stranger_on_the_services_name_does_not_keep_a_user_from_working(host):
    start_daemon(host, user=OTHER_USER)
    assert daemon_line(host.start(*rxe_run(*STATUS))).startswith("private daemon")


@needs_real_users
def test_a_stranger_on_every_private_name_is_named(host):
    namespace = os.stat("/proc/self/ns/pid").st_ino
    for name in (f"@rxe/private/{USER}", f"@rxe/private/{USER}/{namespace}"):
        stranger = rxe_run("sh", "-c", "echo ready; exec cat")
        host.start(*stranger, env={"RXE_SOCKET": name}, user=OTHER_USER).wait_for_output("ready")
    assert f"belongs to user {OTHER_USER}" in only_line(host.run(*rxe_run("true"), check=False))


def test_the_user_that_stands_for_all_unmapped_ones_is_told_why_it_gets_none(host):
    refused = host.run("unshare", "--map-user=65534", *rxe_run("true"), check=False)
    assert "user 65534 stands for everyone" in only_line(refused)
    assert not host.pids()


@pytest.mark.full
def test_it_stays_while_its_program_runs_and_exits_when_idle(host):
    program = host.start(*rxe_run("sh", "-c", "echo ready; exec cat"))
    program.wait_for_output("ready")
    pid = status(host)["daemon"]["pid"]
    time.sleep(12)
    assert Path(f"/proc/{pid}/ns/net").exists()
    program.kill()
    wait_until(lambda: not host.pids(), "the daemon to exit")
