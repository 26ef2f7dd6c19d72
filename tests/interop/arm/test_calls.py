"""The C libraries' own cases, refused registrations among them, in a whole ARM machine."""

import re

import pytest

from verbs.test_verbs_calls import CASES, SOURCES

pytestmark = pytest.mark.full


@pytest.fixture
def guest(lab, arm_guest):
    return lab.borrow(arm_guest)


@pytest.mark.parametrize("program", ["ibv_devinfo", "ibv_rc_pingpong", "rping -s", "udaddy"])
def test_with_no_device_a_program_fails_and_says_why(guest, target, program):
    exported = guest.run(target.binary("rxe"), "env", "--plain", "--directory", "/tmp/libraries")
    env = dict(line.split("=", 1) for line in exported.stdout.splitlines())
    process = guest.run(*program.split(), env=env | {"RXE_SOCKET": "/tmp/absent"}, check=False)
    assert process.returncode > 0
    assert re.search("^rxe: .*daemon", process.stderr, re.M)


@pytest.mark.parametrize("case", [name for name in CASES if "million" not in name])
def test_verbs_case(guest, target, case):
    process = guest.run(target.binary("rxe"), "run", "--", target.compile_c(*SOURCES), case)
    assert "ld.so" not in process.stderr
