"""The calls of rsocket.h, checked by the C programs beside this file."""

import re
from pathlib import Path

import pytest

from harness import compile_c, rxe_run

CASES = [
    pytest.param(source, case, id=case)
    for source in sorted(Path(__file__).parent.glob("*.c"))
    for case in re.findall(r"^\t+CASE\((\w+)\)", source.read_text(), re.M)
]


@pytest.mark.parametrize(("source", "case"), CASES)
def test_that(host, source, case):
    host.run(*rxe_run(compile_c(source), case))
