"""Stock perftest."""

from dataclasses import replace

from harness import Argument, Process, compile_c

from ..testbed import Pair, Testbed
from .common import PROGRAMS, ROUND_TRIPS_PER_SECOND, TIMEOUT, Figures, find
from .counters import counted


def start_perftest(
    bed: Testbed, pair: Pair, *command: Argument, faults: str | None = None
) -> tuple[Process, Process]:
    """Start a stock program on both sides, and return the server and the client."""
    port = next(bed.ports)
    command = (*command, "-d", "rxe0", "-x", 1, "-F", "-p", port)
    options = ("--fault", faults) if faults else ()
    server = pair.server.start_verbs(*command, options=options)
    pair.server.wait_for_port(server, port)
    meeting_place = pair.server.shortcut or pair.server.address
    return server, pair.client.start_verbs(*command, meeting_place, options=options)


def perftest(
    bed: Testbed, pair: Pair, *command: Argument, faults: str | None = None
) -> tuple[Process, Process]:
    """The same, run to its end."""
    server, client = start_perftest(bed, pair, *command, faults=faults)
    client.wait(TIMEOUT + bed.seconds)
    return server.wait(TIMEOUT), client


def oriented(pair: Pair, operation: str) -> Pair:
    """So that the data leaves from the same place as every other contender's."""
    return replace(pair, server=pair.client, client=pair.server) if operation == "read" else pair


def _result_line(client: Process) -> list[float]:
    return [float(word) for word in find(r"^ #bytes.*\n([\d.\s]+)$", client.stdout).split()]


def bandwidth(
    bed: Testbed, pair: Pair, operation: str, size: int = 65536, faults: str | None = None
) -> Figures:
    pair = oriented(pair, operation)
    flags = ("-s", size, "-D", bed.seconds, "--report_gbits")
    _, client = perftest(bed, pair, f"ib_{operation}_bw", *flags, faults=faults)
    _, messages, _, _, mpps = _result_line(client)
    # perftest reports 0 if it could not calibrate its clock, as happens under emulation. It counts
    # messages all the same, except in the first and last quarter, rounded down to seconds.
    mpps = mpps or messages / (bed.seconds - 2 * (bed.seconds // 4)) / 1e6
    # The bandwidth column has only two decimals, which is too few for a slow contender.
    return {"gbps": mpps * size * 8e-3, "mpps": mpps}


def on_veth(
    bed: Testbed,
    operation: str,
    mtu: int = 1500,
    size: int = 65536,
    buffer: int | None = None,
    faults: str | None = None,
) -> Figures:
    pair = bed.veth(mtu, buffer)
    return counted(lambda: bandwidth(bed, pair, operation, size, faults), pair.server, pair.client)


def latency(bed: Testbed, pair: Pair, operation: str, count: int | None = None) -> Figures:
    """In microseconds: one way for SEND and WRITE, and a round trip for the others."""
    size = () if operation == "atomic" else ("-s", 2)
    count = count or ROUND_TRIPS_PER_SECOND * bed.seconds
    _, client = perftest(bed, pair, f"ib_{operation}_lat", *size, "-n", count)
    _, _, _, _, median, _, _, p99, _ = _result_line(client)
    return {"median": median, "p99": p99}


def allocations(bed: Testbed) -> Figures:
    """What a longer run adds to the allocations of both ends, per 1,000 work requests."""
    counter = compile_c(PROGRAMS / "count-allocations.c", "-shared", "-fPIC")
    preload = ("sh", "-c", 'LD_PRELOAD="$0 $LD_PRELOAD" exec "$@"', counter)
    operations, few, many = ("write", "send", "read"), 2000, 52000

    def count(operation: str, requests: int) -> int:
        command = (*preload, f"ib_{operation}_bw", "-s", 4096, "-n", requests, "--noPeak")
        ends = perftest(bed, bed.veth(), *command)
        return sum(int(find(r"^allocations: (\d+)", end.stderr)) for end in ends)

    extra = max(count(operation, many) - count(operation, few) for operation in operations)
    return {"per_thousand": max(extra, 0) * 1000 / (many - few)}
