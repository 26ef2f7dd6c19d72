"""Against kernel rxe, in an emulated guest."""

from collections.abc import Iterator
from functools import partial

from ..probes import perftest
from ..probes.common import Figures
from ..testbed import Testbed
from .row import Row, register


def _guest_bandwidth(bed: Testbed, stack: str, size: int) -> Figures:
    return perftest.bandwidth(bed, bed.guest[stack], "write", size)


def _guest_latency(bed: Testbed, stack: str) -> Figures:
    return perftest.latency(bed, bed.guest[stack], "send", 1000 * bed.seconds)


def rows() -> Iterator[Row]:
    for name, title, probe, figure in (
        ("bandwidth", "WRITE 64 KiB", partial(_guest_bandwidth, size=65536), "gbps"),
        ("rate", "WRITE 64 B", partial(_guest_bandwidth, size=64), "mpps"),
        ("latency", "SEND latency", partial(_guest_latency), "median"),
    ):
        shared, udp, kernel = (
            register(f"guest-{name}-{stack}", partial(probe, stack=stack), figure)
            for stack in ("rxe", "udp", "kernel")
        )
        # Kernel rxe skips the network stack when it talks to itself, so UDP is given no floor.
        for suffix, manner, ours, floor in ("", "", shared, 1), ("/udp", " on UDP", udp, None):
            heading = f"{title}{manner} / kernel rxe (emulated)"
            row = partial(Row, f"kernel/{name}{suffix}", heading, ours, kernel)
            yield row(0.5, None, True) if name == "latency" else row(2, floor)
