"""Rust tests, built for ARM and run under qemu-user."""

import re


def test_the_core_and_the_c_layouts_hold_on_arm(target):
    output = target.cargo("test", "-p", "rxe-core", "-p", "rxe-crc", "-p", "rxe-abi", "--tests")
    passed = re.findall(r"^test (\S+) .*\.\.\. ok$", output, re.M)
    assert any(name.endswith("types_are_laid_out_as_in_the_c_header") for name in passed)
    assert any(name.startswith("icrc::") for name in passed)
