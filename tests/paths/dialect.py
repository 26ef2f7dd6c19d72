"""Finds, in the captured packets of one connection, whatever is not standard RoCEv2."""

from collections.abc import Sequence

from interop.capture import BTH, UDP_HEADER, Opcode, Packet

from .links import PATH_MTU

OFFER, MARKS, FILLED, RESERVED_BITS = 0x01, 0x0E, 0x30, 0x7F
READ_RESPONSE_ONLY = 0x10
RESPONSES = range(Opcode.READ_RESPONSE_FIRST, Opcode.ATOMIC_ACKNOWLEDGE + 1)
RC_OPCODES = range(Opcode.FETCH_ADD + 1)
AETH, ICRC = 4, 4


def reserved_bits(packet: Packet) -> int:
    """Those beside the BTH's AckReq."""
    return packet.udp[UDP_HEADER + 8] & RESERVED_BITS


def is_response(packet: Packet) -> bool:
    return packet.opcode in RESPONSES


def _read_length(request: Packet) -> int:
    return int.from_bytes(request.udp[UDP_HEADER + BTH + 12 :][:4])


def extensions_in(packets: Sequence[Packet], source: str) -> list[set[str]]:
    """For each packet, the extensions that it uses if it is from `source`."""
    short_reads = {
        p.psn for p in packets if p.opcode == Opcode.READ_REQUEST and _read_length(p) <= PATH_MTU
    }

    def used(packet: Packet) -> set[str]:
        bits, is_long = reserved_bits(packet), len(packet.udp) > UDP_HEADER + BTH + AETH + ICRC
        signs = {
            "acceptance" if is_response(packet) else "offer": bits & OFFER,
            "marks": bits & MARKS,
            "filler": bits & FILLED,
            "report": packet.opcode == Opcode.ACKNOWLEDGE and is_long and not bits & FILLED,
            "even responses": packet.opcode == READ_RESPONSE_ONLY and packet.psn not in short_reads,
            "unknown": bits & ~(OFFER | MARKS | FILLED)
            or packet.udp[UDP_HEADER + 4]
            or packet.opcode not in RC_OPCODES,
        }
        return {name for name, seen in signs.items() if seen}

    return [used(packet) if packet.source == source else set() for packet in packets]
