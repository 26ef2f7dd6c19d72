"""Outside judges of what we send, on packets captured after segmentation."""

import zlib

from harness.process import check_output

from .capture import BTH, UDP_HEADER, Opcode

ICRC = 4
# These guess that an application's bytes are their protocol, and then find them malformed.
PAYLOAD_GUESSERS = "smc smb_direct rpcordma nvme-rdma lnet iser infiniband.eoib fcoib"


def scapy_icrc(packet):
    from scapy.contrib.roce import BTH  # Slow to import, so only on demand.
    from scapy.layers.inet import IP

    return IP(packet.data)[BTH].compute_icrc(b"")


def ipv6_icrc(packet):
    """Scapy has no IPv6 ICRC. This is zlib's CRC-32, with the fields that may change set to 1s."""
    masked = bytearray(packet.data[:-ICRC])
    masked[0] |= 0x0F
    for offset in 1, 2, 3, 7, 40 + 6, 40 + 7, 40 + UDP_HEADER + 4:
        masked[offset] = 0xFF
    return zlib.crc32(b"\xff" * 8 + masked).to_bytes(ICRC, "little")


def test_our_packets_decode_and_their_icrc_is_right(link):
    """`tshark` finds nothing malformed; an independent ICRC agrees"""
    link.packets_from(link.ours)  # Skips early where there is no capture.
    for scenario in "pipeline=1", "uc", "ud", "receiver-not-ready", "disconnect=client":
        link.scenario(scenario)
    packets = link.packets_from(link.ours)

    independent = scapy_icrc if link.cell.ip_version == 4 else ipv6_icrc
    assert [p for p in packets if independent(p) != p.data[-ICRC:]] == []
    middles = (Opcode.SEND_MIDDLE, Opcode.READ_RESPONSE_MIDDLE)
    sizes = {len(p.udp) - UDP_HEADER - BTH - ICRC for p in packets if p.opcode in middles}
    assert sizes == {link.cell.path_mtu}

    source = f"{'ip' if link.cell.ip_version == 4 else 'ipv6'}.src == {link.address(link.ours)}"
    verdicts = check_output(
        *("tshark", "-n", "-r", link.capture.path, "-Y", f"{source} && udp.dstport == 4791"),
        *(f"--disable-protocol={name}" for name in PAYLOAD_GUESSERS.split()),
        "--disable-heuristic=eth_over_ib",
        *("-T", "fields", "-e", "infiniband.bth.opcode", "-e", "_ws.malformed"),
    )
    assert [line.split() for line in verdicts.splitlines()] == [[str(p.opcode)] for p in packets]
