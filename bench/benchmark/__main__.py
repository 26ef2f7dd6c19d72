"""Measures rxe and its baselines in alternating rounds, and judges the median of each ratio.

The exit status is 1 if a row failed or fell below its floor.
"""

import argparse
import json
import os
import platform
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from harness import Failure, Lab, become_root

from .chart import chart
from .probes.applications import VALKEY_PROGRAMS
from .probes.common import Figures
from .probes.counters import COUNTERS
from .report import Outcome, Round, judge, settings_table, table
from .rows import PROBES, ROWS, Figure, Row
from .rows.applications import VALKEY_PREFIX
from .sweep import Tuned
from .testbed import Testbed, largest_buffer


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def valkey_directory(text: str) -> Path:
    for name in VALKEY_PROGRAMS:
        if not Path(text, name).is_file():
            raise argparse.ArgumentTypeError(f"there is no {name} in {text}")
    return Path(text).resolve()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("bench/run", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="a regular expression that selects rows by name")
    add("--list", action="store_true", help="show the rows' names and stop")
    add("--rounds", type=positive, default=5, help="default: 5")
    add("--seconds", type=positive, default=1, help="for each measurement; default: 1")
    add("--cpus", type=int, nargs=2, metavar="CPU", help="the server's and the client's core")
    holds = f"holds {' and '.join(VALKEY_PROGRAMS)}, built with RDMA"
    add("--valkey", type=valkey_directory, metavar="DIR", help=f"{holds}; Valkey's rows need it")
    add("--output", type=Path, required=True, metavar="DIR", help="default: target/bench")
    add("--no-build", action="store_true", help="use the build in $RXE_BUILD_DIR or target/release")
    arguments = parser.parse_args()

    patterns = arguments.rows or [""]
    for pattern in patterns:
        try:
            if not any(re.search(pattern, row.name) for row in ROWS):
                parser.error(f"no row matches {pattern!r}; see --list")
        except re.error as error:
            parser.error(f"{pattern!r}: {error}")
    arguments.rows = [row for row in ROWS if any(re.search(p, row.name) for p in patterns)]
    arguments.left_out = []
    if not arguments.valkey and not arguments.list:
        arguments.left_out = [r.name for r in arguments.rows if VALKEY_PREFIX in r.name]
        arguments.rows = [row for row in arguments.rows if row.name not in arguments.left_out]
        if not arguments.rows:
            parser.error("Valkey's rows need --valkey DIR")
    allowed = sorted(os.sched_getaffinity(0))
    arguments.cpus = tuple(arguments.cpus or (allowed[0], allowed[-1]))
    if len(set(arguments.cpus) & set(allowed)) < 2 and not arguments.list:
        parser.error(f"each side needs a core of its own, out of {allowed}")
    return arguments


def measure(bed: Testbed, rows: Sequence[Row], count: int) -> list[dict[str, Figures]]:
    needed = {figure.probe for row in rows for figure in (row.figure, row.baseline) if figure}
    order = [name for name in PROBES if name in needed]
    rounds: list[dict[str, Figures]] = [{} for _ in range(count)]
    for number, results in enumerate(rounds, 1):
        for name in list(order):
            print(f"round {number}/{count}  {name:24}", end="", file=sys.stderr, flush=True)
            try:
                results[name] = PROBES[name](bed)
                shown = ((key, n) for key, n in results[name].items() if n or key not in COUNTERS)
                note = "  ".join(f"{key} {n:.4g}" for key, n in shown)
            except Failure as failure:
                note = f"FAILED: {failure}"
                # Its rows have failed already, and a hang would cost its timeout in every round.
                order.remove(name)
            print(note, file=sys.stderr)
            bed.tidy()
        # So that a machine that drifts favours no contender.
        order.reverse()
    return rounds


def other_load(cpus: Sequence[int]) -> float:
    """The share of these cores that other programs use, over half a second."""

    def idle_seconds() -> float:
        rows = {row[0]: row for row in map(str.split, Path("/proc/stat").read_text().splitlines())}
        return sum(int(rows[f"cpu{cpu}"][4]) for cpu in cpus) / os.sysconf("SC_CLK_TCK")

    before = idle_seconds()
    time.sleep(0.5)
    return max(0, 1 - (idle_seconds() - before) / (0.5 * len(cpus)))


def describe_machine() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    return f"{model[1] if model else platform.machine()}, Linux {platform.release()}"


def counters_of(row: Row, rounds: Sequence[Round]) -> dict[str, list[float]]:
    """What rxe counted in each round, if the row's probe looked."""
    found = {
        name: [
            n for results in rounds if (n := Figure(row.figure.probe, name).of(results)) is not None
        ]
        for name in COUNTERS
    }
    return {name: values for name, values in found.items() if values}


def as_json(outcome: Outcome, rounds: Sequence[Round]) -> dict[str, object]:
    definition = ("name", "title", "target", "floor", "lower_is_better", "as_speed")
    result = ("value", "values", "figure", "baseline", "verdict")
    return {
        **{key: getattr(outcome.row, key) for key in definition},
        **{key: getattr(outcome, key) for key in result},
        "counters": counters_of(outcome.row, rounds),
    }


def main() -> int:
    arguments = parse_arguments()
    if arguments.list:
        print("\n".join(f"{row.name:32}{row.title}" for row in arguments.rows))
        return 0
    become_root()
    warning = ""
    if arguments.left_out:
        warning = f"NOT MEASURED: {', '.join(arguments.left_out)}, which need --valkey DIR\n"
        print(warning, file=sys.stderr)
    arguments.output.mkdir(parents=True, exist_ok=True)
    os.sched_setaffinity(0, arguments.cpus)
    load = other_load(arguments.cpus)
    with Lab() as lab:
        bed = Testbed(lab, arguments.seconds, arguments.cpus, arguments.valkey)
        rounds = measure(bed, arguments.rows, arguments.rounds)

    load = max(load, other_load(arguments.cpus))
    outcomes = [judge(row, rounds) for row in arguments.rows]
    swept = {name: probe for name, probe in PROBES.items() if isinstance(probe, Tuned)}
    settings = {name: probe.best for name, probe in swept.items() if probe.best}
    machine = describe_machine()
    caption = f"{machine}; one core a side; rounds: {len(rounds)} of {arguments.seconds} s"
    # Programs that poll suffer most from sharing a core, so even the ratios would be wrong.
    if load > 0.2:
        caption += f"; UNRELIABLE: other programs used {load:.0%} of the cores"
    report = {
        "machine": machine,
        "cpus": arguments.cpus,
        "other_load": load,
        "seconds": arguments.seconds,
        "socket_buffer": largest_buffer(),
        "rows": [as_json(outcome, rounds) for outcome in outcomes],
        "left_out": arguments.left_out,
        "rounds": rounds,
        "settings": settings,
        "sweeps": {name: swept[name].trials for name in settings},
    }
    sections = (f"{caption}\n", table(outcomes), settings_table(settings), warning)
    text = "\n".join(filter(None, sections))
    (arguments.output / "results.md").write_text(text)
    (arguments.output / "results.json").write_text(json.dumps(report, indent=1) + "\n")
    (arguments.output / "results.svg").write_text(chart(outcomes, caption))
    print(f"\n{text}\nWritten to {arguments.output}/results.{{md,json,svg}}")
    return int(any(outcome.verdict in ("BELOW FLOOR", "FAILED") for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
