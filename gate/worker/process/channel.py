"""A worker's end of its connection to the controller."""

import socket
from collections.abc import Iterator

from ...protocol import Action, Message, Order, connection
from ...records import codec


class Channel:
    def __init__(self, line: socket.socket) -> None:
        self._connection = line

    def send(self, message: Message) -> None:
        self._connection.sendall(codec.dumps(message).encode() + b"\n")

    def orders(self) -> Iterator[tuple[Order, list[int]]]:
        """Each with the descriptors that came along."""
        while (received := connection.receive(self._connection, Order))[0].action is not Action.END:
            yield received

    def close(self) -> None:
        self._connection.close()
