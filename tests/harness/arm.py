"""Building for ARM, and Debian's ARM programs and kernels to run the result with."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from . import debian
from .files import ROOT, TARGET_DIRECTORY, cache_directory, compile_c, stage
from .guest import GuestOptions
from .kernel import Kernel
from .process import check_output

GUEST_PACKAGES = (
    *("busybox-static", "ibverbs-utils", "libgcc-s1", "rdmacm-utils"),
    *("libibverbs-dev", "librdmacm-dev"),
)
GUEST_TOOLS = ("cat", "env", "ip", "sh", "timeout", "uname")
MOUNT_POINTS = ("dev", "proc", "run", "sys", "tmp", "var/tmp")


@dataclass(frozen=True)
class Target:
    name: str
    triple: str
    gnu_triple: str
    user_emulator: str
    kernel: Kernel

    def __str__(self) -> str:
        return self.name

    @property
    def compiler(self) -> str:
        return f"{self.gnu_triple}-gcc"

    def cargo(self, command: str, *arguments: str) -> str:
        """Run cargo for this target. Test programs run under qemu-user."""
        variable = f"CARGO_TARGET_{self.triple.upper().replace('-', '_')}"
        return check_output(
            *("env", f"RUSTC={rustc()}", f"{variable}_LINKER={self.compiler}"),
            "CARGO_PROFILE_DEV_DEBUG=false",
            f"{variable}_RUNNER={self.user_emulator} -L /usr/{self.gnu_triple}",
            *("cargo", command, "--locked", "--target", self.triple),
            *(f"--target-dir={TARGET_DIRECTORY}/arm", *arguments),
            cwd=ROOT,
        )

    def binary(self, name: str) -> Path:
        return stage(_workspace_build(self) / name)

    @property
    def root(self) -> Path:
        """A small Debian tree for this architecture."""
        return cache_directory(f"root-{self.name}", self._fill_root)

    @property
    def guest(self) -> GuestOptions:
        """A whole machine: qemu-user cannot pass on the socket options that steering needs."""
        return GuestOptions(kernel=self.kernel, root=self.root, kernel_rxe=False)

    def compile_c(self, source: Path, *arguments: str | Path, name: str = "") -> Path:
        libraries = [self.root / f"{top}/{self.gnu_triple}" for top in ("usr/lib", "lib")]
        flags = (f"-L{libraries[0]}", f"-Wl,-rpath-link={os.pathsep.join(map(str, libraries))}")
        return compile_c(source, *arguments, *flags, compiler=self.compiler, name=name)

    def _fill_root(self, tree: Path) -> None:
        debian.unpack(tree, self.kernel.architecture, *GUEST_PACKAGES, dependencies=True)
        for directory in MOUNT_POINTS:
            (tree / directory).mkdir(parents=True, exist_ok=True)
        for tool in GUEST_TOOLS:
            (tree / "bin" / tool).unlink(missing_ok=True)
            (tree / "bin" / tool).symlink_to("busybox")


ARMV7 = Target(
    "armv7",
    "armv7-unknown-linux-gnueabihf",
    "arm-linux-gnueabihf",
    "qemu-arm",
    Kernel(
        "linux-image-armmp",
        "armhf",
        ("qemu-system-arm", "-machine", "virt,highmem=off", "-cpu", "cortex-a15"),
        "ttyAMA0",
    ),
)
AARCH64 = Target(
    "aarch64",
    "aarch64-unknown-linux-gnu",
    "aarch64-linux-gnu",
    "qemu-aarch64",
    Kernel(
        "linux-image-arm64",
        "arm64",
        ("qemu-system-aarch64", "-machine", "virt", "-cpu", "cortex-a53"),
        "ttyAMA0",
    ),
)
TARGETS = (ARMV7, AARCH64)


@cache
def _workspace_build(target: Target) -> Path:
    target.cargo("build", "--workspace")
    return TARGET_DIRECTORY / "arm" / target.triple / "debug"


def rustc() -> Path:
    """Debian's Rust with its ARM standard libraries, so that no rustup target is needed."""
    return cache_directory("rust-cross", _unpack_toolchain) / "rustc"


def _unpack_toolchain(tree: Path) -> None:
    std = "libstd-rust-web-dev"
    shared = debian.dependency(std, r"libstd-rust-web-[\d.]+", "amd64")
    llvm = debian.dependency(shared, r"libllvm\d+", "amd64")
    solver = debian.dependency(llvm, r"libz3-\d+", "amd64")
    debian.unpack(tree, "amd64", "rustc-web", std, shared, llvm, solver)
    for target in TARGETS:
        debian.unpack(tree, target.kernel.architecture, std, shared)
    libraries = f"{tree}/usr/lib:{tree}/usr/lib/x86_64-linux-gnu"
    wrapper = tree / "rustc"
    wrapper.write_text(f"""#!/bin/sh
        export LD_LIBRARY_PATH={libraries}:$LD_LIBRARY_PATH
        exec {tree}/usr/bin/rustc --sysroot {tree}/usr "$@"
    """)
    wrapper.chmod(0o755)
