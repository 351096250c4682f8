"""The controller's end of a worker. It explains an end that the worker could not report."""

import os
import select
import signal
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import IO

from .. import codec
from ..protocol import Job, Message, Stage
from ..records import Failure, Measurement, Status
from .memory_guard import kernel_oom_kills, overuse
from .server import ForkServers, ServerUnavailable, kill_tree, next_notice

# Checking the limits takes time of ours, which is kept away from a timing.
_POLL_SECONDS, _POLL_SECONDS_WHILE_TIMING = 0.05, 1.0
_STACK_DUMP_SECONDS = 0.2
_CLEAN_UP_SECONDS = 2


@dataclass(frozen=True)
class Launch:
    """All that it takes to start a worker."""

    servers: ForkServers
    python: str
    job: Job
    log: IO[bytes]

    def doing(self, **changes: object) -> "Launch":
        return replace(self, job=replace(self.job, **changes))  # type: ignore[arg-type]

    def run(self) -> "Report":
        try:
            with Worker(self) as worker:
                return worker.finish()
        except ServerUnavailable as error:
            return Report(Measurement(failure=Failure(Status.UNAVAILABLE, str(error).rstrip("."))))


@dataclass(frozen=True)
class Report:
    measurement: Measurement
    peak_resident: int = 0
    wrong_source: str | None = None


class WorkerEnded(Exception):
    """It ended when it should have answered an order."""

    def __init__(self, worker: "Worker") -> None:
        self.worker = worker


class Worker:
    def __init__(self, launch: Launch) -> None:
        self.job = launch.job
        self._channel, theirs = socket.socketpair()
        with theirs:
            self.pid, self._lifeline = launch.servers.start_worker(
                launch.python, launch.job, theirs.fileno(), launch.log.fileno()
            )
        self._deadline = time.monotonic() + self.job.case.timeout
        self._oom_kills = kernel_oom_kills()
        self._heard = Message(stage=Stage.START)  # the latest of each field
        self._blocks: deque[tuple[float, ...]] = deque()
        self._unfinished_line = b""
        self._is_talking = True
        self._stopped: Failure | None = None  # by us
        self._end: Failure | None = None  # what it is, if the worker gave no measurement

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        if not self._end:
            kill_tree(self.pid)
            self._lifeline.poll(_CLEAN_UP_SECONDS)
        self._lifeline.close()
        self._channel.close()

    def wait_until_ready(self) -> None:
        self._next_block()
        self._signal(signal.SIGSTOP)

    def time_block(self, iterations: int) -> float:
        """Between blocks it is frozen, since idle threads spin and would slow the other side."""
        self._order(iterations)
        [seconds] = self._next_block()
        self._signal(signal.SIGSTOP)
        return seconds

    def finish(self) -> Report:
        self._order(0)
        self._wait(lambda: False)
        heard = self._heard
        measurement = heard.measurement or Measurement(failure=self._end)
        measurement = replace(measurement, environment=heard.environment)
        return Report(measurement, heard.peak_resident or 0, heard.wrong_source)

    def _order(self, iterations: int) -> None:
        with suppress(ConnectionError):
            self._channel.sendall(b"%d\n" % iterations)
        self._signal(signal.SIGCONT)

    def _signal(self, number: int) -> None:
        if not self._end:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    def _next_block(self) -> tuple[float, ...]:
        self._wait(lambda: bool(self._blocks))
        if not self._blocks:
            raise WorkerEnded(self)
        return self._blocks.popleft()

    def _wait(self, is_done: Callable[[], bool]) -> None:
        """Until it is done, or the worker is gone."""
        while not is_done() and not self._end:
            sources = [self._lifeline.fileno(), *[self._channel.fileno()] * self._is_talking]
            is_timing = self._heard.stage is Stage.TIME
            patience = _POLL_SECONDS_WHILE_TIMING if is_timing else _POLL_SECONDS
            ready, _, _ = select.select(sources, [], [], patience)
            self._read()
            if self._lifeline.fileno() in ready:
                self._end = self._explain_end()
            elif not ready and not self._stopped:
                self._enforce_limits()

    def _read(self) -> None:
        with suppress(BlockingIOError):
            with suppress(ConnectionResetError):  # it ended with an order unread
                while data := self._channel.recv(2**16, socket.MSG_DONTWAIT):
                    *lines, self._unfinished_line = (self._unfinished_line + data).split(b"\n")
                    for line in lines:
                        self._take(codec.loads(Message, line))
            self._is_talking = False

    def _take(self, message: Message) -> None:
        if message.block is not None:
            self._blocks.append(message.block)
        else:
            news = {name: value for name, value in vars(message).items() if value is not None}
            self._heard = replace(self._heard, **news)

    def _enforce_limits(self) -> None:
        case = self.job.case
        if time.monotonic() > self._deadline:
            self._stopped = Failure(
                Status.TIMEOUT, f"it ran past its `timeout` of {case.timeout:g} s"
            )
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGUSR1)  # shows where it is
            time.sleep(_STACK_DUMP_SECONDS)
        elif cause := overuse(self.pid, case.memory_limit):
            self._stopped = Failure(Status.OOM, cause)
        if self._stopped:
            kill_tree(self.pid)

    def _explain_end(self) -> Failure:
        try:
            exit_code = next_notice(self._lifeline).exit_code
        except (EOFError, OSError):  # the keeper died too, so it can't clean up
            kill_tree(self.pid)
            exit_code = None
        self._read()
        stage = self._heard.stage or Stage.START
        by_kernel = kernel_oom_kills() != self._oom_kills
        failure = self._stopped or _sudden_end(exit_code, stage, by_kernel)
        return replace(failure, cause=f"{failure.cause} (while {stage})")


def _sudden_end(exit_code: int | None, stage: Stage, kernel_killed: bool) -> Failure:
    if exit_code is None:
        cause = "the process that started the worker was killed"
    elif exit_code >= 0:
        cause = f"the process exited with code {exit_code} before it had a result"
    elif exit_code == -signal.SIGKILL and kernel_killed:
        return Failure(Status.OOM, "the kernel killed it for lack of memory")
    else:
        names = {number.value: number.name for number in signal.Signals}
        cause = f"the process died of {names.get(-exit_code, f'signal {-exit_code}')}"
    # Only a worker's own word makes a device absent: a crash is never grounds for a skip.
    return Failure(Status.FAIL_TO_RUN if stage is Stage.START else stage.failure_status, cause)
