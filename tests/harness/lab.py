"""A set of test hosts, the links between them and their clean-up."""

import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Self, TypeVar

from .files import session_directory
from .host import Host
from .machine import Machine
from .process import Failure, Process

M = TypeVar("M", bound=Machine)
LARGEST_MTU = 65000


class Lab:
    """Owns machines and everything that runs on them, until the `with` block ends."""

    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="lab-", dir=session_directory()))
        self.directory.chmod(0o1777)
        self.journal: list[Process] = []
        self._numbers = count(1)
        self._names = (f"host{number}" for number in count(1))
        self._cleanup = ExitStack()
        self._cleanup.callback(shutil.rmtree, self.directory)
        self._cleanup.callback(self._reap)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _reap(self) -> None:
        for process in self.journal:
            process.kill()

    def add(self, make: Callable[[str, Path, list[Process]], M], name: str) -> M:
        """Make a machine, with a directory of its own, that closes with the lab."""
        directory = self.directory / name
        directory.mkdir()
        directory.chmod(0o1777)
        machine = make(name, directory, self.journal)
        self._cleanup.callback(machine.close)
        return machine

    def host(self, name: str | None = None) -> Host:
        """A host with nothing but loopback."""
        try:
            return self.add(Host, name or next(self._names))
        except Failure as failure:
            raise Failure(f"cannot make a namespace (use tests/run): {failure}") from None

    def next_number(self) -> int:
        """The last part of the next machine's addresses."""
        return next(self._numbers)

    def pair(self, mtu: int = 1500) -> tuple[Host, Host]:
        """Two hosts on a veth pair: `eth0`, with IPv4 and IPv6, at both ends."""
        first, second = self.host(), self.host()
        first.configure(f"ip link add eth0 type veth peer eth0 netns {second.pid}")
        for host in first, second:
            host.bring_up("eth0", self.next_number(), mtu)
        for host in first, second:
            host.wait_for_link()
        return first, second

    @cached_property
    def switch(self) -> Host:
        """The host that holds the bridge `br0`. A machine's port has the machine's name."""
        switch = self.host("switch")
        switch.configure("""
            for call in /proc/sys/net/bridge/bridge-nf-call-*; do
                [ ! -e "$call" ] || echo 0 >"$call"
            done
            ip link add br0 up type bridge mcast_snooping 0
        """)
        return switch

    def bridged_host(self, name: str | None = None, mtu: int = 1500) -> Host:
        """A host whose `eth0` is plugged into the lab's bridge."""
        host = self.host(name)
        self.switch.configure(f"""
            ip link add {host.name} type veth peer eth0 netns {host.pid}
            ip link set {host.name} mtu {LARGEST_MTU} master br0 up
        """)
        host.bring_up("eth0", self.next_number(), mtu)
        host.wait_for_link()
        return host

    def transcript(self, start: int = 0) -> str:
        """The commands run so far, with their output."""
        return "\n\n".join(process.report() for process in self.journal[start:])
