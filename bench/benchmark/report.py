"""Turns the rounds' figures into medians, verdicts and a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

from .probes.common import Figures
from .rows import UNITS, Figure, Row
from .sweep import Setting, describe

Round = Mapping[str, Figures]
Verdict = Literal["target met", "short of target", "BELOW FLOOR", "FAILED"]


@dataclass(frozen=True)
class Outcome:
    row: Row
    verdict: Verdict
    values: list[float]
    """One for each round in which the row's probes worked."""
    figure: float | None
    baseline: float | None

    @property
    def value(self) -> float | None:
        return median(self.values) if self.values else None

    def show(self, value: float | None) -> str:
        """A number on this row's scale, with its unit."""
        ratio = self.row.baseline or self.row.figure.name == "slowest"
        return f"{value:.2f}x" if ratio and value is not None else _show(value, self.row.figure)


def _show(value: float | None, figure: Figure | None) -> str:
    if value is None or figure is None:
        return "-"
    number = f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"
    return f"{number} {UNITS.get(figure.name, '')}".strip()


def _median(figure: Figure | None, rounds: Sequence[Round]) -> float | None:
    values = [value for results in rounds if figure and (value := figure.of(results)) is not None]
    return median(values) if values else None


def judge(row: Row, rounds: Sequence[Round]) -> Outcome:
    """A row that failed in any round has failed, however well the other rounds went."""
    values = []
    for results in rounds:
        ours, baseline = row.figure.of(results), row.baseline.of(results) if row.baseline else 1
        over, under = (baseline, ours) if row.as_speed else (ours, baseline)
        if over is not None and under:
            values.append(over / under)

    def reaches(bar: float) -> bool:
        return median(values) <= bar if row.lower_is_better else median(values) >= bar

    verdict: Verdict
    if len(values) < len(rounds):
        verdict = "FAILED"
    elif reaches(row.target):
        verdict = "target met"
    elif row.floor is None or reaches(row.floor):
        verdict = "short of target"
    else:
        verdict = "BELOW FLOOR"
    return Outcome(row, verdict, values, _median(row.figure, rounds), _median(row.baseline, rounds))


def table(outcomes: Sequence[Outcome]) -> str:
    lines = [["Measure", "rxe", "Baseline", "Median", "Range", "Target", "Floor", "Verdict"]]
    for outcome in outcomes:
        row, show, values = outcome.row, outcome.show, outcome.values
        sign = "<=" if row.lower_is_better else ">="
        lines.append(
            [
                row.title,
                _show(outcome.figure, row.figure),
                _show(outcome.baseline, row.baseline),
                show(outcome.value),
                f"{show(min(values))} to {show(max(values))}" if values else "-",
                *("-" if bar is None else f"{sign} {show(bar)}" for bar in (row.target, row.floor)),
                outcome.verdict,
            ]
        )
    return _markdown(lines)


def settings_table(settings: Mapping[str, Setting]) -> str:
    lines = [[name, describe(setting)] for name, setting in settings.items()]
    return _markdown([["Baseline", "Best setting"], *lines]) if lines else ""


def _markdown(lines: list[list[str]]) -> str:
    """A table that also lines up on a terminal."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)
