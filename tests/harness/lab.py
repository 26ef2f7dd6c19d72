"""A set of test hosts, the links between them and their clean-up."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cached_property
from itertools import count, cycle
from pathlib import Path
from typing import Self, TypeVar

from .files import session_directory
from .host import Host
from .machine import Machine
from .process import Failure, Process

M = TypeVar("M", bound=Machine)
LARGEST_MTU = 65000


def addresses(number: int) -> tuple[str, str, str]:
    """A machine's IPv4, IPv6 and MAC addresses: always together, so no ARP entry is stale."""
    return f"192.0.2.{number}", f"2001:db8::{number}", f"02:00:00:00:00:{number:02x}"


class Lab:
    """Owns machines and everything that runs on them, until the `with` block ends."""

    def __init__(self) -> None:
        self._outer: Lab | None = None
        self.directory = Path(tempfile.mkdtemp(prefix="lab-", dir=session_directory()))
        self.directory.chmod(0o1777)
        self.journal: list[Process] = []
        self._numbers: Iterator[int] = count(1)
        self._visitor_numbers = cycle(range(100, 250))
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

    def join(self, outer: "Lab") -> None:
        """Use the bridge of a longer-lived lab, to reach machines that are slow to start."""
        self._outer = outer
        self._numbers = outer._visitor_numbers

    def borrow(self, machine: M) -> M:
        """Treat what is started on another lab's machine as this lab's, to be ended with it."""
        self._cleanup.callback(setattr, machine, "journal", machine.journal)
        machine.journal = self.journal
        return machine

    def next_number(self) -> int:
        """The last part of the next machine's addresses."""
        return next(self._numbers)

    def pair(self, mtu: int = 1500) -> tuple[Host, Host]:
        """Two hosts on a veth pair: `eth0`, with IPv4 and IPv6, at both ends."""
        first, second = self.host(), self.host()
        first.configure(f"ip link add eth0 type veth peer eth0 netns {second.pid}")
        for host in first, second:
            host.bring_up("eth0", *addresses(self.next_number()), mtu)
        for host in first, second:
            host.wait_for_link()
        return first, second

    @cached_property
    def switch(self) -> Host:
        """The host that holds the bridge `br0`."""
        if self._outer:
            return self._outer.switch
        switch = self.host("switch")
        switch.configure("""
            for call in /proc/sys/net/bridge/bridge-nf-call-*; do
                [ ! -e "$call" ] || echo 0 >"$call"
            done
            ip link add br0 up type bridge mcast_snooping 0
        """)
        return switch

    def plug_in(self, port: str) -> None:
        """Add an interface of the switch to its bridge."""
        self.switch.configure(f"ip link set {port} mtu {LARGEST_MTU} master br0 up")

    def bridged_host(self, name: str | None = None, mtu: int = 1500) -> Host:
        """A host whose `eth0` is plugged into the lab's bridge."""
        host, number = self.host(name), self.next_number()
        host.port = f"port{number}"
        self.switch.configure(f"ip link add {host.port} type veth peer eth0 netns {host.pid}")
        self.plug_in(host.port)
        host.bring_up("eth0", *addresses(number), mtu)
        host.wait_for_link()
        return host

    def transcript(self, start: int = 0) -> str:
        """The commands run so far, with their output."""
        return "\n\n".join(process.report() for process in self.journal[start:])
