"""Sends records and file descriptors over a Unix socket, as JSON with its length in front.

The two ends may run different Pythons, between which `multiprocessing`'s own framing differs.
"""

import socket
from collections.abc import Sequence
from typing import TypeVar

from ..records import codec

T = TypeVar("T")

_HEADER_BYTES = 4  # a choice: it allows records of up to 4 GiB
_MAX_DESCRIPTORS = 8  # a choice: the request for a worker has the most, which is three


def encode(record: object) -> bytes:
    """Returns the bytes that `receive` reads as this record."""
    body = codec.dumps(record).encode()
    return len(body).to_bytes(_HEADER_BYTES, "big") + body


def send_some(line: socket.socket, data: bytes, descriptors: Sequence[int]) -> int:
    """Sends the descriptors and as much of the data as fits, and returns the bytes sent."""
    if descriptors:
        return socket.send_fds(line, [data], descriptors)
    return line.send(data)


def send(line: socket.socket, record: object, descriptors: Sequence[int] = ()) -> None:
    """Sends a whole record on a blocking socket."""
    data = encode(record)
    sent = send_some(line, data, descriptors)
    if sent < len(data):
        line.sendall(data[sent:])


def receive(line: socket.socket, kind: type[T]) -> tuple[T, list[int]]:
    """Returns the next record with its descriptors. Raises EOFError once the other end closes."""
    header, descriptors, _, _ = socket.recv_fds(line, _HEADER_BYTES, _MAX_DESCRIPTORS)
    header += _read_exactly(line, _HEADER_BYTES - len(header))
    body = _read_exactly(line, int.from_bytes(header, "big"))
    return codec.loads(kind, body), descriptors


def _read_exactly(line: socket.socket, size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        piece = line.recv(size - len(data))
        if not piece:
            raise EOFError
        data += piece
    return bytes(data)
