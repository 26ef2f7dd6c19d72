"""Rust tests, built for ARM and run under qemu-user."""

import re

# These move hundreds of megabytes to judge congestion control, which takes minutes under emulation.
BULK = ("paths::", "isolation::", "notices::marks_alone", "congestion::a_hundred")


def test_the_core_the_rings_and_the_c_layouts_hold_on_arm(target, monkeypatch):
    monkeypatch.setenv("RXE_SEEDS", "60")
    crates = (f"--package=rxe-{name}" for name in ("core", "crc", "abi", "shm"))
    output = target.cargo("test", *crates, "--tests", "--", *(f"--skip={name}" for name in BULK))
    passed = re.findall(r"^test (\S+) .*\.\.\. ok$", output, re.M)
    assert any(name.endswith("types_are_laid_out_as_in_the_c_header") for name in passed)
    assert any(name.startswith("icrc::") for name in passed)
    assert any(name.startswith("ring::frames_of_any_length_cross") for name in passed)
