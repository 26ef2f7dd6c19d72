"""Who runs the protocol, and when: sleeping, event loops, spreading over CPUs, and crowded ones."""

import re
from pathlib import Path

import pytest

from harness import compile_c, rxe_run

HERE = Path(__file__).parent
SOURCES = sorted(HERE.glob("*.c"))
HELPERS = (HERE.parent / "verbs/cases.c", HERE.parent / "failures/support.c")
CASES = [name for path in SOURCES for name in re.findall(r"^CASE\((\w+)\)", path.read_text(), re.M)]


@pytest.mark.parametrize("name", CASES)
def test_that(host, name):
    program = compile_c(*HELPERS, *SOURCES, "-D_GNU_SOURCE", "-rdynamic")
    assert host.run(*rxe_run(program, name)).stderr == ""
