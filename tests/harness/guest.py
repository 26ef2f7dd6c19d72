"""A Debian kernel under QEMU's software emulation, plugged into a lab's bridge."""

import os
import shlex
import signal
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .files import SHARED
from .host import ROOT_USER, SEARCH_PATH
from .kernel import LINUX_6_12, Kernel, initramfs
from .lab import Lab, addresses
from .machine import Machine
from .process import Argument, Process, status_from_shell

BOOT_TIMEOUT = 600


@dataclass(frozen=True)
class GuestOptions:
    kernel: Kernel = LINUX_6_12
    kernel_rxe: bool = True
    """Whether to add kernel rxe's rxe0 on eth0, which takes UDP port 4791."""
    offloads: bool = False
    """Whether the virtio NIC offers checksum and segmentation offloads."""
    mtu: int = 1500
    cpus: int = 1
    memory_mib: int = 1024
    root: Path = Path("/")
    """The host directory that the guest sees, read-only, as its root."""


class Guest(Machine):
    """Runs the host's programs as root. Only `directory`, /tmp and /run are writable.

    The guest caches files outside `directory`, so they must not change once it has read them.
    """

    def __init__(
        self, lab: Lab, options: GuestOptions, name: str, directory: Path, journal: list[Process]
    ) -> None:
        super().__init__(name, directory, journal)
        self.options = options
        number = lab.next_number()
        self.netdev = "eth0"
        self.ipv4, self.ipv6, self._mac = addresses(number)
        self.port = f"tap{number}"
        lab.switch.configure(f"ip tuntap add {self.port} mode tap")
        lab.plug_in(self.port)

        self._requests = lab.directory / f"{name}-requests"
        os.mkfifo(f"{self._requests}.out")
        os.mkfifo(f"{self._requests}.in")
        self._pipe = os.open(f"{self._requests}.in", os.O_RDWR)
        self.qemu = lab.switch.start(*self._qemu_command(), user=ROOT_USER)
        self.qemu.wait_for_output("guest is ready", BOOT_TIMEOUT)

    def _qemu_command(self) -> list[Argument]:
        options, kernel = self.options, self.options.kernel
        settings = (
            f"console={kernel.console} quiet panic=-1 mitigations=off maxcpus=1 "
            f"name={self.name} "
            f"exchange={self.directory} mtu={options.mtu} ipv4={self.ipv4} ipv6={self.ipv6}"
        )
        share = "local,security_model=none,multidevs=remap"
        offloads = "on" if options.offloads else "off"
        return [
            *("setpriv", "--pdeathsig=KILL", *kernel.emulator),
            *("-accel", "tcg", "-nodefaults", "-no-user-config", "-no-reboot"),
            *("-smp", options.cpus, "-m", options.memory_mib),
            *("-display", "none", "-serial", "stdio"),
            *("-kernel", kernel.image, "-initrd", initramfs(kernel), "-append", settings),
            *(
                "-netdev",
                f"tap,id=nic,ifname={self.port},script=no,downscript=no,vnet_hdr={offloads}",
            ),
            # No address filter: the driver updates it only some time after a multicast join.
            *("-device", f"virtio-net-pci,netdev=nic,mac={self._mac},romfile=,ctrl_rx=off"),
            *("-virtfs", f"{share},mount_tag=root,readonly=on,path={options.root}"),
            *("-virtfs", f"{share},mount_tag=shared,readonly=on,path={SHARED}"),
            *("-virtfs", f"{share},mount_tag=exchange,path={self.directory}"),
            *("-chardev", f"pipe,id=requests,path={self._requests}"),
            *("-device", "virtio-serial-pci", "-device", "virtserialport,chardev=requests"),
        ]

    def request(self, *words: Argument) -> None:
        """Send a line to the loop in guest-init."""
        os.write(self._pipe, " ".join(map(str, words)).encode() + b"\n")

    def start(self, *command: Argument, env: Mapping[str, str] | None = None) -> Process:
        variables = {"PATH": SEARCH_PATH, "HOME": "/tmp", **(env or {})}
        exports = shlex.join(f"{name}={value}" for name, value in variables.items())
        script = f"cd {self.directory}; export {exports}; exec {shlex.join(map(str, command))}\n"
        log = self._next_log()
        log.with_suffix(".sh").write_text(script)
        process = GuestProcess(self._describe(command), log, self)
        self.request("run", log)
        self.journal.append(process)
        return process

    def load_modules(self, *names: str) -> None:
        self.run("modprobe", "-C", "/dev/null", "-d", self.options.kernel.tree, "--all", *names)

    def add_kernel_rxe(self) -> None:
        # rxe asks the crypto API for CRC-32 at run time, which modules.dep does not show.
        self.load_modules("crc32_generic", "rdma_rxe", "rdma_ucm")
        self.run("rdma", "link", "add", "rxe0", "type", "rxe", "netdev", self.netdev)

    def set_mtu(self, mtu: int) -> None:
        self.query("ip", "link", "set", self.netdev, "mtu", mtu)

    def close(self) -> None:
        self.qemu.kill()
        os.close(self._pipe)


class GuestProcess(Process):
    """A job of guest-init, which leaves its id and exit status in files beside its output."""

    def __init__(self, description: str, log: Path, guest: Guest) -> None:
        super().__init__(description, log)
        self._log = log
        self._guest = guest

    def _number(self, suffix: str) -> int | None:
        path = self._log.with_suffix(suffix)
        text = path.read_text() if path.exists() else ""
        return int(text) if text.endswith("\n") else None

    @property
    def pid(self) -> int:
        return self.wait_for(lambda: self._number(".pid"), "the start")

    @property
    def returncode(self) -> int | None:
        status = self._number(".status")
        if status is None:
            return None if self._guest.qemu.returncode is None else -signal.SIGKILL
        return status_from_shell(status)

    def send_signal(self, number: int) -> None:
        if self.returncode is None:
            # SIGKILL goes to the whole process group, so that no child outlives a test.
            target = -self.pid if number == signal.SIGKILL else self.pid
            self._guest.request("signal", int(number), target)


def boot(lab: Lab, options: GuestOptions | None = None, name: str = "guest") -> Guest:
    """Start a guest on the lab's bridge, where `lab.bridged_host()` can reach it."""
    guest = lab.add(partial(Guest, lab, options or GuestOptions()), name)
    if guest.options.kernel_rxe:
        guest.add_kernel_rxe()
    # The kernel patches its code as it starts, and QEMU can show a second CPU a stale breakpoint.
    for cpu in range(1, guest.options.cpus):
        guest.run("sh", "-c", f"echo 1 >/sys/devices/system/cpu/cpu{cpu}/online")
    return guest
