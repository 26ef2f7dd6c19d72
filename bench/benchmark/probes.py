"""Single measurements. Each runs one contender once, and returns its figures by name."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from harness import ROOT, Argument, Failure, Process, binary, compile_c
from harness.process import LocalProcess

from .testbed import Pair, Testbed

Figures = dict[str, float]
Probe = Callable[[Testbed], Figures]

PROGRAMS = ROOT / "bench/programs"
ROUND_TRIPS_PER_SECOND = 20000
TIMEOUT = 60


def _figures(process: Process) -> Figures:
    return dict(json.loads(process.wait(TIMEOUT).stdout))


def _match(pattern: str, text: str) -> str:
    if not (found := re.search(pattern, text, re.M)):
        raise Failure(f"nothing like {pattern!r} in:\n{text}")
    return found[1]


def udp(bed: Testbed, pair: Pair, listener: list[Argument], talker: list[Argument]) -> Figures:
    """The bare UDP baseline, in two of its roles."""
    port = next(bed.ports)
    there, here = (f"{side.address}:{port}" for side in (pair.server, pair.client))
    program = (binary("udp-baseline"), "--buffer", pair.buffer)
    server = pair.server.start(*program, there, here, *listener)
    server.wait_for_output("^ready")
    return _figures(pair.client.start(*program, here, there, *talker))


def udp_pipe(bed: Testbed, mtu: int, payload: int, *flags: str) -> Figures:
    return udp(bed, bed.veth(mtu), ["sink", payload], ["source", payload, bed.seconds, *flags])


def udp_ping(bed: Testbed) -> Figures:
    return udp(bed, bed.veth(), ["pong"], ["ping", ROUND_TRIPS_PER_SECOND * bed.seconds])


def tcp(bed: Testbed, mtu: int) -> Figures:
    pair, port = bed.veth(mtu), next(bed.ports)
    pair.server.wait_for_port(pair.server.start("iperf3", "-s", "-1", "-p", port), port)
    flags = ("-p", port, "-t", bed.seconds, "-w", pair.buffer, "--json")
    client = pair.client.start("iperf3", "-c", pair.server.address, *flags)
    received = json.loads(client.wait(TIMEOUT + bed.seconds).stdout)["end"]["sum_received"]
    return {"gbps": received["bits_per_second"] / 1e9}


def perftest(
    bed: Testbed, pair: Pair, *command: Argument, faults: str | None = None
) -> tuple[Process, Process]:
    """Run a stock program to its end on both sides, and return the server and the client."""
    port = next(bed.ports)
    command = (*command, "-d", "rxe0", "-x", 1, "-F", "-p", port)
    options = ("--fault", faults) if faults else ()
    server = pair.server.start_verbs(*command, options=options)
    pair.server.wait_for_port(server, port)
    client = pair.client.start_verbs(*command, pair.server.address, options=options)
    client.wait(TIMEOUT + bed.seconds)
    return server.wait(TIMEOUT), client


def _result_line(client: Process) -> list[float]:
    return [float(word) for word in _match(r"^ #bytes.*\n([\d.\s]+)$", client.stdout).split()]


def bandwidth(
    bed: Testbed, pair: Pair, operation: str, size: int = 65536, faults: str | None = None
) -> Figures:
    if operation == "read":
        # So that the data leaves from the same core as every other contender's.
        pair = replace(pair, server=pair.client, client=pair.server)
    flags = ("-s", size, "-D", bed.seconds, "--report_gbits")
    _, client = perftest(bed, pair, f"ib_{operation}_bw", *flags, faults=faults)
    _, messages, _, _, mpps = _result_line(client)
    # perftest reports 0 if it could not calibrate its clock, as happens under emulation. It counts
    # messages all the same, except in the first and last quarter, rounded down to seconds.
    mpps = mpps or messages / (bed.seconds - 2 * (bed.seconds // 4)) / 1e6
    # The bandwidth column has only two decimals, which is too few for a slow contender.
    return {"gbps": mpps * size * 8e-3, "mpps": mpps}


def latency(bed: Testbed, pair: Pair, operation: str, count: int | None = None) -> Figures:
    """In microseconds: one way for SEND and WRITE, and a round trip for the others."""
    size = () if operation == "atomic" else ("-s", 2)
    count = count or ROUND_TRIPS_PER_SECOND * bed.seconds
    _, client = perftest(bed, pair, f"ib_{operation}_lat", *size, "-n", count)
    _, _, _, _, median, _, _, p99, _ = _result_line(client)
    return {"median": median, "p99": p99}


def many_qps(bed: Testbed, mode: str, qps: int, senders: int = 1) -> list[Figures]:
    """What each of `senders` processes reports, all connected to one receiving process."""
    pair = bed.veth()
    program, place = compile_c(PROGRAMS / "many-qps.c"), (pair.server.address, next(bed.ports))
    pair.server.start_verbs(program, "serve", *place).wait_for_output("^ready")
    command = (program, mode, *place, qps, bed.seconds)
    clients = [pair.client.start_verbs(*command) for _ in range(senders)]
    if mode == "write":
        for client in clients:
            client.wait_for_output("^ready")
        for client in clients:
            assert isinstance(client, LocalProcess)
            client.write("\n")
    return [_figures(client) for client in clients]


def incast(bed: Testbed, senders: int) -> Figures:
    rates = [figures["gbps"] for figures in many_qps(bed, "write", 1, senders)]
    return {"gbps": sum(rates), "slowest": min(rates) * senders / sum(rates)}


def allocations(bed: Testbed) -> Figures:
    """What a longer run adds to the allocations of both ends, per 1,000 work requests."""
    counter = compile_c(PROGRAMS / "count-allocations.c", "-shared", "-fPIC")
    preload = ("sh", "-c", 'LD_PRELOAD="$0 $LD_PRELOAD" exec "$@"', counter)
    operations, few, many = ("write", "send", "read"), 2000, 52000

    def count(operation: str, requests: int) -> int:
        command = (*preload, f"ib_{operation}_bw", "-s", 4096, "-n", requests, "--noPeak")
        ends = perftest(bed, bed.veth(), *command)
        return sum(int(_match(r"^allocations: (\d+)", end.stderr)) for end in ends)

    extra = max(count(operation, many) - count(operation, few) for operation in operations)
    return {"per_thousand": max(extra, 0) * 1000 / (many - few)}


def idle_daemon(bed: Testbed) -> Figures:
    side = bed.side(bed.lab.host(), bed.cpus[0])
    status = Path(f"/proc/{side.start_daemon('lo', bed.veth().buffer).pid}/status").read_text()
    return {"mib": int(_match(r"^VmRSS:\s*(\d+) kB", status)) / 1024}
