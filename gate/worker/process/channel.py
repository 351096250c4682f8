"""A worker's end of its connection to the controller."""

import socket
from collections.abc import Iterator

from ...protocol import Message
from ...records import codec


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def send(self, message: Message) -> None:
        self._connection.sendall(codec.dumps(message).encode() + b"\n")

    def wait_for_turn(self) -> None:
        """Until the controller has cleared the machine."""
        self.send(Message(block=()))
        self._connection.recv(16)

    def orders(self) -> Iterator[int]:
        """The number of iterations in each block that the controller asks for."""
        with self._connection.makefile() as lines:
            yield from iter(lambda: int(lines.readline() or 0), 0)
