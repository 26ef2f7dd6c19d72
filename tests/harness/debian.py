"""Debian packages of any architecture, unpacked without being installed."""

import re
import tempfile
from functools import cache
from pathlib import Path

from .files import session_directory
from .process import Failure, check_output


@cache
def _apt_options(architecture: str) -> list[str]:
    """Options for an apt with lists of its own, which believes that nothing is installed."""
    state = session_directory() / f"apt-{architecture}"
    (state / "partial").mkdir(parents=True)
    settings = {
        "APT::Architecture": architecture,
        "APT::Architectures": architecture,
        "APT::Sandbox::User": "root",
        "Acquire::Languages": "none",
        "Acquire::Retries": 3,
        "Debug::NoLocking": True,
        "Dir::Cache": state,
        "Dir::State::Lists": state,
        "Dir::State::Status": "/dev/null",
    }
    options = [f"-o{name}={value}" for name, value in settings.items()]
    # One unreachable third-party source fails the update, but not the downloads.
    check_output("sh", "-c", '"$@" || true', "sh", "apt-get", *options, "update")
    return options


def dependency(package: str, pattern: str, architecture: str) -> str:
    """The name of the dependency of `package` that matches `pattern`."""
    listing = check_output("apt-cache", *_apt_options(architecture), "depends", package)
    if not (found := re.search(rf"Depends: ({pattern})$", listing, re.M)):
        raise Failure(f"{package} for {architecture} depends on nothing like {pattern}")
    return found[1]


def unpack(tree: Path, architecture: str, *packages: str, dependencies: bool = False) -> None:
    """Download packages and extract their files into `tree`."""
    apt = ["apt-get", *_apt_options(architecture)]
    with tempfile.TemporaryDirectory(dir=session_directory()) as downloads:
        if dependencies:
            apt += ["install", "--download-only", "--no-install-recommends", "--yes"]
        else:
            apt += ["download"]
        check_output(*apt, f"-oDir::Cache::Archives={downloads}", *packages, cwd=Path(downloads))
        for archive in Path(downloads).glob("*.deb"):
            check_output("dpkg-deb", "--extract", archive, tree)
