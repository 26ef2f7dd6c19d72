"""Records the RoCE packets on a port of the switch, and reads them back."""

import ipaddress
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from uuid import uuid4

from harness import ROOT_USER, Host
from harness.host import ROCE_PORT

DISCARD_PORT = 9
PCAP_HEADER, RECORD_HEADER, ETHERNET_HEADER, UDP_HEADER, BTH = 24, 16, 14, 8, 12


class Opcode(IntEnum):
    SEND_MIDDLE = 0x01
    WRITE_ONLY = 0x0A
    READ_REQUEST = 0x0C
    READ_RESPONSE_FIRST = 0x0D
    READ_RESPONSE_MIDDLE = 0x0E
    ACKNOWLEDGE = 0x11
    ATOMIC_ACKNOWLEDGE = 0x12
    FETCH_ADD = 0x14
    ATOMIC_WRITE = 0x1D
    UC_SEND_LAST = 0x22


@dataclass(frozen=True)
class Packet:
    """An IP packet with no options or extension headers."""

    data: bytes

    @property
    def is_ipv4(self) -> bool:
        return self.data[0] >> 4 == 4

    @property
    def udp(self) -> bytes:
        return self.data[20 if self.is_ipv4 else 40 :]

    @property
    def source(self) -> str:
        return str(ipaddress.ip_address(self.data[12:16] if self.is_ipv4 else self.data[8:24]))

    @property
    def opcode(self) -> int:
        return self.udp[UDP_HEADER]

    @property
    def psn(self) -> int:
        return int.from_bytes(self.udp[UDP_HEADER + 9 : UDP_HEADER + BTH])

    @property
    def syndrome(self) -> int | None:
        """What an Acknowledge packet says: ACK below 0x20, RNR NAK below 0x40, else NAK."""
        return self.udp[UDP_HEADER + BTH] if self.opcode == Opcode.ACKNOWLEDGE else None


def _packets(pcap: bytes) -> Iterator[Packet]:
    at = PCAP_HEADER
    while at + RECORD_HEADER <= len(pcap):
        (size,) = struct.unpack_from("=I", pcap, at + 8)
        start, at = at + RECORD_HEADER, at + RECORD_HEADER + size
        if at <= len(pcap):
            packet = Packet(pcap[start + ETHERNET_HEADER : at])
            if int.from_bytes(packet.udp[2:4]) == ROCE_PORT:
                yield packet


class Capture:
    """A port without offloads sees packets after segmentation, as a wire would."""

    def __init__(self, switch: Host, port: str, path: Path) -> None:
        self.switch = switch
        self.path = path
        self._tcpdump = switch.start(
            *("tcpdump", "-i", port, "-w", path, "-Z", "root", "-s", 4400, "-B", 8192),
            *("--immediate-mode", "--packet-buffered"),
            f"udp dst port {ROCE_PORT} or udp dst port {DISCARD_PORT}",
            user=ROOT_USER,
        )
        self._tcpdump.wait_for_output("listening on")

    def flush(self) -> None:
        """Wait until the file has caught up, by sending a marker through the port."""
        marker = uuid4().hex
        self.switch.query("bash", "-c", f"echo {marker} >/dev/udp/ff02::1%br0/{DISCARD_PORT}")
        self._tcpdump.wait_for(lambda: marker.encode() in self.path.read_bytes(), "the marker")

    def packets(self) -> list[Packet]:
        self.flush()
        return list(_packets(self.path.read_bytes()))
