"""Makes links across the lab's switch, where packets can be captured and dropped."""

from collections.abc import Callable

import pytest

from harness import Lab
from harness.released import released_binary
from interop.capture import Capture
from interop.ends import End, OurEnd
from interop.link import Cell, Link

from .links import PATH_MTU, StandardEnd, split_batches


@pytest.fixture
def connect(request: pytest.FixtureRequest, lab: Lab) -> Callable[..., Link]:
    """Each end is "today", "standard" (today's, without extensions), "released" or "kernel"."""

    def end(kind: str, name: str) -> End:
        if kind == "kernel":
            guest = request.getfixturevalue("kernel")
            guest.set_mtu(1500)
            return End(guest)
        host = lab.bridged_host(name)
        if kind == "released":
            return OurEnd(host, rxe=released_binary("rxe"))
        return {"today": OurEnd, "standard": StandardEnd}[kind](host)

    def make(peer: str, role: str = "client", ours: str = "today", ip_version: int = 4) -> Link:
        # The peer comes first, because the kernel brings its own switch.
        peer_end, our_end = end(peer, "peer"), end(ours, "ours")
        split_batches(peer_end)
        split_batches(our_end)
        port, pcap = peer_end.machine.port, lab.directory / "wire.pcap"
        capture = Capture(lab.borrow(lab.switch), port, pcap)
        return Link(Cell(ip_version, PATH_MTU, role), our_end, peer_end, capture)

    return make
