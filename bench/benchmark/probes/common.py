"""What every probe needs: our C programs, and ways to read a program's results."""

import json
import re
from collections.abc import Callable
from pathlib import Path

from harness import ROOT, Failure, Process, compile_c

from ..testbed import Testbed

Figures = dict[str, float]
Probe = Callable[[Testbed], Figures]

PROGRAMS = ROOT / "bench/programs"
ROUND_TRIPS_PER_SECOND = 20000
TIMEOUT = 60


def program(name: str) -> Path:
    return compile_c(PROGRAMS / f"{name}.c", PROGRAMS / "plumbing.c")


def printed_figures(process: Process) -> Figures:
    return dict(json.loads(process.wait(TIMEOUT).stdout))


def find(pattern: str, text: str) -> str:
    if not (found := re.search(pattern, text, re.M)):
        raise Failure(f"nothing like {pattern!r} in:\n{text}")
    return found[1]
