"""Two hosts with a network between them: delay, random loss and a bottleneck."""

import json
from dataclasses import dataclass

from .files import ROOT, compile_c
from .host import ROOT_USER
from .lab import Lab, addresses

LONG_WIRE = ROOT / "bench/programs/long-wire.c"
MTU = 1500
# So that a burst is not lost while the wire's process waits for a CPU.
TAP_FRAMES = 32000
# Enough to keep the link busy when the queue's timer is late.
BUCKET_BYTES = 8192


@dataclass(frozen=True)
class Bottleneck:
    """A switch's port towards the receiver, with a buffer that drops at its tail."""

    megabits: int
    buffer_bytes: int


@dataclass(frozen=True)
class Network:
    round_trip_ms: float
    loss_percent: float = 0
    """In each direction."""
    bottleneck: Bottleneck | None = None


class Wire:
    """sender -- delay and loss -- bottleneck, if any -- receiver, on `eth0` at both ends.

    Wherever packets can be lost, batches are split as they leave their host. The delay comes first
    because it also frees a packet from its socket, which would otherwise feel the switch's queue.
    """

    def __init__(self, lab: Lab, network: Network) -> None:
        self.receiver, self.sender, self._middle = lab.host(), lab.host(), lab.host()
        whole = not (network.loss_percent or network.bottleneck)
        self.process = self._middle.start(
            *(compile_c(LONG_WIRE), "near", "far", round(network.round_trip_ms * 500)),
            *(["batches"] if whole else ["packets", str(network.loss_percent)]),
            user=ROOT_USER,
        )
        self.process.wait_for_output("^ready")
        self._middle.configure(f"""
            ip link set near txqueuelen {TAP_FRAMES}; ip link set far txqueuelen {TAP_FRAMES}
            ip link set near netns {self.sender.pid} name eth0
        """)
        if network.bottleneck:
            self._add_switch(network.bottleneck)
        else:
            self._middle.configure(f"ip link set far netns {self.receiver.pid} name eth0")

        hosts = self.receiver, self.sender
        identities = [addresses(lab.next_number()) for _ in hosts]
        for host, own, peer in zip(hosts, identities, reversed(identities), strict=True):
            host.bring_up("eth0", *own, MTU)
            # A lost ARP request would stop everything for a second.
            *ips, mac = peer
            host.configure(
                "\n".join(f"ip neighbour replace {ip} lladdr {mac} dev eth0" for ip in ips)
            )
        for host in hosts:
            host.wait_for_link()

    def _add_switch(self, bottleneck: Bottleneck) -> None:
        shape = (
            f"rate {bottleneck.megabits}mbit burst {BUCKET_BYTES} limit {bottleneck.buffer_bytes}"
        )
        self._middle.configure(f"""
            ip link add br0 up type bridge mcast_snooping 0
            ip link add narrow type veth peer eth0 netns {self.receiver.pid}
            ip link set far master br0 up; ip link set narrow master br0 up
            tc qdisc add dev narrow root tbf {shape}
        """)

    def overflows(self) -> int:
        """How many packets the bottleneck has dropped."""
        (queue,) = json.loads(self._middle.configure("tc -json -statistics qdisc show dev narrow"))
        return int(queue["drops"])
