"""Lets cases prepare side by side, and gives the machine to one at a time for its timing.

Each running case is an asyncio task. During a timing, the other cases' workers are *frozen* with
SIGSTOP, and their tasks stop at a *gate* that follows each of their waits. A case's clock leaves
out the time for which it stood by, so that no `timeout` or budget pays for another case.
"""

import asyncio
import functools
import time
from collections.abc import AsyncIterator, Coroutine, Iterator, Sequence
from contextlib import asynccontextmanager, closing, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Protocol, TypeVar

from ..system.files import access
from . import event_loop
from .cards import Cards

T = TypeVar("T")

# Seconds to add to the current task's clock: its own timings, less its waits for fork servers.
_clock_correction: ContextVar[float] = ContextVar("clock_correction", default=0.0)


class Freezable(Protocol):
    card: str  # empty on the CPU

    def freeze(self) -> None: ...

    def thaw(self) -> None: ...


class Machine:
    def __init__(self, loop: asyncio.AbstractEventLoop, pauses: Path) -> None:
        self.workers: set[Freezable] = set()  # every live worker of every case
        self.pauses = pauses  # tells workers `_timed_seconds`, for their own clocks
        self._loop = loop
        self._timed_seconds = 0.0  # that all timings so far have taken
        self._timed_task: asyncio.Task[Any] | None = None
        self._timing_ended = asyncio.Event()
        self._server_waits = 0
        self._server_waits_ended = asyncio.Event()

    @classmethod
    @contextmanager
    def open(cls, scratch: Path) -> Iterator["Machine"]:
        with closing(asyncio.new_event_loop()) as loop:
            machine = cls(loop, scratch / "pauses")
            machine._write_pauses()
            yield machine

    @functools.cached_property
    def cards(self) -> Cards:
        return Cards.find()

    def run(self, coroutine: Coroutine[Any, Any, T], deadline: float | None = None) -> T:
        """Runs a coroutine for a synchronous caller, as `event_loop.run_blocking` describes."""
        return event_loop.run_blocking(self._loop, coroutine, deadline)

    def clock(self) -> float:
        """Reads the current case's clock, in seconds. Only differences have meaning."""
        return time.monotonic() - self._timed_seconds + _clock_correction.get()

    async def pass_gate(self) -> None:
        """Waits while another case is being timed. A case must call this after any other wait."""
        while self._timed_task not in (None, asyncio.current_task()):
            await self._timing_ended.wait()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        await self.pass_gate()

    async def wait_readable(self, descriptors: Sequence[int], seconds: float) -> set[int]:
        """Waits until a descriptor can be read or the time is up, and returns those that can."""
        readable = await event_loop.wait_readable(descriptors, seconds)
        await self.pass_gate()
        return readable

    @contextmanager
    def waiting_for_server(self) -> Iterator[None]:
        """Keeps timings from starting, and stops the case's clock, while a fork server works.

        A server can't be frozen, and its imports are not the case's own work. As no timing can be
        under way, waits inside this block need no gate.
        """
        start = time.monotonic()
        self._server_waits += 1
        self._server_waits_ended.clear()
        try:
            yield
        finally:
            self._server_waits -= 1
            if not self._server_waits:
                self._server_waits_ended.set()
            _correct_clock(start - time.monotonic())

    @asynccontextmanager
    async def alone(self, own: Sequence[Freezable]) -> AsyncIterator[None]:
        """Closes the gate to other cases, and freezes their workers unless on another card."""
        await self._wait_for_idle_servers()
        start = time.monotonic()
        own_cards = {worker.card for worker in own}
        others = [worker for worker in self.workers - set(own) if worker.card in own_cards]
        for worker in others:
            worker.freeze()
        self._timed_task = asyncio.current_task()
        self._timing_ended.clear()
        try:
            yield
        finally:
            self._timed_task = None
            self._timing_ended.set()
            seconds = time.monotonic() - start
            self._timed_seconds += seconds  # which every case's clock loses,
            _correct_clock(seconds)  # apart from this one's
            self._write_pauses()
            for worker in others:
                worker.thaw()

    def disturbance(self, card: str) -> str:
        """Says what disturbed a card just now. It is empty if nothing did, and on the CPU."""
        if not card:
            return ""
        own_workers = [worker for worker in self.workers if worker.card == card]
        return self.cards.disturbance(card, len(own_workers))

    async def _wait_for_idle_servers(self) -> None:
        before = self.clock()
        while self._server_waits:
            await self._server_waits_ended.wait()
            await self.pass_gate()
        _correct_clock(before - self.clock())

    def _write_pauses(self) -> None:
        draft = self.pauses.with_suffix(".new")  # so that no worker reads half a number
        with access(self.pauses, "write"):
            draft.write_text(repr(self._timed_seconds))
            draft.replace(self.pauses)


def _correct_clock(seconds: float) -> None:
    _clock_correction.set(_clock_correction.get() + seconds)
