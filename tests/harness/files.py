"""Programs and files, put where an unprivileged user and a guest can reach them.

The checkout may be under a private home directory, and a guest has a /tmp of its own, so
everything is copied under /var/tmp.
"""

import atexit
import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

from .process import Failure, check_output

ROOT = Path(__file__).resolve().parents[2]
TARGET_DIRECTORY = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
SHARED = Path("/var/tmp")


@cache
def session_directory() -> Path:
    """A directory that anyone can read, removed when this process exits."""
    os.umask(0o022)
    directory = Path(tempfile.mkdtemp(prefix="rxe-tests-", dir=SHARED))
    directory.chmod(0o755)
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return directory


def cache_directory(name: str, fill: Callable[[Path], object]) -> Path:
    """A directory that is kept between runs. `fill` populates it the first time."""
    outer_user = Path("/proc/self/uid_map").read_text().split()[1] if os.geteuid() == 0 else None
    root = SHARED / f"rxe-test-cache-{outer_user or os.geteuid()}"
    root.mkdir(0o755, exist_ok=True)
    if root.lstat().st_uid != os.geteuid():
        raise Failure(f"{root} belongs to another user")
    directory = root / name
    with (root / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (directory / ".complete").exists():
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            fill(directory)
            (directory / ".complete").touch()
    return directory


@cache
def stage(source: Path) -> Path:
    """A readable copy of a file or directory, under the same name."""
    copy = Path(tempfile.mkdtemp(prefix="stage-", dir=session_directory())) / source.name
    check_output("cp", "-RL", source, copy)
    check_output("chmod", "-R", "a+rX", copy.parent)
    return copy


def binary(name: str) -> Path:
    """A program that cargo built in $RXE_BUILD_DIR, which is target/debug by default."""
    built = ROOT / os.environ.get("RXE_BUILD_DIR", TARGET_DIRECTORY / "debug") / name
    if not built.exists():
        raise Failure(f"{built} has not been built")
    return stage(built)


def example(name: str) -> Path:
    return binary(f"examples/{name}")


@cache
def compile_c(source: Path, *arguments: str | Path, compiler: str = "cc", name: str = "") -> Path:
    """Build a C program against the system's rdma-core. `arguments` are more sources or flags."""
    directory = Path(tempfile.mkdtemp(prefix="c-", dir=session_directory()))
    directory.chmod(0o755)
    program = directory / (name or source.stem)
    flags = ("-O1", "-g", "-Wall", "-Wextra", "-Werror", "-pthread", "-Wl,--as-needed")
    check_output(compiler, *flags, "-o", program, source, *arguments, "-lrdmacm", "-libverbs")
    return program
