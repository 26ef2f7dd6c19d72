"""The C libraries of a release build, for what the compiler's optimisations change."""

import os

import pytest

from harness import ROOT, binary, stage
from harness.files import TARGET_DIRECTORY
from harness.process import check_output


@pytest.fixture(scope="session")
def optimised() -> dict[str, str]:
    """An environment in which `rxe run` uses them."""
    if os.environ.get("RXE_BUILD_DIR", "").endswith("release"):
        return {}
    directory = TARGET_DIRECTORY / "optimised-libraries"
    check_output(binary("rxe-abi-build"), "--release", directory, cwd=ROOT)
    return {"RXE_LIBRARIES": str(stage(directory))}
