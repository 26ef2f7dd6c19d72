"""Stock programs on rsockets: between rxe hosts, and against the stock library on kernel rxe."""

import json
import random
import re
from pathlib import Path

import pytest

from harness import compile_c, counters, rxe_run, start_daemon
from interop.ends import End, OurEnd

ECHO = Path(__file__).with_name("echo.c")
OWN_ADDRESS = Path(__file__).with_name("own-address.c")
PORT = 7471
PRELOAD = "LD_PRELOAD=" + str(next(Path("/usr/lib").glob("*/rsocket/librspreload.so")))
WITH_KERNEL = [pytest.param(role, marks=pytest.mark.full) for role in ("server", "client")]


class Ends:
    def __init__(self, server, client):
        self.server, self.client = server, client
        self.address = server.machine.ipv4
        self.ours = (server if server.is_ours else client).machine
        start_daemon(self.ours)

    def serve(self, *command):
        server = self.server.start(*command)
        server.wait_for(lambda: self.server.has_listener(PORT), "a listener")
        return server

    def run(self, *command, ours=()):
        """Run a program whose client is its server with `-s ADDRESS`, and return the client."""
        server = self.serve(*command, *(ours * self.server.is_ours))
        client = self.client.start(*command, *(ours * self.client.is_ours), "-s", self.address)
        client.wait()
        output = server.wait().output + client.output
        assert not re.search("rxe:|fail|error", output, re.I)
        return client

    def moved(self):
        totals = counters(self.ours)
        return totals["bytes_sent"] + totals["bytes_received"]


def start(end, *command, family="ipv4"):
    """Start a program that may use datagrams, with which the stock library needs help on RoCE."""
    if end.is_ours:
        return end.start(*command)
    _, index = end.device(getattr(end.machine, family))
    helper = compile_c(OWN_ADDRESS, "-shared", "-fPIC")
    return end.start("env", f"LD_PRELOAD={helper}", f"GID_INDEX={index}", *command)


@pytest.fixture(params=["rxe", *WITH_KERNEL])
def ends(request, lab):
    """The parameter is kernel rxe's role, if it has one."""
    if request.param == "rxe":
        return Ends(*(OurEnd(host, ECHO) for host in lab.pair()))
    kernel = End(request.getfixturevalue("kernel"))
    ours = OurEnd(lab.bridged_host(), ECHO)
    return Ends(kernel, ours) if request.param == "server" else Ends(ours, kernel)


@pytest.mark.parametrize("mode", ["blocking", "nonblocking", "async"])
def test_rstream_verifies_its_data(ends, mode):
    """The stock end always blocks: its `rpoll` reports a hang-up ahead of the last data."""
    command = ("rstream", "-T", "verify", "-S", 100000, "-C", 6, "-I", 2, "-T", "blocking")
    client = ends.run(*command, ours=("-T", mode))
    assert re.search(r"^custom +97k +6 +2 ", client.stdout, re.M)


def test_riostream_verifies_what_is_written_to_its_mapped_buffer(ends):
    client = ends.run("riostream", "-T", "verify", "-T", "blocking", "-S", 20000, "-C", 1, "-I", 5)
    assert re.search(r"^custom +19k +1 +5 ", client.stdout, re.M)


def test_rcopy_copies_a_file(ends):
    data = random.randbytes(1_500_000)
    source, copy = ends.client.machine.directory / "source", Path("copy")
    source.write_bytes(data)
    # It maps the copy, which a guest cannot do on the directory that it shares with the host.
    place = copy if ends.server.is_ours else "/tmp" / copy
    ends.serve("rcopy", "-p", PORT)
    ends.client.start("rcopy", source, f"{ends.address}:{place}", "-p", PORT).wait()
    ends.server.machine.run("cp", place, "seen")
    assert (ends.server.machine.directory / "seen").read_bytes() == data


@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
@pytest.mark.parametrize(("kind", "least"), [("stream", 900000), ("datagram", 20000)])
def test_an_echo_comes_back_whole_by_rdma(ends, kind, least, family):
    echo, address = compile_c(ECHO), getattr(ends.server.machine, family)
    server = start(ends.server, echo, kind, "serve", address, family=family)
    server.wait_for_output("^ready")
    start(ends.client, echo, kind, "call", address, family=family).wait()
    server.wait() if kind == "stream" else server.kill()
    assert ends.moved() > least


def test_udpong_gets_its_echoes(ends):
    """Only a few: it repeats itself after 1 ms, and with a slow peer the repeats pile up."""
    server = start(ends.server, "udpong", "-T", "blocking", "-b", ends.address, "-p", PORT)
    server.wait_for(lambda: ends.server.machine.query("ss", "-Hlun", f"sport = :{PORT}"), "a port")
    options = ("-T", "blocking", "-T", "echo", "-S", 900, "-C", 10, "-p", PORT)
    client = start(ends.client, "udpong", "-s", ends.address, *options).wait()
    assert re.search(r"^custom +900 +20 ", client.stdout, re.M)
    assert ends.moved() > 10 * 900


def test_netcat_carries_a_file_by_rdma_under_librspreload(ends):
    data = random.randbytes(1_000_000)
    (ends.client.machine.directory / "sent").write_bytes(data)
    netcat = f"exec env {PRELOAD}:$LD_PRELOAD nc.traditional -n"
    server = ends.serve("sh", "-c", f"{netcat} -l -p {PORT} >received </dev/null")
    ends.client.start("sh", "-c", f"{netcat} -q 0 {ends.address} {PORT} <sent").wait()
    server.wait()
    assert (ends.server.machine.directory / "received").read_bytes() == data
    assert ends.moved() >= len(data)


@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
def test_librspreload_falls_back_to_tcp_where_no_rsocket_listens(pair, family):
    server, client = pair
    start_daemon(server)
    plain = server.start("iperf3", "-p", PORT, "--server", "--one-off", "--forceflush")
    plain.wait_for_output("listening")
    iperf3 = f"exec env {PRELOAD}:$LD_PRELOAD iperf3 -p {PORT} -n 1M -c {getattr(server, family)}"
    assert "nothing listens" in client.run(*rxe_run("sh", "-c", iperf3, netdev="eth0")).stderr
    plain.wait()


def test_iperf3_runs_both_ways_by_rdma_under_librspreload(pair):
    ends = Ends(*(OurEnd(host, ECHO) for host in pair))
    iperf3 = ("sh", "-c", f'exec env {PRELOAD}:$LD_PRELOAD iperf3 -p {PORT} "$@"', "sh")
    server = ends.serve(*iperf3, "--server", "--one-off")
    client = ends.client.start(*iperf3, "-c", ends.address, "-n", "20M", "--bidir", "-P", 2, "-J")
    received = json.loads(client.wait().stdout)["end"]["sum_received"]["bytes"]
    assert not server.wait().stderr
    assert ends.moved() >= received > 0


def test_a_reader_whose_peer_is_cut_off_times_out(pair):
    (server, client), echo = pair, compile_c(ECHO)
    silent = server.start(*rxe_run(echo, "stream", "serve", server.ipv4, netdev="eth0"))
    silent.wait_for_output("^ready")
    reader = client.start(*rxe_run(echo, "stream", "idle", server.ipv4, netdev="eth0"))
    reader.wait_for_output("^ready")
    with server.dropping(""):
        assert "Connection timed out" in reader.wait(check=False).stderr


def test_a_peer_that_does_not_speak_rsockets_is_refused_and_the_listener_goes_on(host):
    echo = compile_c(ECHO)
    server = host.start(*rxe_run(echo, "stream", "serve", host.ipv4))
    server.wait_for_output("^ready")
    stranger = host.run(*rxe_run("rping", "-c", "-a", host.ipv4, "-p", PORT), check=False)
    assert "REJECTED" in stranger.stderr
    host.run(*rxe_run(echo, "stream", "call", host.ipv4))
    server.wait()
