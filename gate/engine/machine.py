"""Lets cases prepare side by side, and gives the machine to one at a time for its timing.

Each case has a thread in the controller. Only the one that holds the lock runs, and it passes the
lock on only while it waits, so nothing else in the controller needs a lock.
"""

import select
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from ..system.files import access
from . import cards

_NAP_SECONDS = 0.01


class Cancelled(BaseException):
    """The run is ending."""


class Freezable(Protocol):
    card: str  # empty on the CPU

    def freeze(self) -> None: ...

    def thaw(self) -> None: ...


class _Account(threading.local):
    credit = 0.0  # what this thread's clock gets back of the pauses, less its waits for servers


class MachineLock:
    def __init__(self, scratch: Path) -> None:
        self.workers: set[Freezable] = set()
        self.is_closing = False
        self.pauses = scratch / "pauses"
        self._lock = threading.Lock()
        self._paused = 0.0
        self._account = _Account()
        self._is_taken = False
        self._starting = 0
        self._tell_pauses()

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self._lock:
            yield

    def clock(self) -> float:
        """Seconds, without those that the calling thread's case had to stand by for."""
        return time.monotonic() - self._paused + self._account.credit

    def wait(self, descriptors: Sequence[int], seconds: float) -> list[int]:
        """Those that can be read. Other cases go on meanwhile, unless this one is being timed."""
        poll = select.poll()
        for descriptor in descriptors:
            poll.register(descriptor, select.POLLIN)
        if self._is_taken:
            events = poll.poll(seconds * 1e3)
        else:
            self._lock.release()
            try:
                events = poll.poll(seconds * 1e3)
            finally:
                self._lock.acquire()
        self.check()
        return [descriptor for descriptor, _ in events]

    def check(self) -> None:
        if self.is_closing:
            raise Cancelled

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Around the wait for a server, whose work can't be frozen, and is not the case's own."""
        start = time.monotonic()
        self._starting += 1
        try:
            yield
        finally:
            self._starting -= 1
            self._account.credit -= time.monotonic() - start

    @contextmanager
    def alone(self, own: Sequence[Freezable]) -> Iterator[None]:
        """Freezes every other worker but those on other cards, and keeps the lock."""
        before = self.clock()
        while self._starting:
            self.wait([], _NAP_SECONDS)
        self._account.credit -= self.clock() - before
        used, start = {worker.card for worker in own}, time.monotonic()
        others = {worker for worker in self.workers - set(own) if worker.card in used}
        for worker in others:
            worker.freeze()
        self._is_taken = True
        try:
            yield
        finally:
            self._is_taken = False
            seconds = time.monotonic() - start
            self._paused += seconds
            self._account.credit += seconds
            self._tell_pauses()
            for worker in others:
                worker.thaw()

    def disturbance(self, card: str) -> str:
        """Empty if the card was all ours, and at its full speed."""
        own = sum(worker.card == card for worker in self.workers)
        return cards.disturbance(card, own) if card else ""

    def _tell_pauses(self) -> None:
        with access(self.pauses, "write"):
            (draft := self.pauses.with_suffix(".new")).write_text(repr(self._paused))
            draft.replace(self.pauses)
