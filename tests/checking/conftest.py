"""The C cases in this directory, as one program."""

from pathlib import Path

import pytest

from harness import compile_c

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def cases() -> Path:
    """Unoptimised, so that the header's inline functions have frames of their own."""
    return compile_c(HERE.parent / "verbs" / "cases.c", *sorted(HERE.glob("*.c")), "-O0")
