"""Packets that a switch has marked are answered with CNPs, which slow their sender down."""

import pytest

from harness import Bottleneck, Network, Wire, counters, start_daemon
from harness.host import ROCE_PORT
from interop.capture import UDP_HEADER

from .links import EACH_DIALECT, link_between, printed

OPERATIONS = pytest.mark.parametrize("operation", ["write", "read", "uc-write"])
CNP, BECN, ICRC = 0x81, 0x40, 4


def mark_arrivals(host):
    """As a congested switch does, to those that say they can take it."""
    # Debian 12's `ip6 ecn set ce` has no effect on some kernels, so that rule writes the bits.
    rules = f"""
        add table inet marking
        add chain inet marking arrivals {{ type filter hook prerouting priority 0; }}
        add rule inet marking arrivals udp dport {ROCE_PORT} ip ecn ect0 ip ecn set ce
        add rule inet marking arrivals udp dport {ROCE_PORT} ip6 ecn ect0 @nh,0,16 set 0x6030
    """
    host.configure("nft -f -", stdin=rules)


def along_the_data(operation, client, server):
    """The one that the data leaves, and the one that it reaches. It works in reverse too."""
    return (server, client) if operation == "read" else (client, server)


@OPERATIONS
@pytest.mark.parametrize("ip_version", [4, pytest.param(6, marks=pytest.mark.full)])
def test_marked_packets_earn_their_sender_well_formed_notices(connect, operation, ip_version):
    link = connect("today", ip_version=ip_version)
    sender, receiver = along_the_data(operation, link.client, link.server)
    for end in sender, receiver:
        start_daemon(end.machine)
    mark_arrivals(receiver.machine)
    sending, _ = along_the_data(operation, *link.scenario(f"flood={operation},100"))

    notices = [p.udp[UDP_HEADER:-ICRC] for p in link.packets_from(receiver) if p.opcode == CNP]
    (qpn,) = printed(sending, r"^qpn (\d+)")
    header = bytes([CNP, 0, 0xFF, 0xFF, BECN]) + qpn.to_bytes(3) + bytes(4)
    assert set(notices) == {header + bytes(16)}
    assert CNP not in {packet.opcode for packet in link.packets_from(sender)}

    sent = counters(receiver.machine)["congestion_notices_sent"]
    assert 0 < counters(sender.machine)["congestion_notices"] <= sent
    assert len(notices) <= sent


@OPERATIONS
@EACH_DIALECT
def test_a_sender_slows_down_only_when_its_packets_are_marked(lab, operation, extensions):
    # The buffer holds all that is outstanding, so no loss slows a reliable sender.
    wire = Wire(lab, Network(4, bottleneck=Bottleneck(1000, 4 << 20)))
    for host in wire.sender, wire.receiver:
        start_daemon(host)
    link = link_between(*along_the_data(operation, wire.sender, wire.receiver), extensions)

    def completed():
        client, _ = link.scenario(f"flood={operation},500")
        return printed(client, r"^completed (\d+)")[0]

    unmarked = completed()
    assert counters(wire.receiver)["congestion_notices_sent"] == 0
    mark_arrivals(wire.receiver)
    marked = completed()
    assert counters(wire.sender)["congestion_notices"] > 0
    assert marked < unmarked / 2
