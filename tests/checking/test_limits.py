"""`rxe run --limits`: the device stands in for another adapter."""

import re
from pathlib import Path

import pytest

from harness import rxe_run, stage

HERE = Path(__file__).parent
SAMPLE = HERE / "small-adapter.txt"


def limited(file, *command):
    return rxe_run(*command, options=("--limits", file))


@pytest.mark.parametrize("name", re.findall(r"CASE\((\w+)\)", (HERE / "adapter.c").read_text()))
def test_case(host, cases, name):
    assert re.search("--limits|ulimit -l", host.run(*limited(stage(SAMPLE), cases, name)).stderr)


def test_the_lower_of_each_limit_is_reported(host):
    shown = " ".join(host.run(*limited(stage(SAMPLE), "ibv_devinfo", "-v")).stdout.split())
    for line in "max_qp_wr: 100 ", "max_cq: 262144 ", "ATOMIC_NONE", "active_mtu: 1024 ":
        assert line in shown
    assert "MEM_WINDOW" not in shown and "IMPLICIT" not in shown


def test_our_own_description_changes_nothing_even_as_powershell_saves_it(host):
    own = host.run(*rxe_run("ibv_devinfo", "-v")).stdout
    (host.directory / "own.txt").write_text(own.replace("\n", "\r\n"), encoding="utf-16")
    assert host.run(*limited("own.txt", "ibv_devinfo", "-v")).output == own


def test_the_short_form_is_refused_before_the_program_starts(host):
    (host.directory / "short.txt").write_text(host.run(*rxe_run("ibv_devinfo")).stdout)
    run = host.run(*limited("short.txt", "echo", "started"), check=False)
    assert (run.returncode, run.stdout) == (125, "")
    assert re.match(r"rxe: short.txt: line 1: .*`ibv_devinfo -v`", run.stderr)
