"""Records and file descriptors over a Unix socket.

The two ends may run different Pythons, between which `multiprocessing`'s own framing differs.
"""

import socket
from collections.abc import Callable, Sequence
from typing import TypeVar

from ..records import codec

T = TypeVar("T")

_HEADER_BYTES = 4
_MAX_DESCRIPTORS = 8


def send(
    line: socket.socket,
    record: object,
    descriptors: Sequence[int] = (),
    on_timeout: Callable[[], None] | None = None,
) -> None:
    """`on_timeout` is called each time that the socket's timeout passes, and raises to give up."""
    body = codec.dumps(record).encode()
    data = len(body).to_bytes(_HEADER_BYTES, "big") + body
    while data:
        try:
            sent = socket.send_fds(line, [data], descriptors) if descriptors else line.send(data)
            data, descriptors = data[sent:], ()
        except TimeoutError:
            if not on_timeout:
                raise
            on_timeout()


def receive(line: socket.socket, kind: type[T]) -> tuple[T, list[int]]:
    """Raises EOFError once the other end has closed."""
    header, descriptors, _, _ = socket.recv_fds(line, _HEADER_BYTES, _MAX_DESCRIPTORS)
    size = int.from_bytes(header + _read(line, _HEADER_BYTES - len(header)), "big")
    return codec.loads(kind, _read(line, size)), descriptors


def _read(line: socket.socket, size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        if not (piece := line.recv(size - len(data))):
            raise EOFError
        data += piece
    return bytes(data)
