"""Who runs the protocol, and when: sleeping, event loops, spreading over CPUs, and crowded ones."""

import re
from pathlib import Path

import pytest

from harness import compile_c, rxe_run

HERE = Path(__file__).parent
SOURCES = sorted(HERE.glob("*.c"))
HELPERS = (HERE.parent / "verbs/cases.c", HERE.parent / "failures/support.c")
CASES = [name for path in SOURCES for name in re.findall(r"^CASE\((\w+)\)", path.read_text(), re.M)]
# These count a thread's system calls on sockets.
ABOUT_SOCKETS = "share_system_calls|receives_its_own_packets|event_loops_can_be_left_alone"
RUNS = [(name, "udp") for name in CASES]
RUNS += [(name, "auto") for name in CASES if not re.search(ABOUT_SOCKETS, name)]


@pytest.mark.parametrize(("name", "carrier"), RUNS)
def test_that(host, name, carrier):
    program = compile_c(*HELPERS, *SOURCES, "-D_GNU_SOURCE", "-rdynamic")
    assert host.run(*rxe_run(program, name), env={"RXE_CARRIER": carrier}).stderr == ""
