"""Runs a coroutine for a synchronous caller, and lets coroutines wait for file descriptors.

A `KeyboardInterrupt` that a signal raises at an arbitrary line could break the loop or skip a
cleanup. So while the loop runs, it cancels the coroutine instead, and is raised once that has
unwound and ended its processes.
"""

import asyncio
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")

# The signals whose handlers may raise `KeyboardInterrupt`, as those in `cli/ending.py` do.
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run_blocking(
    loop: asyncio.AbstractEventLoop,
    coroutine: Coroutine[Any, Any, T],
    deadline: float | None = None,
) -> T:
    """Runs a coroutine on an idle loop, and returns its result.

    At the deadline, a value of `time.monotonic`, it cancels it and raises `CancelledError`.
    """
    task = loop.create_task(coroutine)
    if deadline is not None:
        loop.call_at(deadline, task.cancel)
    try:
        with _interruptions_cancel(task):
            _run_until_done(task)
    finally:
        if not task.done():  # an exception broke out of the loop, and the task must still clean up
            task.cancel()
            _run_until_done(task)
    return task.result()


async def wait_readable(descriptors: Sequence[int], seconds: float) -> set[int]:
    """Waits until a descriptor can be read or the time is up, and returns those that can."""
    loop = asyncio.get_running_loop()
    is_over = asyncio.Event()
    readable: set[int] = set()

    def note_readable(descriptor: int) -> None:
        readable.add(descriptor)
        is_over.set()

    timer = loop.call_later(seconds, is_over.set)
    try:
        for descriptor in descriptors:
            loop.add_reader(descriptor, note_readable, descriptor)
        await is_over.wait()
    finally:
        timer.cancel()
        for descriptor in descriptors:
            loop.remove_reader(descriptor)
    return readable


async def wait_writable(descriptor: int, seconds: float) -> None:
    """Waits until the descriptor can be written to, or the time is up."""
    loop = asyncio.get_running_loop()
    is_over = asyncio.Event()
    timer = loop.call_later(seconds, is_over.set)
    try:
        loop.add_writer(descriptor, is_over.set)
        await is_over.wait()
    finally:
        timer.cancel()
        loop.remove_writer(descriptor)


def _run_until_done(task: asyncio.Task[Any]) -> None:
    loop = task.get_loop()

    def run() -> None:
        with suppress(asyncio.CancelledError):
            loop.run_until_complete(task)

    if not _is_inside_a_loop():
        run()
        return
    # A thread can run only one loop at a time, and the caller's has its own, as in Jupyter.
    with ThreadPoolExecutor(max_workers=1) as thread:
        try:
            thread.submit(run).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)  # in case the wait was cut short


def _is_inside_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


@contextmanager
def _interruptions_cancel(task: asyncio.Task[Any]) -> Iterator[None]:
    """Turns a signal's `KeyboardInterrupt` into a cancellation, and raises it after the block."""
    originals: dict[int, Callable[[int, FrameType | None], object]] = {}
    was_interrupted = False

    def handle(number: int, frame: FrameType | None) -> None:
        nonlocal was_interrupted
        try:
            originals[number](number, frame)
        except KeyboardInterrupt:
            if was_interrupted:
                raise  # a second Ctrl-C doesn't wait
            was_interrupted = True
            task.get_loop().call_soon_threadsafe(task.cancel)

    try:
        if threading.current_thread() is threading.main_thread():  # no other thread gets signals
            for ending in _ENDING_SIGNALS:
                handler = signal.getsignal(ending)
                if callable(handler):
                    originals[ending] = handler
                    signal.signal(ending, handle)
        yield
    finally:
        for number, original in originals.items():
            if signal.getsignal(number) is handle:  # or else the original has chosen a successor
                signal.signal(number, original)
    if was_interrupted:
        raise KeyboardInterrupt
