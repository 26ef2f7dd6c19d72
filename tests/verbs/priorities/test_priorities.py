"""Threads of mixed real-time priority on one queue pair."""

import re
from pathlib import Path

import pytest

from harness import ROOT_USER, compile_c, rxe_run

SOURCE = Path(__file__).with_name("priorities.c")
HELPERS = SOURCE.parents[1] / "cases.c"


@pytest.mark.parametrize("name", re.findall(r"^CASE\((\w+)\)", SOURCE.read_text(), re.M))
def test_that(host, name):
    if host.run("chrt", "--fifo", 3, "true", user=ROOT_USER, check=False).returncode:
        pytest.skip("real-time scheduling is not permitted: be root, or raise `ulimit -r` to 3")
    host.run(*rxe_run(compile_c(SOURCE, HELPERS), name), user=ROOT_USER)
