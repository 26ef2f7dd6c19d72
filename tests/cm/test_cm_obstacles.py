"""An absent host, a smaller MTU and a full backlog."""

import errno
from pathlib import Path

import pytest

from harness import compile_c, counters, rxe_run, start_daemon, wait_for_listener

PROGRAM = Path(__file__).with_name("obstacles.c")


def resolve(host, address, timeout_ms):
    run = host.run(*rxe_run(compile_c(PROGRAM), "resolve", address, timeout_ms, netdev="eth0"))
    event, status, seconds = run.stdout.split()
    return event.removeprefix("RDMA_CM_EVENT_"), int(status), float(seconds), run.stderr


@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
def test_only_a_host_that_is_there_resolves(pair, family):
    host, other = pair
    present = getattr(other, family)
    assert resolve(host, present, 30_000)[:2] == ("ADDR_RESOLVED", 0)
    absent = present[: max(present.rfind("."), present.rfind(":")) + 1] + "199"
    event, status, seconds, stderr = resolve(host, absent, 200)
    assert (event, status) == ("ADDR_ERROR", -errno.ETIMEDOUT) and seconds >= 0.2
    assert f"neither {absent} nor a router" in stderr


def test_a_host_beyond_a_router_resolves_if_the_router_is_there(pair):
    host, router = pair
    host.configure(f"ip route add 203.0.113.0/24 via {router.ipv4}")
    assert resolve(host, "203.0.113.1", 30_000)[0] == "ADDR_RESOLVED"


def test_a_link_without_neighbours_resolves_any_host(pair):
    host, other = pair
    host.configure("ip link set eth0 arp off")
    assert resolve(host, other.ipv4, 200)[0] == "ADDR_RESOLVED"


def test_a_path_mtu_that_the_server_cannot_carry_is_rejected(lab):
    client, server = lab.pair(mtu=9000)
    server.configure("ip link set eth0 mtu 1500")
    wait_for_listener(server, server.start(*rxe_run("rping", "-s", netdev="eth0")))
    run = client.run(*rxe_run("rping", "-c", "-a", server.ipv4, netdev="eth0"), check=False)
    assert "REJECTED, error 26" in run.stderr and "smaller MTU" in run.stderr


def test_requests_beyond_the_backlog_are_not_dropped(host):
    start_daemon(host)
    host.run(*rxe_run(compile_c(PROGRAM), "burst", 200, 10))
    assert counters(host)["dropped_cm_backlog_full"] == 0
