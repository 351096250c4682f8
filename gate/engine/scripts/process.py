"""Runs a script once, with no shell, and leaves none of its processes behind.

The script's parent is a *supervisor*, `system/processes.py`, which kills it and all that it started
as soon as the supervisor's standard input closes.
"""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from ... import limits
from ...system import processes
from ...system.masking import mask
from ..event_loop import run_blocking, wait_readable
from .output import MetricReader, Value

_TAIL_BYTES = 2**16  # of each stream are kept. A choice: it is one full pipe on Linux
_WATCH_SECONDS = 1.0  # a choice: looking more often would disturb a script that times itself
_MAX_LAST_WORDS = 500  # characters. A choice: a failure's cause must fit into a report
# A shell reports death by a signal as 128 plus its number, and so does the supervisor.
_SIGNAL_BY_EXIT_CODE = {128 + number: number.name for number in signal.Signals}

Sink = Callable[[bytes], object]


@dataclass(frozen=True)
class ScriptRun:
    metrics: dict[str, Value]
    failure: str | None
    timed_out: bool
    stdout: str  # only its end
    stderr: str  # only its end
    seconds: float
    exit_code: int  # as a shell would give it


class _Stream:
    """Hands a script's stdout or stderr on to sinks, and keeps the end of it."""

    def __init__(self, *sinks: Sink) -> None:
        self._sinks = sinks
        self._tail = b""

    def take(self, data: bytes) -> None:
        for sink in self._sinks:
            sink(data)
        self._tail = (self._tail + data)[-_TAIL_BYTES:]

    def masked_tail(self) -> str:
        return mask(self._tail.decode(errors="replace"))


def command_for(python: str, script: str, arguments: Mapping[str, object]) -> list[str]:
    """Returns the command that runs a file or a module."""
    words = [python, script] if script.endswith(".py") else [python, "-m", script]
    return [*words, *options_for(arguments)]


def options_for(arguments: Mapping[str, object]) -> list[str]:
    """Returns arguments as `--name value`. One of None is a flag."""
    words = []
    for name, value in arguments.items():
        words.append(f"--{name}")
        if isinstance(value, list | dict):
            words.append(json.dumps(value))
        elif value is not None:
            words.append(str(value))
    return words


def run_script(
    command: list[str],
    timeout: float,
    variables: Mapping[str, str],
    sinks: tuple[Sink, Sink],
    folder: Path | None = None,
) -> ScriptRun:
    """Runs a command to its end or its timeout. The sinks get all of its stdout and stderr."""
    with closing(asyncio.new_event_loop()) as loop:
        return run_blocking(loop, run_script_async(command, timeout, variables, sinks, folder))


async def run_script_async(
    command: list[str],
    timeout: float,
    variables: Mapping[str, str],
    sinks: tuple[Sink, Sink],
    folder: Path | None = None,
    watch: Callable[[int], float] | None = None,
) -> ScriptRun:
    """Does as `run_script`. `watch` gets the supervisor's pid now and then, and may raise.

    It returns when the command last made progress, by `time.monotonic`. `timeout` counts from then.
    """
    stdout_sink, stderr_sink = sinks
    reader = MetricReader()
    stdout = _Stream(stdout_sink, reader.feed)
    stderr = _Stream(stderr_sink)
    start = time.monotonic()
    with subprocess.Popen(
        [sys.executable, "-I", "-S", processes.__file__, *command],
        cwd=folder,
        env={**variables, "PYTHONUNBUFFERED": "1"},  # or a kill would lose its last lines
        stdin=subprocess.PIPE,  # which leaving this block closes, however that comes about
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as supervisor:
        assert supervisor.stdout and supervisor.stderr
        open_streams = {supervisor.stdout.fileno(): stdout, supervisor.stderr.fileno(): stderr}
        last_watch = last_progress = start
        while open_streams:
            seconds_left = last_progress + timeout - time.monotonic()
            if seconds_left <= 0:
                break
            await _read_some(open_streams, min(seconds_left, _WATCH_SECONDS))
            if watch and time.monotonic() - last_watch >= _WATCH_SECONDS:
                last_progress = watch(supervisor.pid)
                last_watch = time.monotonic()

    timed_out = bool(open_streams)
    stderr_tail = stderr.masked_tail()
    failure: str | None
    if timed_out:
        failure = f"it ran past its time limit of {timeout:g} s"
    else:
        failure = _failure(supervisor.returncode, stderr_tail, reader)
    return ScriptRun(
        metrics=reader.metrics,
        failure=failure,
        timed_out=timed_out,
        stdout=stdout.masked_tail(),
        stderr=stderr_tail,
        seconds=time.monotonic() - start,
        exit_code=supervisor.returncode,
    )


async def _read_some(open_streams: dict[int, _Stream], seconds: float) -> None:
    """Passes on the output that arrives next, and removes the streams that have ended."""
    for descriptor in sorted(await wait_readable(list(open_streams), seconds)):
        data = os.read(descriptor, _TAIL_BYTES)
        open_streams[descriptor].take(data)
        if not data:
            del open_streams[descriptor]


def _failure(exit_code: int, stderr: str, reader: MetricReader) -> str | None:
    if exit_code in _SIGNAL_BY_EXIT_CODE:
        return f"it died of {_SIGNAL_BY_EXIT_CODE[exit_code]}"
    if exit_code:
        last_line = stderr.strip().rpartition("\n")[2]
        return f"it exited with code {exit_code}: {last_line[:_MAX_LAST_WORDS]}".removesuffix(": ")
    if reader.has_overflowed:
        return f"it printed more than {limits.SCRIPT_METRICS} different metrics"
    return None
