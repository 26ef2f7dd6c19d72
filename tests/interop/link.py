"""One cell of the matrix: two ends, an IP version, a path MTU and who is the client."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from harness import Argument, Host, Process

from .capture import Capture, Packet
from .ends import End

PINGPONG_PORT = 18515
CM_PORTS = {"rping": 7174, "ucmatose": 7471, "udaddy": 7174}


@dataclass(frozen=True)
class Cell:
    ip_version: int
    path_mtu: int
    our_role: str

    @property
    def column(self) -> str:
        return f"IPv{self.ip_version} {self.path_mtu}"

    @property
    def link_mtu(self) -> int:
        return 1500 if self.path_mtu == 1024 else 9000


@dataclass
class Link:
    cell: Cell
    ours: End
    peer: End
    capture: Capture | None
    """Absent with the user's own peer, where the tests have no switch between the ends."""

    @property
    def client(self) -> End:
        return self.ours if self.cell.our_role == "client" else self.peer

    @property
    def server(self) -> End:
        return self.peer if self.cell.our_role == "client" else self.ours

    def address(self, end: End) -> str:
        return end.machine.ipv4 if self.cell.ip_version == 4 else end.machine.ipv6

    def start_scenario(self, name: str) -> tuple[Process, Process]:
        """Start a scenario at both ends, and return the client and the server."""
        here, there = self.address(self.client), self.address(self.server)
        server = self.server.start(self.server.scenario, name, self.cell.path_mtu, there)
        server.wait_for_output("^listening")
        client = self.client.start(self.client.scenario, name, self.cell.path_mtu, here, there)
        return client, server

    def scenario(self, name: str) -> tuple[Process, Process]:
        client, server = self.start_scenario(name)
        return client.wait(), server.wait()

    def over_cm(
        self, port: int, server: Sequence[Argument], client: Sequence[Argument]
    ) -> tuple[Process, Process]:
        """Run a stock server that listens on a CM port, and its client."""
        listener = self.server.start(*server)
        listener.wait_for(lambda: self.server.has_listener(port), f"a listener on {port}")
        return _finish(self.client, self.client.start(*client)), _finish(self.server, listener)

    def over_tcp(self, program: str, *options: Argument, gid: str) -> tuple[Process, Process]:
        """Run a stock program whose ends meet over TCP. `gid` is its option for a GID index."""

        def command(end: End) -> list[Argument]:
            device, index = end.device(self.address(end))
            return [program, "-d", device, gid, index, *options]

        server = self.server.start(*command(self.server))
        server.wait_for(lambda: self.server.machine.listens_on(PINGPONG_PORT), "its TCP port")
        # They meet over IPv4, whichever GID they then use.
        client = self.client.start(*command(self.client), self.server.machine.ipv4)
        return client.wait(), server.wait()

    def pingpong(self, program: str, *options: Argument) -> None:
        """Run one of the ibv_*_pingpong programs, checking the bytes."""
        for process in self.over_tcp(program, "-c", "-n", 20, *options, gid="-g"):
            assert "20 iters in" in process.stdout
            assert "invalid data" not in process.output

    def rping(self) -> None:
        common: list[Argument] = [
            "rping",
            "-a",
            self.address(self.server),
            "-C",
            10,
            "-S",
            9000,
            "-V",
        ]
        client, _ = self.over_cm(CM_PORTS["rping"], [*common, "-s"], [*common, "-c", "-v"])
        assert "rdma-ping-9:" in client.stdout

    def cm_example(self, program: str, size: int) -> None:
        """Run `ucmatose` or `udaddy`, which share their options."""
        address = self.address(self.server)
        common: list[Argument] = [program, "-c", 2, "-C", 5, "-S", size]
        both = self.over_cm(CM_PORTS[program], [*common, "-b", address], [*common, "-s", address])
        assert all("data transfers complete" in process.stdout for process in both)

    def _tapped(self) -> Capture:
        if not self.capture:
            pytest.skip("needs the switch that stands between the ends of an emulated link")
        return self.capture

    def packets_from(self, end: End) -> list[Packet]:
        """What `end` has sent so far, as seen at the peer's port of the switch."""
        return [packet for packet in self._tapped().packets() if packet.source == self.address(end)]

    @contextmanager
    def dropping(self, *matches: str) -> Iterator[None]:
        """Drop the single packets that nftables expressions match. Each must match some."""
        switch = self._tapped().switch
        if isinstance(host := self.ours.machine, Host):
            # Otherwise a batch crosses the switch whole, as one packet.
            host.configure(f"ethtool -K {host.netdev} tx-udp-segmentation off")
        with switch.dropping(*matches, family="bridge", hook="forward"):
            yield
            assert all(switch.drops_by_rule()), "a rule dropped nothing"

    def sent_by(self, end: End) -> str:
        """An nftables expression."""
        return f"{'ip' if self.cell.ip_version == 4 else 'ip6'} saddr {self.address(end)}"


def _finish(end: End, process: Process) -> Process:
    """Wait for success. rping may fail at its very end, on rdma-core's own library: it closes its
    channel without stopping the thread that reads it."""
    process.wait(check=False)
    last_words = "DISCONNECT EVENT...\nrdma_get_cm_event: Bad file descriptor\n"
    return process.wait(check=end.is_ours or not process.stderr.endswith(last_words))


def first(opcode: int) -> str:
    """An nftables expression for the first packet with a BTH opcode."""
    return f"@th,64,8 {opcode} numgen inc mod 1000000 0"
