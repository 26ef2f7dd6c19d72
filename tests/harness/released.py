"""The released version, built from the repository's history, to run against today's."""

import shutil
import tempfile
from pathlib import Path

from .files import ROOT, TARGET_DIRECTORY, cache_directory
from .process import Failure, check_output

COMMIT = "ff899b331c5afc0997bba6abb06315ff3bd753b5"
PROGRAMS = ("rxe", "rxe-daemon")


def released_binary(name: str) -> Path:
    """One of `PROGRAMS`, from a debug build that is made once and then cached."""
    return cache_directory(f"release-{COMMIT[:7]}", _build) / name


def _build(directory: Path) -> None:
    try:
        check_output("git", "cat-file", "-e", f"{COMMIT}^{{commit}}", cwd=ROOT)
    except Failure as failure:
        advice = "A shallow clone needs `git fetch --unshallow`"
        raise Failure(f"the release {COMMIT[:7]} is not in {ROOT}. {advice}.\n{failure}") from None
    with tempfile.TemporaryDirectory(dir=directory) as scratch:
        source, archive = Path(scratch), Path(scratch, "source.tar")
        check_output("git", "archive", "--output", archive, COMMIT, cwd=ROOT)
        check_output("tar", "-xf", archive, "--no-same-owner", cwd=source)
        _borrow_dependencies(source / "target/debug")
        build = ("cargo", "build", "--locked", "--workspace", "--bins", "--target-dir=target")
        # With RXE_LIBRARIES set, the release would embed today's libraries.
        check_output("env", "--unset=RXE_LIBRARIES", "CARGO_INCREMENTAL=0", *build, cwd=source)
        for name in PROGRAMS:
            shutil.copy(source / "target/debug" / name, directory)


def _borrow_dependencies(profile: Path) -> None:
    """Copy what today's build made of other people's crates. Cargo rebuilds any that differ."""
    if (built := TARGET_DIRECTORY / "debug").is_dir():
        ours = shutil.ignore_patterns("*rxe*", "examples", "incremental")
        shutil.copytree(built, profile, symlinks=True, ignore=ours)
