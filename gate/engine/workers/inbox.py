"""Reads a worker's messages, each a line of JSON, and keeps the latest news of each kind."""

import socket
from collections import deque
from collections.abc import Callable

from ... import limits
from ...protocol import Message, Reply, Stage, Usage
from ...records import Description, Environment, Measurement, ResultsChange, codec

_READ_BYTES = 2**16  # a choice: any size works, and a larger one takes fewer reads


class Inbox:
    def __init__(self, channel: socket.socket, stage: Stage, on_damage: Callable[[], None]) -> None:
        """`on_damage` is called for a line that is too long, or is no message."""
        self.is_open = True  # until the worker's end of the channel closes
        self.replies: deque[Reply] = deque()  # those that nobody has taken yet
        self.stage = stage
        self.environment: Environment | None = None
        self.measurement: Measurement | None = None
        self.peak_resident = 0
        self.usage: Usage | None = None
        self.description: Description | None = None
        self.change: ResultsChange | None = None
        self._channel = channel
        self._on_damage = on_damage
        self._unfinished_line = bytearray()

    def read(self) -> None:
        """Takes in all that has arrived, without waiting for more."""
        try:
            while data := self._channel.recv(_READ_BYTES, socket.MSG_DONTWAIT):
                self._take_bytes(data)
        except BlockingIOError:
            return
        except ConnectionResetError:
            pass  # the worker ended with an order unread
        self.is_open = False

    def _take_bytes(self, data: bytes) -> None:
        self._unfinished_line += data
        try:
            if len(self._unfinished_line) > limits.MESSAGE_BYTES:
                raise ValueError("the line is too long")
            if b"\n" in data:
                *lines, self._unfinished_line = self._unfinished_line.split(b"\n")
                for line in lines:
                    self._take_message(codec.loads(Message, bytes(line)))
        except (ValueError, RecursionError):
            self._unfinished_line.clear()
            self._on_damage()

    def _take_message(self, message: Message) -> None:
        if message.reply:
            self.replies.append(message.reply)
            return
        self.stage = message.stage or self.stage
        self.environment = message.environment or self.environment
        self.measurement = message.measurement or self.measurement
        self.peak_resident = message.peak_resident or self.peak_resident
        self.usage = message.usage or self.usage
        self.description = message.description or self.description
        self.change = message.change or self.change
