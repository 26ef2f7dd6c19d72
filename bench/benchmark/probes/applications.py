"""Programs that run on rxe or on TCP. Each probe takes a TCP setting, or None for rxe."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from math import ceil

from harness import Argument, Failure, stage

from ..sweep import Choices, Setting
from ..testbed import Pair, Testbed, congestion_controls
from .common import ROUND_TRIPS_PER_SECOND, TIMEOUT, Figures, find, printed_figures, program

VALKEY_PROGRAMS = ("valkey-server", "valkey-benchmark")
# These programs run for a count, not for a time. The counts take roughly a second.
VALKEY_REQUESTS_PER_SECOND = {1: 20000, 50: 80000}
UCX_MESSAGES_PER_SECOND = {"tag_lat": 2 * ROUND_TRIPS_PER_SECOND, "tag_bw": 30000}
UCX_SIZES = {"tag_lat": 8, "tag_bw": 65536}


def tcp_choices() -> Choices:
    return {"congestion": congestion_controls()}


@contextmanager
def contender(pair: Pair, tcp: Setting | None) -> Iterator[Pair]:
    """A pair whose `start_verbs` gives a program rxe, or else leaves it to TCP."""
    if tcp is None:
        yield pair
        return
    server, client = (replace(side, on_rxe=False) for side in (pair.server, pair.client))
    with pair.congestion_control(tcp["congestion"]):
        yield replace(pair, server=server, client=client)


def request_response(
    bed: Testbed, seconds: float, tcp: Setting | None, connections: int, pinned: bool = True
) -> Figures:
    with contender(bed.veth() if pinned else bed.unpinned(), tcp) as pair:
        path = program("request-response")
        place = ("tcp" if tcp else "verbs", pair.server.address, next(bed.ports), connections)
        pair.server.start_verbs(path, "serve", *place).wait_for_output("^ready")
        return printed_figures(pair.client.start_verbs(path, "ask", *place, str(seconds)))


def spinning_choices() -> Choices:
    return {**tcp_choices(), "sockets": ("blocking", "polled")}


def spinning_threads(bed: Testbed, seconds: float, tcp: Setting | None) -> Figures:
    with contender(bed.unpinned(), tcp) as pair:
        path = program("spinning-threads")
        place = (f"tcp-{tcp['sockets']}" if tcp else "verbs", pair.server.address, next(bed.ports))
        pair.server.start_verbs(path, "serve", *place).wait_for_output("^ready")
        return printed_figures(pair.client.start_verbs(path, "write", *place, str(seconds)))


def valkey(
    bed: Testbed, seconds: float, tcp: Setting | None, clients: int, where: Pair | None = None
) -> Figures:
    assert bed.valkey
    server, benchmark = (stage(bed.valkey / name) for name in VALKEY_PROGRAMS)
    with contender(where or bed.veth(), tcp) as pair:
        address, port = pair.server.address, next(bed.ports)
        rdma = () if tcp else ("--rdma-bind", address, "--rdma-port", port)
        flags = ("--bind", address, "--port", port, "--protected-mode", "no", "--save", "")
        pair.server.start_verbs(server, *flags, *rdma).wait_for_output(
            f"Ready to accept connections {'tcp' if tcp else 'rdma'}"
        )
        command = (benchmark, "-h", address, "-p", port, "--csv")
        # So that a GET has a value to return.
        pair.client.start(*command, "-t", "set", "-n", 1, "-c", 1).wait(TIMEOUT)
        load = ("-t", "get", "-n", ceil(VALKEY_REQUESTS_PER_SECOND[clients] * seconds))
        client = pair.client.start_verbs(
            *command, *load, "-c", clients, *([] if tcp else ["--rdma"])
        )
        return {"per_second": float(find(r'^"GET","([\d.]+)"', client.wait(TIMEOUT).stdout))}


def qperf(bed: Testbed, seconds: float, tcp: Setting | None) -> Figures:
    """The mean time one way, in microseconds. Both tests sleep while they wait."""
    with contender(bed.veth(), tcp) as pair:
        port = next(bed.ports)
        pair.server.wait_for_port(pair.server.start_verbs("qperf", "-lp", port), port)
        test = ("tcp_lat",) if tcp else ("-cm1", "rc_lat")
        flags = ("-lp", port, "-t", ceil(seconds), "--unify_units", "--precision", 5)
        client = pair.client.start_verbs("qperf", pair.server.address, *flags, *test)
        output = client.wait(TIMEOUT + seconds).stdout
    return {"one_way": float(find(r"latency += +([\d.]+) ns", output)) / 1000}


def ucx_bandwidth_choices() -> Choices:
    # A segment of 128K holds a whole message with its header.
    return {**tcp_choices(), "segment": ("default", "128K"), "rendezvous": ("auto", "inf")}


def _ucx_environment(tcp: Setting | None) -> list[Argument]:
    if tcp is None:
        return ["UCX_TLS=rc_verbs,ud_verbs"]
    variables: list[Argument] = ["UCX_TLS=tcp", "UCX_NET_DEVICES=eth0"]
    if (segment := tcp.get("segment", "default")) != "default":
        variables += (f"UCX_TCP_{way}_SEG_SIZE={segment}" for way in ("TX", "RX"))
    return [*variables, f"UCX_RNDV_THRESH={tcp.get('rendezvous', 'auto')}"]


def ucx_microseconds(
    bed: Testbed, pair: Pair, variables: Sequence[Argument], test: str, size: int, count: float
) -> float:
    """The mean time for each message of `ucx_perftest`."""
    port, count = next(bed.ports), ceil(count)
    command = ("env", *variables, "ucx_perftest", "-p", port)
    pair.server.wait_for_port(pair.server.start_verbs(*command), port)
    flags = ("-t", test, "-s", size, "-n", count, "-w", count // 10, "-f", "-v")
    client = pair.client.start_verbs(*command, pair.server.address, *flags)
    output = client.wait(TIMEOUT + bed.seconds).stdout
    results = list(csv.DictReader(line for line in output.splitlines() if "," in line))
    if not results or "overall_lat" not in results[-1]:
        raise Failure(f"no results in:\n{output}")
    return float(results[-1]["overall_lat"])


def ucx(bed: Testbed, seconds: float, tcp: Setting | None, test: str) -> Figures:
    size, count = UCX_SIZES[test], UCX_MESSAGES_PER_SECOND[test] * seconds
    with contender(bed.veth(), tcp) as pair:
        microseconds = ucx_microseconds(bed, pair, _ucx_environment(tcp), test, size, count)
    if test == "tag_lat":
        return {"one_way": microseconds}
    return {"gbps": size * 8e-3 / microseconds}
