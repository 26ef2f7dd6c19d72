"""Runs the C cases in this directory, and checks what each says on stderr."""

import re
from pathlib import Path

import pytest

from harness import compile_c, rxe_run

SOURCES = sorted(Path(__file__).parent.glob("*.c"))
CASES = {
    name: says
    for source in SOURCES
    for says, name in re.findall(r"(?:/\* says: (.*) \*/\n)?CASE\((\w+)\)", source.read_text())
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.full] * ("million" in name)) for name in CASES]
)
def test_case(host, name, carrier):
    stderr = host.run(*rxe_run(compile_c(*SOURCES), name), env=carrier).stderr
    if CASES[name]:
        assert re.search(f"^rxe: .*{CASES[name]}", stderr, re.M)
    else:
        assert stderr == ""


def test_explanations_are_limited_and_can_be_turned_off(host):
    command = rxe_run(compile_c(*SOURCES), "null_handles_get_einval")
    assert len(host.run(*command).stderr.splitlines()) == 10
    assert host.run(*command, env={"RXE_QUIET": "1"}).stderr == ""
