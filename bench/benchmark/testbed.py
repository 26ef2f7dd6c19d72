"""The places where programs are measured."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, product
from pathlib import Path

from harness import (
    LINUX_6_12,
    Argument,
    GuestOptions,
    Host,
    Lab,
    Machine,
    Network,
    Process,
    Wire,
    binary,
    boot,
    rxe,
    rxe_run,
)

# What many systems let an unprivileged socket ask for.
SMALL_BUFFER = 208 * 1024
# A queue pair can name only the first 256 addresses of its device.
STAR_SERVERS, ADDRESSES_EACH = 4, 250


def largest_buffer() -> int:
    """The socket buffer that every contender gets: rxe's default, if the system allows it."""
    limits = (Path(f"/proc/sys/net/core/{way}mem_max").read_text() for way in "rw")
    return min(4 << 20, *map(int, limits))


def congestion_controls() -> list[str]:
    return Path("/proc/sys/net/ipv4/tcp_available_congestion_control").read_text().split()


@dataclass(frozen=True)
class Side:
    machine: Machine
    cpus: tuple[int, ...]
    address: str
    enter: tuple[str, ...] = ()
    """A prefix that runs a command in this side's network namespace."""
    on_rxe: bool = True
    """Whether verbs programs get rxe's libraries or the system's."""
    shortcut: str | None = None
    """An address that the other side reaches with no delay or loss, for a program's set-up."""
    options: tuple[Argument, ...] = ()
    """For `rxe run`."""

    def start(self, *command: Argument) -> Process:
        cpus = ",".join(map(str, self.cpus))
        return self.machine.start(*self.enter, "taskset", "-c", cpus, *command)

    def start_verbs(self, *command: Argument, options: tuple[Argument, ...] = ()) -> Process:
        on_rxe = rxe_run(*command, options=(*self.options, *options))
        return self.start(*(on_rxe if self.on_rxe else command))

    def start_daemon(self, netdev: str, buffer: int) -> Process:
        daemon = self.start(binary("rxe-daemon"), "--netdev", netdev, "--socket-buffer", buffer)
        ask = (*self.enter, *rxe("status", "--json"))
        daemon.wait_for(lambda: self.machine.run(*ask, check=False).returncode == 0, "an answer")
        return daemon

    def wait_for_port(self, server: Process, port: int) -> None:
        ask = (*self.enter, "ss", "-Hltn", f"sport = :{port}")
        server.wait_for(lambda: self.machine.query(*ask), f"TCP port {port}")


@dataclass(frozen=True)
class Pair:
    server: Side
    client: Side
    buffer: int

    @contextmanager
    def congestion_control(self, name: str) -> Iterator[None]:
        """Choose TCP's algorithm by a route, since most programs have no option for it."""

        def routes(action: str) -> None:
            for side, peer in (self.server, self.client), (self.client, self.server):
                assert isinstance(side.machine, Host)
                side.machine.configure(f"ip route {action} {peer.address} dev eth0 congctl {name}")

        routes("add")
        try:
            yield
        finally:
            routes("delete")

    @contextmanager
    def tcp_buffers(self, ceiling: int) -> Iterator[None]:
        """Let TCP grow its buffers this far, which no system-wide limit prevents."""
        with ExitStack() as restore:
            for side, way in product((self.server, self.client), "rw"):
                assert isinstance(side.machine, Host)
                file, configure = f"/proc/sys/net/ipv4/tcp_{way}mem", side.machine.configure
                least, usual, most = configure(f"cat {file}").split()
                restore.callback(configure, f"echo {least} {usual} {most} >{file}")
                configure(f"echo {least} {usual} {ceiling} >{file}")
            yield


class Loopback(Pair):
    """Both sides on one host."""

    @contextmanager
    def congestion_control(self, name: str) -> Iterator[None]:
        host, route = self.server.machine, f"local {self.server.address} dev lo table local"
        assert isinstance(host, Host)
        host.configure(f"ip route replace {route} congctl {name}")
        try:
            yield
        finally:
            host.configure(f"ip route replace {route}")


@dataclass(frozen=True)
class Star:
    client: Side
    servers: list[Side]
    addresses: list[str]
    """Those of the servers, which take turns in the list."""


class Testbed:
    """Sets each place up when it is first needed, and keeps it for the whole run."""

    def __init__(self, lab: Lab, seconds: int, cpus: tuple[int, int], valkey: Path | None) -> None:
        self.lab = lab
        self.seconds = seconds
        self.cpus = cpus
        self.valkey = valkey
        # Below the ephemeral range, and never reused while an old socket may linger.
        self.ports: Iterator[int] = count(10000)
        self._pairs: dict[tuple[int, int], Pair] = {}
        self._networks: dict[tuple[Network, int], Pair] = {}
        self._lasting: list[Process] = []

    def veth(self, mtu: int = 1500, buffer: int | None = None) -> Pair:
        """Two namespaces on a veth pair, each with a daemon and one core."""
        buffer = buffer or largest_buffer()
        if (mtu, buffer) not in self._pairs:
            server, client = map(self.side, self.lab.pair(mtu), self.cpus)
            self._start_daemons(buffer, server, client)
            self._pairs[mtu, buffer] = Pair(server, client, buffer)
        return self._pairs[mtu, buffer]

    def across(self, network: Network, buffer: int | None = None) -> Pair:
        """The same, at the ends of a network. Its bottleneck is on the way to the server."""
        buffer = buffer or largest_buffer()
        if (network, buffer) not in self._networks:
            wire = Wire(self.lab, network)
            self._lasting.append(wire.process)
            wire.sender.configure(f"ip link add eth1 type veth peer eth1 netns {wire.receiver.pid}")
            sides = []
            for index, host in enumerate((wire.receiver, wire.sender)):
                shortcut = f"198.51.100.{index + 1}"
                host.configure(f"ip address add {shortcut}/24 dev eth1; ip link set eth1 up")
                sides.append(replace(self.side(host, self.cpus[index]), shortcut=shortcut))
            self._start_daemons(buffer, *sides)
            self._networks[network, buffer] = Pair(sides[0], sides[1], buffer)
        return self._networks[network, buffer]

    @cached_property
    def one_host(self) -> Pair:
        """One namespace with a daemon on loopback, and a core for each side."""
        host = self.lab.host()
        server, client = (self.side(host, cpu) for cpu in self.cpus)
        self._lasting.append(server.start_daemon("lo", largest_buffer()))
        return Loopback(server, client, largest_buffer())

    @cached_property
    def star(self) -> Star:
        """One client, and servers with 1,000 addresses among them, which share the other core.

        Each server is the gateway to its addresses, or they would fill the neighbour table.
        """
        client = self.lab.bridged_host()
        hosts = [self.lab.bridged_host() for _ in range(STAR_SERVERS)]
        addresses = [
            f"198.18.{n}.{i + 1}" for i in range(ADDRESSES_EACH) for n in range(len(hosts))
        ]
        for n, host in enumerate(hosts):
            additions = (f"address add {own}/32 dev eth0\n" for own in addresses[n :: len(hosts)])
            host.configure("ip -batch -", stdin="".join(additions))
            client.configure(f"ip route add 198.18.{n}.0/24 via {host.ipv4}")
        servers = [self.side(host, self.cpus[0]) for host in hosts]
        star = Star(self.side(client, self.cpus[1]), servers, addresses)
        self._start_daemons(largest_buffer(), star.client, *servers)
        return star

    def _start_daemons(self, buffer: int, *sides: Side) -> None:
        self._lasting += (side.start_daemon("eth0", buffer) for side in sides)

    def unpinned(self) -> Pair:
        """The same namespaces, with each side's programs free to use both cores."""
        pair = self.veth()
        server, client = (replace(side, cpus=self.cpus) for side in (pair.server, pair.client))
        return replace(pair, server=server, client=client)

    @staticmethod
    def side(host: Host, cpu: int) -> Side:
        return Side(host, (cpu,), host.ipv4)

    @cached_property
    def guest(self) -> dict[str, Pair]:
        """Both stacks in one emulated guest, each talking to itself at a path MTU of 1024.

        Kernel rxe holds UDP port 4791, so rxe gets a network namespace to itself. The CPU has
        carry-less multiply, as real ones do. QEMU does it bit by bit, so the kernel is left with
        its table-driven CRC, which is the faster of its two here.
        """
        guest = boot(self.lab, GuestOptions(LINUX_6_12, cpus=2), f"guest{self.lab.next_number()}")
        buffer = largest_buffer()
        setup = f"""
            echo {buffer} | tee /proc/sys/net/core/rmem_max >/proc/sys/net/core/wmem_max
            ip netns add rxe; ip -n rxe link set lo mtu 1500 up
        """
        guest.run("sh", "-ec", setup)
        self._lasting.append(guest.qemu)
        kernel = Side(guest, (0,), guest.ipv4, on_rxe=False)
        ours = Side(guest, (0,), "127.0.0.1", enter=("nsenter", "--net=/run/netns/rxe"))
        self._lasting.append(ours.start_daemon("lo", buffer))
        sides = {"kernel": kernel, "rxe": ours, "udp": replace(ours, options=("--carrier", "udp"))}
        return {
            stack: Pair(side, replace(side, cpus=(1,)), buffer) for stack, side in sides.items()
        }

    def tidy(self) -> None:
        """End what a measurement left running, so that it cannot slow the next one."""
        for process in self.lab.journal:
            if process not in self._lasting:
                process.kill()
        self.lab.journal[:] = self._lasting
