"""UCX, told only which transports to use."""

from pathlib import Path

import pytest

from harness import compile_c, counters, rxe_run

CONTROL_PORT = 13337
ROUNDS, SIZE = 50, 1 << 16
# RC endpoints find each other through UD.
TRANSPORTS = {"rc": "rc_verbs,ud_verbs", "ud": "ud_verbs"}


def run_both(ends, transport, command, client_options=()):
    """Returns how many bytes the server received over RDMA."""
    a, b = ends
    env = {"UCX_TLS": TRANSPORTS[transport]}
    server = a.start(*rxe_run(command), env=env)
    server.wait_for(lambda: a.listens_on(CONTROL_PORT), "the server to listen")
    client = b.run(*rxe_run(command, a.ipv4, *client_options), env=env)
    for output in client.output, server.wait().output:
        assert "UCX  WARN" not in output and "UCX  ERROR" not in output
    return counters(a)["bytes_received"]


@pytest.mark.parametrize("test", ["tag_bw", "ucp_put_bw"])
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_ucx_perftest_moves_its_bytes_over_rdma(ends, transport, test):
    options = ("-t", test, "-s", SIZE, "-n", ROUNDS, "-w", 1)
    assert run_both(ends, transport, "ucx_perftest", options) >= ROUNDS * SIZE


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_ucx_perftest_wakes_from_every_sleep(ends, transport):
    """UCX polls, arms and sleeps, and does not poll again in between."""
    options = ("-t", "tag_lat", "-E", "sleep", "-s", 8, "-n", 2000, "-w", 1)
    assert run_both(ends, transport, "ucx_perftest", options) >= 2000 * 8


def test_ucx_perftest_puts_straight_through_the_rc_transport(ends):
    options = ("-d", "rxe0:1", "-x", "rc_verbs", "-t", "put_bw", "-D", "zcopy")
    options += ("-s", SIZE, "-n", ROUNDS, "-w", 1)
    assert run_both(ends, "rc", "ucx_perftest", options) >= ROUNDS * SIZE


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_tagged_messages_and_puts_arrive_intact(ends, transport):
    """`ucx_perftest` never looks at its payload, so a program of ours does."""
    program = compile_c(Path(__file__).with_name("ucx-check.c"), "-lucp", "-lucs")
    assert run_both(ends, transport, program) >= 2 << 20
