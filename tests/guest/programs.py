"""Building and running the C cases of this directory."""

import re
from pathlib import Path

from harness import Argument, Host, Process, compile_c, rxe_run

HERE = Path(__file__).parent
HELPERS = (HERE.parent / "verbs/cases.c", HERE.parent / "failures/support.c", HERE / "guest.c")


def cases(*files: str) -> list[tuple[str, str]]:
    """Each file's name with the name of each of its cases."""
    find = re.compile(r"^CASE\((\w+)\)", re.M).findall
    return [(file, name) for file in files for name in find((HERE / file).read_text())]


def run_case(
    host: Host,
    file: str,
    name: str,
    *wrapper: Argument,
    flags: tuple[str | Path, ...] = (),
    env: dict[str, str] | None = None,
    check: bool = True,
) -> Process:
    program = compile_c(HERE / file, *HELPERS, *flags)
    process = host.run(*rxe_run(*wrapper, program, name), env=env, check=check, timeout=20)
    assert "panicked" not in process.stderr
    return process
