"""Sockets programs on rsockets. Each probe takes a TCP setting, or None for rxe."""

import json
from math import ceil
from pathlib import Path

from harness import Argument, Failure, counters, wait_for_listener

from ..sweep import Choices, Setting
from ..testbed import Pair, Testbed, largest_buffer
from .applications import contender, tcp_choices
from .common import ROUND_TRIPS_PER_SECOND, TIMEOUT, Figures, find

BULK = 1 << 20
# rstream runs for a count, not for a time. This many each way take roughly a second.
BULK_PER_SECOND = 2000


def bulk_choices() -> Choices:
    """rstream always sets the buffers, which turns TCP's own sizing off."""
    return {**tcp_choices(), "buffer": ("524288", "1048576", str(largest_buffer()))}


def _rstream(bed: Testbed, where: Pair, tcp: Setting | None, *options: Argument) -> Figures:
    with contender(where, tcp) as pair:
        port = next(bed.ports)
        command = ("rstream", "-p", port, *options, *(("-T", "sockets") if tcp else ()))
        server = pair.server.start_verbs(*command, "-b", pair.server.address)
        if tcp:
            pair.server.wait_for_port(server, port)
        else:
            wait_for_listener(pair.server.machine, server)
        output = pair.client.start_verbs(*command, "-s", pair.server.address).wait(TIMEOUT).stdout
        server.wait(TIMEOUT)
    gbps, one_way = find(r"^custom .*s +([\d.]+ +[\d.]+)$", output).split()
    return {"gbps": float(gbps), "one_way": float(one_way)}


def bandwidth(bed: Testbed, seconds: float, tcp: Setting | None) -> Figures:
    buffer = ("-B", tcp["buffer"]) if tcp else ()
    count = ("-C", ceil(BULK_PER_SECOND * seconds), "-I", 1)
    return _rstream(bed, bed.veth(), tcp, "-T", "blocking", "-S", BULK, *count, *buffer)


def round_trips(
    bed: Testbed, seconds: float, tcp: Setting | None, mode: str, one_host: bool
) -> Figures:
    """Both ends sleep in `blocking` mode, and both spin in `nonblocking` mode."""
    count = ("-C", 1, "-I", ceil(2 * ROUND_TRIPS_PER_SECOND * seconds))
    pair = bed.one_host if one_host else bed.veth()
    return _rstream(bed, pair, tcp, "-T", mode, "-S", 64, *count)


def iperf3(bed: Testbed) -> Figures:
    """With its defaults, through the system's librspreload."""
    pair, port = bed.veth(), next(bed.ports)
    preload = next(Path("/usr/lib").glob("*/rsocket/librspreload.so"))
    command = ("sh", "-c", f'LD_PRELOAD={preload}:$LD_PRELOAD exec iperf3 -p {port} "$@"', "sh")
    before = counters(pair.server.machine)
    server = pair.server.start_verbs(*command, "-s", "-1")
    wait_for_listener(pair.server.machine, server)
    client = pair.client.start_verbs(*command, "-c", pair.server.address, "-t", bed.seconds, "-J")
    received = json.loads(client.wait(TIMEOUT + bed.seconds).stdout)["end"]["sum_received"]
    server.wait(TIMEOUT)
    if (counters(pair.server.machine) - before)["bytes_received"] < received["bytes"]:
        raise Failure("librspreload fell back to TCP")
    return {"gbps": received["bits_per_second"] / 1e9}
