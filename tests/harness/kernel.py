"""Debian's kernels, and the initramfs that turns one into a test guest."""

import lzma
import shutil
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from . import debian
from .files import cache_directory, session_directory
from .process import check_output

BOOT_MODULES = ("virtio_pci", "virtio_console", "virtio_net", "9pnet_virtio", "9p")


@dataclass(frozen=True)
class Kernel:
    """The current kernel behind a Debian metapackage, and how QEMU runs it."""

    package: str
    architecture: str = "amd64"
    emulator: tuple[str, ...] = ("qemu-system-x86_64", "-cpu", "max")
    console: str = "ttyS0"

    @property
    def tree(self) -> Path:
        """The unpacked package, with a static busybox."""
        return cache_directory(self.package, self._download)

    @property
    def release(self) -> str:
        return next((self.tree / "lib/modules").iterdir()).name

    @property
    def image(self) -> Path:
        return self.tree / f"boot/vmlinuz-{self.release}"

    def _download(self, tree: Path) -> None:
        package = debian.dependency(self.package, r"linux-image-\S+", self.architecture)
        debian.unpack(tree, self.architecture, package, "busybox-static")
        check_output("depmod", "--basedir", tree, package.removeprefix("linux-image-"))


LINUX_6_12 = Kernel("linux-image-6.12-amd64")
LINUX_6_1 = Kernel("linux-image-amd64")


@cache
def initramfs(kernel: Kernel) -> Path:
    root = Path(tempfile.mkdtemp(prefix="initramfs-", dir=session_directory()))
    for directory in "bin", "dev", "host", "modules", "proc", "sys":
        (root / directory).mkdir()
    shutil.copy(kernel.tree / "bin/busybox", root / "bin")
    shutil.copy(Path(__file__).with_name("guest-init"), root / "init")

    modprobe = ("modprobe", "-C", "/dev/null", "-d", kernel.tree, "-S", kernel.release)
    plan = check_output(*modprobe, "--all", "--show-depends", *BOOT_MODULES)
    modules = [Path(line.split()[1]) for line in plan.splitlines() if line.startswith("insmod")]
    for order, module in enumerate(dict.fromkeys(modules)):
        code = module.read_bytes()
        code = lzma.decompress(code) if module.suffix == ".xz" else code
        (root / f"modules/{order:02}.ko").write_bytes(code)

    archive = root.with_suffix(".cpio")
    names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    check_output("cpio", "--create", "--format=newc", "-O", archive, cwd=root, stdin=names)
    return archive
