"""Stock programs that connect through librdmacm, on one host and between two."""

import re

import pytest

from harness import counters, rxe_run, start_daemon, wait_for_listener

GROUP = "233.252.0.1"
QPERF_TESTS = [
    *("rc_lat", "rc_bw", "rc_bi_bw", "rc_rdma_read_bw", "rc_rdma_read_lat", "rc_rdma_write_bw"),
    *("rc_rdma_write_lat", "rc_rdma_write_poll_lat", "rc_compare_swap_mr", "rc_fetch_add_mr"),
    *("ver_rc_compare_swap", "ver_rc_fetch_add"),
]


class Ends:
    """A server's host and a client's, which may be the same."""

    def __init__(self, server, client):
        self.server, self.client = server, client
        self.netdev = None if server is client else "eth0"

    def serve(self, *command):
        return self.server.start(*rxe_run("stdbuf", "-oL", *command, netdev=self.netdev))

    def call(self, *command):
        return self.client.run(*rxe_run(*command, netdev=self.netdev))

    def run(self, server_command, client_command):
        """Run both to a successful end, with no word from the loader or from rxe."""
        server = self.serve(*server_command)
        wait_for_listener(self.server, server)
        client = self.call(*client_command)
        output = server.wait().output + client.output
        assert "rxe:" not in output and "version information" not in output
        return server, client


@pytest.fixture(params=["one host", "two hosts"])
def ends(request, lab):
    return Ends(*lab.pair()) if request.param == "two hosts" else Ends(*[lab.host()] * 2)


@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
def test_rping_verifies_its_data(ends, family):
    options = ("-a", getattr(ends.server, family), "-V", "-v", "-C", 5, "-S", 3000)
    _, client = ends.run(("rping", "-s", *options), ("rping", "-c", *options))
    assert client.stdout.count("ping data: rdma-ping-") == 5


def test_rping_can_drive_its_own_queue_pairs(ends):
    options = ("-a", ends.server.ipv4, "-q", "-V", "-C", 3)
    ends.run(("rping", "-s", *options), ("rping", "-c", *options))


@pytest.mark.parametrize("program", [("ucmatose",), ("ucmatose", "-m"), ("udaddy",)], ids=" ".join)
def test_several_connections_exchange_messages(ends, program):
    command = (*program, "-c", 4, "-C", 5)
    for end in ends.run(command, (*command, "-s", ends.server.ipv4)):
        assert "return status 0" in end.stdout


def test_synchronous_ids_exchange_a_message(ends):
    server, client = ends.run(("rdma_server",), ("rdma_client", "-s", ends.server.ipv4))
    assert "end 0" in server.stdout and "end 0" in client.stdout


def test_mckey_reaches_a_group(ends):
    receiver = ends.serve("mckey", "-m", GROUP, "-b", ends.server.ipv4)
    receiver.wait_for_output("joined dgid")
    sender = ends.call("mckey", "-m", GROUP, "-b", ends.client.ipv4, "-s")
    assert "return status 0" in sender.stdout and "return status 0" in receiver.wait().stdout


def test_qperf_runs_its_rc_tests(ends):
    # Each test takes a second whatever the speed, so several servers share them.
    clients, ports = [], range(19765, 19769)
    for number, port in enumerate(ports):
        ends.serve("qperf", "-lp", port)
        ends.server.wait_for_port(port)
        tests = QPERF_TESTS[number :: len(ports)]
        command = ("qperf", ends.server.ipv4, "-lp", port, "-t", 1, "-to", 60, "-cm1", *tests)
        clients.append(ends.client.start(*rxe_run(*command, netdev=ends.netdev)))
    output = "".join(client.wait().stdout for client in clients)
    assert sorted(re.findall(r"^(\w+):\n +\w+ += ", output, re.M)) == sorted(QPERF_TESTS)


@pytest.mark.parametrize("measure", ["bw", "lat"])
@pytest.mark.parametrize("verb", ["send", "write", "read", "atomic"])
def test_perftest_connects_through_the_connection_manager(ends, verb, measure):
    command = (f"ib_{verb}_{measure}", "-R", "-F", "-n", 20)
    _, client = ends.run(command, (*command, ends.server.ipv4))
    assert "#iterations" in client.stdout


def test_loopback_and_the_hosts_own_addresses_work_with_no_loopback_device(pair):
    host = pair[0]
    start_daemon(host)
    for address in ("127.0.0.1", "::1", host.ipv4, host.ipv6):
        options = ("-a", address, "-V", "-C", 2)
        Ends(host, host).run(("rping", "-s", *options), ("rping", "-c", *options))


def test_a_capture_holds_the_handshake(host):
    options, capture = ("-a", host.ipv4, "-C", 1), host.directory / "rping.pcap"
    server = host.start(*rxe_run("rping", "-s", *options))
    wait_for_listener(host, server)
    host.run(*rxe_run("rping", "-c", *options, options=("--pcap", capture)))
    summary = host.query("tshark", "--disable-protocol", "rpcordma", "-r", capture)
    assert {"ConnectRequest", "ConnectReply", "ReadyToUse"} <= set(
        re.findall(r"CM: (\w+)", summary)
    )
    assert "Malformed" not in summary


def test_link_local_addresses_work(pair):
    for number, host in enumerate(pair, 1):
        host.configure(f"ip address add fe80::{number}/64 dev eth0 nodad")
    options = ("-a", "fe80::1%eth0", "-V", "-C", 2)
    Ends(*pair).run(("rping", "-s", *options), ("rping", "-c", *options))


def test_connections_are_made_through_heavy_loss(pair):
    server, client = pair
    for host in pair:
        start_daemon(host)
    with server.losing(10), client.losing(10):
        options = ("-c", 20, "-C", 0)
        Ends(*pair).run(("ucmatose", *options), ("ucmatose", *options, "-s", server.ipv4))
    assert (counters(server) + counters(client))["cm_resends"] > 0
