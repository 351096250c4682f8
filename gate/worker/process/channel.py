"""A worker's end of its connection to the controller, the command's own process."""

import socket
from collections.abc import Iterator

from ...protocol import Action, Message, Order, connection
from ...records import codec


class Channel:
    def __init__(self, controller: socket.socket) -> None:
        self._controller = controller

    def send(self, message: Message) -> None:
        """Sends a message as one line of JSON."""
        self._controller.sendall(codec.dumps(message).encode() + b"\n")

    def orders(self) -> Iterator[tuple[Order, list[int]]]:
        """Yields each order with the file descriptors that came along, until told to end."""
        while True:
            order, descriptors = connection.receive(self._controller, Order)
            if order.action is Action.END:
                return
            yield order, descriptors

    def close(self) -> None:
        self._controller.close()
