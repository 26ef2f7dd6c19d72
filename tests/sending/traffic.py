"""Runs traffic.c between two hosts, each of which has a daemon."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import Host, Process, compile_c, rxe_run

SOURCE = Path(__file__).with_suffix(".c")
Peer = tuple[str, int]


@dataclass
class Traffic:
    """`count` messages of `length` bytes for each peer, from the address `source`."""

    kind: str
    length: int
    count: int
    source: str

    def receive(self, host: Host, address: str, count: int = 0) -> tuple[Process, Peer]:
        """Start a receiver, which ends once all its messages have come."""
        shape = (self.kind, self.length, count or self.count, address, self.source)
        receiver = host.start(*rxe_run(compile_c(SOURCE), "receive", *shape))
        receiver.wait_for_output(r"^qpn \d+\n")
        return receiver, (address, int(receiver.stdout.split()[1]))

    def send(
        self, host: Host, peers: Sequence[Peer], env: Mapping[str, str] | None = None
    ) -> Process:
        """Start a sender, and wait until all its sends have completed. It stays after that."""
        shape = (self.kind, self.length, self.count, self.source)
        command = rxe_run(compile_c(SOURCE), "send", *shape, *(x for peer in peers for x in peer))
        sender = host.start(*command, env={"LINGER": "1", **(env or {})})
        sender.wait_for_output("^sent")
        return sender
