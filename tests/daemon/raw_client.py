"""Speaks the control protocol by hand, so that tests can do what the real client never would."""

import socket
import struct

SERVICE = "\0rxe/daemon"
DEVICES, OPEN_SHARD, CLOSE_SHARD, STATUS = 0, 4, 5, 8
REPLY, SUCCESS = 0, 0


def varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def frame(*request: int) -> bytes:
    """A call that wants a reply."""
    body = b"".join(map(varint, (1, 0, *request)))
    return struct.pack("<I", len(body)) + body


class Refused(Exception):
    """The daemon said no. The argument is its encoded reason."""


class Client:
    """A connection that the daemon has admitted."""

    def __init__(self) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(SERVICE)
        greeting = self.socket.recv(8, socket.MSG_WAITALL)
        admission, _ = self.receive()
        if admission[0] != SUCCESS:
            raise Refused(admission)
        self.socket.sendall(greeting)

    def receive(self) -> tuple[bytes, list[int]]:
        header, descriptors, _, _ = socket.recv_fds(self.socket, 4, 2)
        (length,) = struct.unpack("<I", header)
        return self.socket.recv(length, socket.MSG_WAITALL), descriptors

    def call(self, *request: int) -> tuple[bytes, list[int]]:
        """The fields of the reply, and the descriptors that came with it."""
        self.socket.sendall(frame(*request))
        message, descriptors = self.receive()
        while message[0] != REPLY:
            message, descriptors = self.receive()
        if message[2] != SUCCESS:
            raise Refused(message[3:])
        return message[4:], descriptors

    def open_shard(self) -> tuple[int, socket.socket, int]:
        """A slot of the first device, its socket and its statistics page."""
        fields, (receiver, page) = self.call(OPEN_SHARD, 0)
        slot = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(fields))
        return slot, socket.socket(fileno=receiver), page


def packet_for(slot: int) -> bytes:
    """Enough of a packet to be steered to a slot."""
    return struct.pack(">II", 0, slot << 14 | 1) + bytes(8)
