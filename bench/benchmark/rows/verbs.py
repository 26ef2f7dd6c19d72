"""Single verbs on one queue pair, against bare sockets."""

from collections.abc import Iterator
from functools import partial

from ..probes import perftest, sockets
from ..probes.common import Figures
from ..sweep import Tuned
from ..testbed import SMALL_BUFFER, Testbed
from .row import Figure, Row, register


def _veth_latency(bed: Testbed, operation: str) -> Figures:
    return perftest.latency(bed, bed.veth(), operation)


def _pipe(mtu: int, payload: int, batched: bool = True) -> Tuned:
    probe = partial(sockets.udp_pipe, mtu=mtu, payload=payload, batched=batched)
    return Tuned(probe, sockets.pipe_choices, "mpps")


def _lossless(operation: str, mtu: int = 1500) -> Figure:
    return register(f"{operation}-{mtu}", partial(perftest.on_veth, operation=operation, mtu=mtu))


def _bandwidth() -> Iterator[Row]:
    for mtu, payload, over_tcp in (1500, 1024, (1.2, 1)), (9000, 4096, (1, 0.5)):
        ceiling = register(f"udp-{mtu}", _pipe(mtu, payload))
        stream = Tuned(partial(sockets.tcp, mtu=mtu), sockets.tcp_choices, "gbps")
        tcp = register(f"tcp-{mtu}", stream)
        for operation in "write", "send", "read":
            ours, name = _lossless(operation, mtu), f"bandwidth/{operation}/{mtu}"
            title = f"{operation.upper()} 64 KiB, MTU {mtu}"
            yield Row(f"{name}/ceiling", f"{title} / UDP ceiling", ours, ceiling, 0.9, 0.7)
            yield Row(f"{name}/tcp", f"{title} / TCP", ours, tcp, *over_tcp)


def _rate() -> Iterator[Row]:
    batched = register("udp-64", _pipe(1500, 64), "mpps")
    ours = register("write-64", partial(perftest.on_veth, operation="write", size=64), "mpps")
    singly = register("udp-64-singly", _pipe(1500, 64, batched=False), "mpps")
    yield Row("rate/batched", "WRITE 64 B / batched UDP", ours, batched, 0.5, 0.35)
    yield Row("rate/unbatched", "WRITE 64 B / unbatched UDP", ours, singly, 3, 3)


def _latency() -> Iterator[Row]:
    one_way = register("udp-ping", sockets.udp_ping, "one_way")
    round_trip = one_way._replace(name="round_trip")
    for operation, baseline, target, floor in (
        ("send", one_way, 1.3, 1.5),
        ("write", one_way, 2.5, 4),
        ("read", round_trip, 2, 3),
        ("atomic", round_trip, 2, 3),
    ):
        ours = register(
            f"{operation}-latency", partial(_veth_latency, operation=operation), "median"
        )
        title = f"{operation.upper()} latency / UDP {baseline.name.replace('_', ' ')}"
        yield Row(f"latency/{operation}", title, ours, baseline, target, floor, True)
        if operation == "send":
            p99 = ours._replace(name="p99")
            yield Row("latency/send/p99", "SEND latency, p99 / median", p99, ours, 3, None, True)


def _adversity() -> Iterator[Row]:
    for operation in "write", "read":
        lossless, title = _lossless(operation), f"{operation.upper()} 64 KiB"
        stream = partial(perftest.on_veth, operation=operation)
        for loss, target, floor in ("0.1", 0.85, 0.6), ("1", 0.5, 0.25):
            ours = register(f"{operation}-loss-{loss}", partial(stream, faults=f"loss={loss}%"))
            lossy = f"{title}, {loss}% loss each way / none"
            yield Row(f"loss/{operation}/{loss}%", lossy, ours, lossless, target, floor)
        ours = register(f"{operation}-small-buffer", partial(stream, buffer=SMALL_BUFFER))
        yield Row(
            f"buffer/{operation}", f"{title}, 208 KiB buffer / full", ours, lossless, 0.6, 0.4
        )


def rows() -> Iterator[Row]:
    yield from _bandwidth()
    yield from _rate()
    yield from _latency()
    yield from _adversity()
