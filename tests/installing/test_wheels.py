"""The wheels and tarballs of packaging/build-release, used with no Rust and no checkout."""

import re
import tarfile
import zipfile
from pathlib import Path

import pytest

from harness import ROOT, arm, binary, compile_c, stage
from harness.cluster import OPEN_MPI_OPTIONS, RPING, start_lab
from harness.process import check_output

pytestmark = pytest.mark.full

MACHINES = {"x86_64": "X86-64", "aarch64": "AArch64"}
SYSTEM_LIBRARIES = r"ld-linux.*|lib(c|dl|m|pthread|rt|util|gcc_s)\.so\.\d"


class Release:
    def __init__(self, architecture):
        self.architecture = architecture
        rustc = [f"RUSTC={arm.rustc()}"] if architecture == "aarch64" else []
        paths = check_output("env", *rustc, ROOT / "packaging/build-release", architecture)
        self.wheel, self.tarball = (stage(Path(path)) for path in paths.splitlines())

    def unpack(self, host):
        """Returns the tarball's `rxe` and `rxe-daemon`, as commands that run on this machine."""
        host.run("tar", "--extract", "--strip-components=1", "--file", self.tarball)
        emulator = ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu")
        prefix = emulator if self.architecture == "aarch64" else ()
        return [(*prefix, host.directory / "bin" / name) for name in ("rxe", "rxe-daemon")]


@pytest.fixture(scope="module")
def native():
    return Release("x86_64")


@pytest.fixture(scope="module", params=MACHINES)
def release(request):
    return request.getfixturevalue("native") if request.param == "x86_64" else Release("aarch64")


def libraries(host, rxe, directory):
    host.run(*rxe, "env", "--plain", "--directory", directory)
    return sorted((host.directory / directory).glob("lib-*/*.so*"))


def exports(library):
    listing = check_output("readelf", "--wide", "--dyn-syms", library)
    symbols = re.findall(r" (?:FUNC|OBJECT) +(?:GLOBAL|WEAK) +DEFAULT +\d+ (\S+)", listing)
    return set(symbols)


def test_an_ordinary_user_installs_the_wheel_and_runs_rping_and_open_mpi_in_a_lab(host, native):
    assert host.run("sh", "-c", "command -v cargo rustc", check=False).stdout == ""
    host.run("python3", "-m", "venv", "venv")
    host.run("venv/bin/pip", "install", "--no-index", native.wheel)
    host.run("venv/bin/rxe-daemon", "--check")
    rxe = host.directory / "venv/bin/rxe"
    assert start_lab(host, RPING, rxe=rxe).wait().stdout.count("ping data") == 5

    program = compile_c(ROOT / "tests/applications/mpi-check.c", compiler="mpicc.openmpi")
    mpirun = f"mpirun.openmpi --allow-run-as-root -H host1,host2,host3,host4 {OPEN_MPI_OPTIONS}"
    job = start_lab(host, f"{mpirun} {program}", "--hosts", 4, rxe=rxe).wait()
    assert len(set(re.findall(r"passed on (host\d)", job.stdout))) == 4


def test_the_tarballs_rxe_moves_data(host, native):
    rxe, _ = native.unpack(host)
    assert "verified" in host.run(*rxe, "perf", timeout=600).stdout


def test_the_wheel_and_the_tarball_hold_the_same_programs(release):
    assert release.wheel.name.endswith(f"-py3-none-manylinux_2_28_{release.architecture}.whl")
    with zipfile.ZipFile(release.wheel) as wheel, tarfile.open(release.tarball) as tarball:
        wheeled = {Path(n).name: wheel.read(n) for n in wheel.namelist() if "/scripts/" in n}
        members = [member for member in tarball if "/bin/" in member.name]
        assert wheeled == {Path(m.name).name: tarball.extractfile(m).read() for m in members}
    assert set(wheeled) == {"rxe", "rxe-daemon"}


def test_nothing_needs_more_than_glibc_2_28(host, release):
    rxe, daemon = release.unpack(host)
    host.run(*daemon, "--check")
    unpacked = libraries(host, rxe, "store")
    ours = {library.name for library in unpacked}
    versions = set()
    for file in rxe[-1], daemon[-1], *unpacked:
        listing = check_output("readelf", "--wide", "--file-header", "--dynamic", "-V", file)
        assert MACHINES[release.architecture] in listing
        needed = set(re.findall(r"\(NEEDED\).*\[(.*)\]", listing)) - ours
        assert [name for name in needed if not re.fullmatch(SYSTEM_LIBRARIES, name)] == []
        versions |= set(re.findall(r"Name: GLIBC_(\S+)", listing))
        # A call that the old glibc lacks would be left with no version.
        imports = check_output("readelf", "--wide", "--dyn-syms", file)
        bare = re.findall(r"GLOBAL +DEFAULT +UND ([^@\s]+)$", imports, re.M)
        assert [name for name in bare if not name.startswith("_Unwind_")] == []
    assert max(tuple(map(int, version.split("."))) for version in versions) <= (2, 28)


def test_the_libraries_export_what_an_ordinary_build_does(host, native):
    released = libraries(host, native.unpack(host)[0], "released")
    ordinary = libraries(host, [binary("rxe")], "ordinary")
    assert "ibv_open_device@@IBVERBS_1.1" in set().union(*map(exports, released))
    assert [exports(library) for library in released] == [exports(library) for library in ordinary]
