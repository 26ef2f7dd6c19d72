"""Finds a baseline's best setting, so that rxe is never compared with a badly tuned one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from statistics import median

from .testbed import Testbed

Setting = Mapping[str, str]
Choices = Mapping[str, Sequence[str]]

TRIAL_SECONDS = 0.25
MOST_FINALISTS = 4


def describe(setting: Setting) -> str:
    return ", ".join(f"{name} {value}" for name, value in setting.items())


@dataclass
class Tuned:
    """A probe that is swept once, and then measures with the setting that won."""

    measure: Callable[[Testbed, float, Setting], dict[str, float]]
    choices: Callable[[], Choices]
    figure: str
    lower_is_better: bool = False
    final_trials: int = 2
    best: Setting | None = None
    trials: dict[str, list[float]] = field(default_factory=dict)
    """The figures of each setting, by its description."""

    def __call__(self, bed: Testbed) -> dict[str, float]:
        self.best = self.best or self._sweep(bed)
        return self.measure(bed, bed.seconds, self.best)

    def _sweep(self, bed: Testbed) -> Setting:
        choices = self.choices()
        settings: list[Setting] = [
            dict(zip(choices, values, strict=True)) for values in product(*choices.values())
        ]
        self._try(bed, settings)
        # One short trial on a noisy machine may be luck, so the leaders run again.
        finalists = self._ranked(settings)[: min(MOST_FINALISTS, (len(settings) + 1) // 2)]
        for _ in range(self.final_trials):
            finalists.reverse()
            self._try(bed, finalists)
        return self._ranked(finalists)[0]

    def _try(self, bed: Testbed, settings: Sequence[Setting]) -> None:
        for setting in settings:
            figures = self.measure(bed, TRIAL_SECONDS, setting)
            self.trials.setdefault(describe(setting), []).append(figures[self.figure])
            bed.tidy()

    def _ranked(self, settings: Sequence[Setting]) -> list[Setting]:
        def score(setting: Setting) -> float:
            return median(self.trials[describe(setting)])

        return sorted(settings, key=score, reverse=not self.lower_is_better)
