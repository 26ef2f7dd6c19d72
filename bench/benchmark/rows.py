"""What is measured, what it is compared with, and what counts as good enough."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from . import probes
from .probes import Figures, Probe
from .testbed import SMALL_BUFFER, Testbed

UNITS = {
    "gbps": "Gb/s",
    "gbps_alone": "Gb/s",
    "mpps": "M/s",
    "median": "us",
    "p99": "us",
    "one_way": "us",
    "round_trip": "us",
    "per_second": "/s",
    "kib_each": "KiB",
    "mib": "MiB",
    "cpu_percent": "%",
}


class Figure(NamedTuple):
    """One number out of one probe's results."""

    probe: str
    name: str = "gbps"

    def of(self, results: Mapping[str, Figures]) -> float | None:
        return results.get(self.probe, {}).get(self.name)


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    figure: Figure
    baseline: Figure | None
    """With a baseline, the row's value is the ratio to it within each round."""
    target: float
    floor: float | None
    lower_is_better: bool = False


def _veth_bandwidth(
    bed: Testbed,
    operation: str,
    mtu: int = 1500,
    size: int = 65536,
    buffer: int | None = None,
    faults: str | None = None,
) -> Figures:
    return probes.bandwidth(bed, bed.veth(mtu, buffer), operation, size, faults)


def _veth_latency(bed: Testbed, operation: str) -> Figures:
    return probes.latency(bed, bed.veth(), operation)


def _guest_bandwidth(bed: Testbed, stack: str, size: int) -> Figures:
    return probes.bandwidth(bed, bed.guest[stack], "write", size)


def _guest_latency(bed: Testbed, stack: str) -> Figures:
    return probes.latency(bed, bed.guest[stack], "send", 1000 * bed.seconds)


def _one_client(bed: Testbed, mode: str, qps: int) -> Figures:
    return probes.many_qps(bed, mode, qps)[0]


PROBES: dict[str, Probe] = {}
"""Every probe that a row needs, in the order of the rows."""


def _probe(name: str, probe: Probe, figure: str = "gbps") -> Figure:
    PROBES.setdefault(name, probe)
    return Figure(name, figure)


def _lossless(operation: str, mtu: int = 1500) -> Figure:
    return _probe(f"{operation}-{mtu}", partial(_veth_bandwidth, operation=operation, mtu=mtu))


def _bandwidth() -> Iterator[Row]:
    for mtu, payload in (1500, 1024), (9000, 4096):
        ceiling = _probe(f"udp-{mtu}", partial(probes.udp_pipe, mtu=mtu, payload=payload))
        tcp = _probe(f"tcp-{mtu}", partial(probes.tcp, mtu=mtu))
        for operation in "write", "send", "read":
            ours, name = _lossless(operation, mtu), f"bandwidth/{operation}/{mtu}"
            title = f"{operation.upper()} 64 KiB, MTU {mtu}"
            yield Row(f"{name}/ceiling", f"{title} / UDP ceiling", ours, ceiling, 0.9, 0.7)
            yield Row(f"{name}/tcp", f"{title} / TCP", ours, tcp, 1, 0.5)


def _rate() -> Iterator[Row]:
    batched = _probe("udp-64", lambda bed: probes.udp_pipe(bed, 1500, 64), "mpps")
    ours = _probe("write-64", partial(_veth_bandwidth, operation="write", size=64), "mpps")
    singly = _probe("udp-64-singly", lambda b: probes.udp_pipe(b, 1500, 64, "--unbatched"), "mpps")
    yield Row("rate/batched", "WRITE 64 B / batched UDP", ours, batched, 0.5, None)
    yield Row("rate/unbatched", "WRITE 64 B / unbatched UDP", ours, singly, 3, 3)


def _latency() -> Iterator[Row]:
    one_way = _probe("udp-ping", probes.udp_ping, "one_way")
    round_trip = one_way._replace(name="round_trip")
    for operation, baseline, target, floor in (
        ("send", one_way, 1.3, 2),
        ("write", one_way, 2.5, 4),
        ("read", round_trip, 2, 3),
        ("atomic", round_trip, 2, 3),
    ):
        ours = _probe(f"{operation}-latency", partial(_veth_latency, operation=operation), "median")
        title = f"{operation.upper()} latency / UDP {baseline.name.replace('_', ' ')}"
        yield Row(f"latency/{operation}", title, ours, baseline, target, floor, True)
        if operation == "send":
            p99 = ours._replace(name="p99")
            yield Row("latency/send/p99", "SEND latency, p99 / median", p99, ours, 3, None, True)


def _adversity() -> Iterator[Row]:
    for operation in "write", "read":
        lossless, title = _lossless(operation), f"{operation.upper()} 64 KiB"
        stream = partial(_veth_bandwidth, operation=operation)
        for loss, target, floor in ("0.1", 0.85, 0.6), ("1", 0.5, 0.25):
            ours = _probe(f"{operation}-loss-{loss}", partial(stream, faults=f"loss={loss}%"))
            lossy = f"{title}, {loss}% loss each way / none"
            yield Row(f"loss/{operation}/{loss}%", lossy, ours, lossless, target, floor)
        ours = _probe(f"{operation}-small-buffer", partial(stream, buffer=SMALL_BUFFER))
        yield Row(
            f"buffer/{operation}", f"{title}, 208 KiB buffer / full", ours, lossless, 0.6, 0.4
        )


def _scale() -> Iterator[Row]:
    one = _probe("one-qp", partial(_one_client, mode="write", qps=1))
    for name, title, probe in (
        ("qps", "1,000 active QPs", partial(_one_client, mode="write", qps=1000)),
        ("senders", "8 senders into one", partial(probes.incast, senders=8)),
    ):
        total = _probe(f"many-{name}", probe)
        slowest = total._replace(name="slowest")
        yield Row(f"scale/{name}", f"{title} / one QP", total, one, 0.7, 0.5)
        yield Row(f"scale/{name}/fair", f"{title}, slowest / fair share", slowest, None, 0.5, None)


def _idle() -> Iterator[Row]:
    among = _probe("idle-qps", partial(_one_client, mode="idle", qps=10000))
    memory, cpu, alone = (Figure(among.probe, n) for n in ("kib_each", "cpu_percent", "gbps_alone"))
    yield Row("idle/memory", "10,000 idle QPs, each with queues, CM id", memory, None, 4, 4, True)
    yield Row("idle/cpu", "10,000 idle QPs, CPU", cpu, None, 0.5, 0.5, True)
    # "No slowdown" and "flat" allow for the noise between two runs of one program.
    yield Row("idle/active", "One active QP among them / alone", among, alone, 0.95, 0.9)


def _connections() -> Iterator[Row]:
    few, many = (
        _probe(f"connect-{qps}", partial(_one_client, mode="connect", qps=qps), "per_second")
        for qps in (1000, 10000)
    )
    yield Row("cm/rate", "Connect and disconnect, 10,000 in turn", many, None, 2000, None)
    yield Row("cm/flat", "Connect and disconnect, 10,000 / 1,000", many, few, 0.9, 0.8)


def _steady_state() -> Iterator[Row]:
    # Start-up differs by a few allocations from run to run; one per batch would score about 60.
    count = _probe("allocations", probes.allocations, "per_thousand")
    yield Row("steady/allocations", "Allocations per 1,000 requests", count, None, 0.2, 0.2, True)
    memory = _probe("idle-daemon", probes.idle_daemon, "mib")
    yield Row("steady/daemon", "Idle daemon, resident", memory, None, 10, 10, True)


def _kernel() -> Iterator[Row]:
    for name, title, probe, figure in (
        ("bandwidth", "WRITE 64 KiB", partial(_guest_bandwidth, size=65536), "gbps"),
        ("rate", "WRITE 64 B", partial(_guest_bandwidth, size=64), "mpps"),
        ("latency", "SEND latency", partial(_guest_latency), "median"),
    ):
        ours, kernel = (
            _probe(f"guest-{name}-{stack}", partial(probe, stack=stack), figure)
            for stack in ("rxe", "kernel")
        )
        row = partial(Row, f"kernel/{name}", f"{title} / kernel rxe (emulated)", ours, kernel)
        yield row(0.5, None, True) if name == "latency" else row(2, 1)


ROWS = [
    *_bandwidth(),
    *_rate(),
    *_latency(),
    *_adversity(),
    *_scale(),
    *_idle(),
    *_connections(),
    *_steady_state(),
    *_kernel(),
]
