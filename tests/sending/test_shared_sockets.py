"""Many flows on a few sockets: descriptors, slots that must not mix, and dead neighbours."""

from pathlib import Path

import pytest

from harness import counters, wait_until

from .traffic import Traffic

FAMILIES = ["ipv4", "ipv6"]
INDEX_BITS = 14


def descriptors(process):
    return len(list(Path(f"/proc/{process.pid}/fd").iterdir()))


def test_new_destinations_need_no_descriptor(served):
    near, far = served
    addresses = [f"192.0.2.{number}" for number in range(10, 210)]
    far.configure("ip -batch -", stdin="".join(f"address add {a}/24 dev eth0\n" for a in addresses))
    traffic = Traffic("ud", 64, 1, near.ipv4)
    receiver, (_, qpn) = traffic.receive(far, far.ipv4, count=2 * len(addresses) + 1)
    peers = [(address, qpn) for address in addresses]

    assert descriptors(traffic.send(near, peers)) == descriptors(traffic.send(near, peers[:1]))
    traffic.send(near, peers, env={"NO_DESCRIPTORS": "1"})
    receiver.wait()


@pytest.mark.parametrize("family", FAMILIES)
def test_slots_that_share_a_source_port_are_not_coalesced(served, family):
    near, far = served
    # Packets now pass through receive coalescing, and wait there for company.
    near.configure("ethtool -K eth0 tso off tx-udp-segmentation off")
    far.configure("ethtool -K eth0 gro on; echo 2000000 >/sys/class/net/eth0/gro_flush_timeout")
    traffic = Traffic("ud", 256, 20, getattr(near, family))
    receivers, peers = zip(
        *(traffic.receive(far, getattr(far, family)) for _ in range(19)), strict=True
    )
    assert len({qpn >> INDEX_BITS for _, qpn in peers}) == len(peers)

    traffic.send(near, peers)
    for receiver in receivers:
        receiver.wait()
    assert counters(far)["dropped_unknown_qp"] == 0


@pytest.mark.parametrize("family", FAMILIES)
def test_dead_neighbours_do_not_stall_a_live_one(served, family):
    near, far = served
    # The kernel keeps what waits for them for longer than the test may take.
    near.configure(f"echo 600000 >/proc/sys/net/{family}/neigh/eth0/retrans_time_ms")
    traffic = Traffic("ud", 1024, 300, getattr(near, family))
    receiver, live = traffic.receive(far, getattr(far, family))
    prefix = {"ipv4": "192.0.2.", "ipv6": "2001:db8::"}[family]
    dead = [(f"{prefix}{number}", live[1]) for number in range(100, 200)]

    traffic.send(near, [*dead, live])
    receiver.wait()
    wait_until(lambda: counters(near)["send_errors"], "their packets to be counted as dropped")
