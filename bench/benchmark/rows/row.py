"""What a row is, and the probes that the rows have asked for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ..probes.common import Figures, Probe

UNITS = {
    "gbps": "Gb/s",
    "gbps_alone": "Gb/s",
    "mbps": "Mb/s",
    "mpps": "M/s",
    "median": "us",
    "p99": "us",
    "one_way": "us",
    "round_trip": "us",
    "cpu_each": "us",
    "per_second": "/s",
    "kib_each": "KiB",
    "mib": "MiB",
    "cpu_percent": "%",
    "resent_percent": "%",
    "smaller_percent": "%",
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
    as_speed: bool = False
    """The figures are times, and the value is the baseline's over rxe's."""


PROBES: dict[str, Probe] = {}
"""Every probe that a row needs, in the order of the rows."""


def register(name: str, probe: Probe, figure: str = "gbps") -> Figure:
    PROBES.setdefault(name, probe)
    return Figure(name, figure)
