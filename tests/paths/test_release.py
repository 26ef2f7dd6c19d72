"""Today's build with the released one: as its peer, as its client and as its daemon."""

import json

import pytest

from harness import binary
from harness.released import released_binary
from interop.ends import OurEnd
from interop.link import Cell, Link

from .links import PATH_MTU, ROLES, losing

pytestmark = pytest.mark.full

SCENARIOS = (
    *("send", "write", "read", "atomics", "atomic-write", "send-with-invalidate=flagged"),
    *("uc", "ud", "multicast", "psn-wrap", "read-depth"),
    *("receiver-not-ready", "remote-access", "dead-peer=7"),
    *("reject", "disconnect=client", "disconnect=server", "reconnect"),
)
BUILDS = {"today": binary, "released": released_binary}
PERF_PORT = 18791


def run_everything(link):
    for scenario in SCENARIOS:
        link.scenario(scenario)
    link.rping()


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("ip_version", [4, 6])
def test_every_operation_works_with_a_released_peer(connect, role, ip_version):
    run_everything(connect("released", role, ip_version=ip_version))


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize(
    "scenario", ["pipeline=12", "stream=write,8", "stream=read,8", "stream=send,8"]
)
def test_every_operation_survives_loss_with_a_released_peer(connect, role, scenario):
    link = connect("released", role)
    with losing(link):
        link.scenario(scenario)


@pytest.mark.parametrize("role", ROLES)
def test_rxe_perf_works_with_a_released_one(connect, role):
    link = connect("released", role)
    server = link.server.machine.start(link.server.rxe, "perf", "--listen")
    link.server.machine.wait_for_port(PERF_PORT)
    perf = (link.client.rxe, "perf", "--seconds", "0.01", link.address(link.server))
    assert "intact" in link.client.machine.run(*perf).stdout
    assert "intact" in server.wait().stdout


@pytest.mark.parametrize(("client", "daemon"), [("today", "released"), ("released", "today")])
def test_each_ones_client_works_with_the_others_daemon(pair, client, daemon):
    def status(host, build):
        report = host.query(BUILDS[build]("rxe"), "status", "--json", check=False)
        return report and json.loads(report)

    daemons = [host.start(BUILDS[daemon]("rxe-daemon"), "--netdev", "eth0") for host in pair]
    for host, process in zip(pair, daemons, strict=True):
        process.wait_for(lambda host=host: status(host, daemon), "the daemon to answer")
    ends = (OurEnd(host, rxe=BUILDS[client]("rxe")) for host in pair)
    link = Link(Cell(4, PATH_MTU, "client"), *ends, None)

    link.scenario("stream=write,4")
    for build in BUILDS:
        sent, received = (status(host, build)["counters"] for host in pair)
        assert sent["bytes_sent"] >= 4 << 20 and received["bytes_received"] >= 4 << 20
        assert sent["qp_errors"] == received["qp_errors"] == 0

    run_everything(link)
    assert all(process.returncode is None for process in daemons)
