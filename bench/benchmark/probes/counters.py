"""What rxe counted during a measurement."""

from collections import Counter
from collections.abc import Callable

from harness import counters

from ..testbed import Side
from .common import Figures

COUNTERS = ("packets_sent", "resends", "duplicates", "timeouts", "probes", "socket_overflows")


def counted(measure: Callable[[], Figures], *sides: Side) -> Figures:
    """A measurement's figures, and what it added to the counters of all the sides together."""

    def totals() -> Counter[str]:
        return sum((counters(side.machine) for side in sides), Counter[str]())

    before = totals()
    figures = measure()
    added = totals() - before
    return {**figures, **{name: added[name] for name in COUNTERS}}
