"""Shared memory between the programs of one host: when it is used, and what it withstands."""

import json
import re
from pathlib import Path

import pytest

from harness import binary, compile_c, rxe, rxe_run, start_daemon, status
from harness.released import released_binary

HERE = Path(__file__).parent
SOURCES = sorted(HERE.glob("*.c"))
HELPERS = (HERE.parent / "verbs/cases.c", HERE.parent / "failures/support.c")
HAS_RINGS = "a_connection_says_whether_it_got_rings"
CASES = [name for path in SOURCES for name in re.findall(r"^CASE\((\w+)\)", path.read_text(), re.M)]
PINGPONG_PORT = 18515


def program():
    return compile_c(*HELPERS, *SOURCES, "-D_GNU_SOURCE", "-rdynamic")


def start_pingpong(host, server, client, *flags, address="127.0.0.1"):
    """`server` and `client` each make a command line of a program's."""
    command = ("ibv_rc_pingpong", "-g", 1, "-c", *flags)
    first = host.start(*server(*command))
    host.wait_for_port(PINGPONG_PORT)
    return first, host.start(*client(*command, address))


def on_the_wire(*command):
    return rxe_run(*command, options=("--carrier", "udp"))


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.full] * ("sixty" in n)) for n in CASES if n != HAS_RINGS],
)
def test_that(host, name):
    host.run(*rxe_run(program(), name))


@pytest.mark.parametrize(
    ("options", "rings"),
    [
        ((), 1),
        (("--carrier", "auto"), 1),
        (("--carrier", "udp"), 0),
        (("--pcap", "trace.pcap"), 0),
        (("--fault", "loss=1%"), 0),
    ],
)
def test_rings_are_the_default_and_whatever_is_about_the_wire_rules_them_out(host, options, rings):
    assert int(host.run(*rxe_run(program(), HAS_RINGS, options=options)).stdout) == rings


def test_an_unknown_carrier_is_named(host):
    run = host.run(*rxe_run(program(), HAS_RINGS), env={"RXE_CARRIER": "tcp"}, check=False)
    assert run.returncode and 'RXE_CARRIER: expected `auto` or `udp`, not "tcp"' in run.stderr


def test_a_client_in_another_network_namespace_gets_no_rings(lab):
    inside, outside = lab.host(), lab.host()
    env = {"RXE_SOCKET": str(inside.directory / "socket")}
    start_daemon(inside, "--socket", env["RXE_SOCKET"], env=env)
    runs = (host.run(*rxe_run(program(), HAS_RINGS), env=env) for host in (inside, outside))
    assert [int(run.stdout) for run in runs] == [1, 0]


def test_two_devices_of_one_daemon_need_no_wire(pair):
    host, _ = pair
    start_daemon(host, "--netdev", "lo")
    server, client = (lambda *to, n=n: rxe_run(*to, "-d", f"rxe{n}") for n in (0, 1))
    with host.dropping(""):
        for end in start_pingpong(host, server, client, "-e"):
            end.wait()
        assert host.dropped() == 0


@pytest.mark.parametrize(("server", "carrier"), [(rxe_run, "shared_memory"), (on_the_wire, "udp")])
def test_status_names_the_carrier_and_either_end_can_insist_on_the_wire(host, server, carrier):
    start_daemon(host)
    _, client = start_pingpong(host, server, rxe_run, "-e", "-n", 10**9)

    def carriers():
        return [path["carrier"] for path in status(host)["paths"] if path["round_trip_us"]]

    client.wait_for(lambda: carriers() == [carrier] * 2, "both paths")
    assert carrier.replace("_", " ") in host.run(*rxe("status")).stdout.lower()


def test_perf_names_the_carrier_and_verifies_every_operation_with_the_port_blocked(host):
    quick = ("perf", "--seconds", "0.01")
    with host.dropping(""):
        assert json.loads(host.run(*rxe(*quick, "--json")).stdout)["carrier"] == "shared_memory"
    assert "over UDP" in host.run(*rxe(*quick, "--carrier", "udp")).stdout


@pytest.mark.full
@pytest.mark.parametrize("released", ["daemon", "server", "client"])
def test_anything_of_the_last_release_makes_for_udp(host, released):
    def build(role):
        return released_binary if role == released else binary

    def run_as(role):
        return lambda *command: (build(role)("rxe"), "run", "--", *command)

    daemon = host.start(build("daemon")("rxe-daemon"), "--netdev", "lo")
    daemon.wait_for(lambda: host.query(*rxe("status"), check=False), "the daemon to answer")
    with host.losing(1):
        for end in start_pingpong(host, run_as("server"), run_as("client"), "-e", "-n", 2000):
            end.wait()
        assert host.dropped() > 0
