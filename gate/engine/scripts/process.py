"""Runs a script once, with no shell, and leaves none of its processes behind."""

import json
import os
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ... import limits
from ...system import processes
from ...system.masking import mask
from .output import MetricReader, Value

_TAIL_BYTES = 2**16
_POLL_SECONDS = 1.0
_SIGNALS = {128 + number: number.name for number in signal.Signals}

Sink = Callable[[bytes], object]


@dataclass(frozen=True)
class ScriptRun:
    metrics: dict[str, Value]
    failure: str | None
    timed_out: bool
    stdout: str  # the end of it
    stderr: str
    seconds: float
    exit_code: int  # as a shell would give it


def command_for(python: str, script: str, arguments: Mapping[str, object]) -> list[str]:
    """A script is a file or a module. An argument without a value is a flag."""
    words = [python, script] if script.endswith(".py") else [python, "-m", script]
    for name, value in arguments.items():
        words.append(f"--{name}")
        if value is not None:
            words.append(json.dumps(value) if isinstance(value, list | dict) else str(value))
    return words


def run_script(
    command: list[str],
    timeout: float,
    variables: Mapping[str, str],
    sinks: tuple[Sink, Sink],
    folder: Path | None = None,
    watch: Callable[[int], None] = lambda pid: None,
) -> ScriptRun:
    """`sinks` get all of stdout and stderr. `watch` is called now and then, and may raise."""
    reader, tails, start = MetricReader(), [b"", b""], time.monotonic()
    with (
        subprocess.Popen(
            [sys.executable, "-I", "-S", processes.__file__, *command],
            cwd=folder,
            env={**variables, "PYTHONUNBUFFERED": "1"},  # or a kill would lose its last lines
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        ) as supervisor,
        selectors.DefaultSelector() as streams,
    ):
        assert supervisor.stdout and supervisor.stderr
        for index, stream in enumerate((supervisor.stdout, supervisor.stderr)):
            streams.register(stream, selectors.EVENT_READ, index)
        watched = start
        while streams.get_map() and (left := start + timeout - time.monotonic()) > 0:
            for key, _ in streams.select(min(left, _POLL_SECONDS)):
                if not (data := os.read(key.fd, _TAIL_BYTES)):
                    streams.unregister(key.fd)
                sinks[key.data](data)
                tails[key.data] = (tails[key.data] + data)[-_TAIL_BYTES:]
                if key.fileobj is supervisor.stdout:
                    reader.feed(data)
            if time.monotonic() - watched >= _POLL_SECONDS:
                watch(supervisor.pid)
                watched = time.monotonic()
        timed_out = bool(streams.get_map())
    stdout, stderr = (mask(tail.decode(errors="replace")) for tail in tails)
    failure = f"it ran past its time limit of {timeout:g} s" if timed_out else None
    failure = failure or _failure(supervisor.returncode, stderr, reader)
    return ScriptRun(
        reader.metrics,
        failure,
        timed_out,
        stdout,
        stderr,
        time.monotonic() - start,
        supervisor.returncode,
    )


def _failure(exit_code: int, stderr: str, reader: MetricReader) -> str | None:
    if exit_code in _SIGNALS:
        return f"it died of {_SIGNALS[exit_code]}"
    if exit_code:
        last_words = stderr.strip().rpartition("\n")[2][:500]
        return f"it exited with code {exit_code}: {last_words}".removesuffix(": ")
    if reader.has_overflowed:
        return f"it printed more than {limits.SCRIPT_METRICS} different metrics"
    return None
