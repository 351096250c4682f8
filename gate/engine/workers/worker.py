"""The controller's end of a worker. It explains an end that the worker could not report."""

import os
import signal
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from ... import limits
from ...protocol import Behaviour, Job, Message, Stage, Usage
from ...records import Description, Failure, Measurement, Status, codec
from .logs import FLOOD
from .memory_guard import kernel_oom_kills, overuse
from .server import ForkServers, next_notice
from .trees import kill_tree

# Checking the limits takes time of ours, which is kept away from a timing.
_POLL_SECONDS, _POLL_SECONDS_WHILE_TIMING = 0.05, 1.0
_STACK_DUMP_SECONDS = 0.2
_DYING_SECONDS = 30  # a process that is stuck in a driver outlasts any kill
_KEPT_OF_A_FLOOD = 2**20


@dataclass(frozen=True)
class Report:
    measurement: Measurement
    peak_resident: int = 0
    usage: Usage | None = None
    description: Description | None = None
    behaviour: Behaviour | None = None


class WorkerEnded(Exception):
    """It ended when it should have answered an order."""

    def __init__(self, worker: "Worker") -> None:
        self.worker = worker


class Worker:
    def __init__(self, servers: ForkServers, python: str, family: str, job: Job, log: int) -> None:
        self.job, self.machine, self._log = job, servers.machine, log
        self._log_start = os.fstat(self._log).st_size
        self._channel, theirs = socket.socketpair()
        with theirs:
            self.pid, self._lifeline, self.has_libraries = servers.start_worker(
                python, family, job, theirs.fileno(), log
            )
        self._last_look = self.machine.clock()
        self._deadline = self._last_look + self.job.case.timeout
        self._oom_kills = kernel_oom_kills()
        self._heard = Message(stage=Stage.START)  # the latest of each field
        self._blocks: deque[tuple[float, ...]] = deque()
        self._unfinished_line = bytearray()
        self._is_talking = True
        self._is_waiting = False  # for an order, and frozen until then
        self._stopped: Failure | None = None  # by us
        self._end: Failure | None = None  # what it is, if the worker gave no measurement

    def __enter__(self) -> "Worker":
        self.machine.workers.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.machine.workers.discard(self)
        if not self._end:
            kill_tree(self.pid)
            with suppress(EOFError, OSError):
                next_notice(self._lifeline)  # its supervisor has then cleaned up
        self._lifeline.close()
        self._channel.close()

    def freeze(self) -> None:
        self._signal(signal.SIGSTOP)

    def thaw(self) -> None:
        if not self._is_waiting:
            self._signal(signal.SIGCONT)

    def run_to_end(self) -> Report:
        """If it gets as far as timing, it has the machine for that."""
        try:
            self.wait_until_ready()
        except WorkerEnded:
            return self.finish()
        with self.machine.alone([self]):
            return self.finish()

    def wait_until_ready(self) -> None:
        self._next_block()

    def time_block(self, iterations: int) -> float:
        """Between blocks it is frozen, since idle threads spin and would slow the other side."""
        self._order(iterations)
        [seconds] = self._next_block()
        return seconds

    def finish(self) -> Report:
        self._order(0)
        self._wait(lambda: False)
        heard = self._heard
        measurement = heard.measurement or Measurement(failure=self._end)
        if flood := self._flood():
            measurement = Measurement(failure=flood)
            os.ftruncate(self._log, self._log_start + _KEPT_OF_A_FLOOD)
        measurement = replace(measurement, environment=heard.environment)
        return Report(
            measurement,
            heard.peak_resident or 0,
            heard.usage,
            heard.description,
            heard.behaviour,
        )

    def _order(self, iterations: int) -> None:
        with suppress(ConnectionError):
            self._channel.sendall(b"%d\n" % iterations)
        self._is_waiting = False
        self.thaw()

    def _signal(self, number: int) -> None:
        if not self._end:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(self.pid, number)  # it may be too new to lead a group
                os.killpg(self.pid, number)

    def _next_block(self) -> tuple[float, ...]:
        self._wait(lambda: bool(self._blocks))
        if not self._blocks:
            raise WorkerEnded(self)
        self._is_waiting = True
        self.freeze()
        return self._blocks.popleft()

    def _wait(self, is_done: Callable[[], bool]) -> None:
        """Until it is done, or the worker is gone."""
        while not is_done() and not self._end:
            sources = [self._lifeline.fileno(), *[self._channel.fileno()] * self._is_talking]
            is_timing = self._heard.stage is Stage.TIME
            patience = _POLL_SECONDS_WHILE_TIMING if is_timing else _POLL_SECONDS
            ready = self.machine.wait(sources, patience)
            self._read()
            if self._lifeline.fileno() in ready:
                self._end = self._explain_end()
            elif self._stopped and self.machine.clock() - self._last_look > _DYING_SECONDS:
                self._end = self._stopped
            elif not self._stopped and self.machine.clock() - self._last_look >= patience:
                self._last_look = self.machine.clock()
                self._enforce_limits()

    def _read(self) -> None:
        with suppress(BlockingIOError):
            with suppress(ConnectionResetError):  # it ended with an order unread
                while data := self._channel.recv(2**16, socket.MSG_DONTWAIT):
                    self._take_in(data)
            self._is_talking = False

    def _take_in(self, data: bytes) -> None:
        self._unfinished_line += data
        try:
            if len(self._unfinished_line) > limits.MESSAGE_BYTES:
                raise ValueError
            if b"\n" in data:
                *lines, self._unfinished_line = self._unfinished_line.split(b"\n")
                for line in lines:
                    self._take(codec.loads(Message, bytes(line)))
        except (ValueError, RecursionError):
            self._unfinished_line.clear()
            self._stop(Failure(Status.FAIL_TO_RUN, "its answer was damaged, or too long"))

    def _take(self, message: Message) -> None:
        if message.block is not None:
            self._blocks.append(message.block)
        else:
            news = {name: value for name, value in vars(message).items() if value is not None}
            self._heard = replace(self._heard, **news)

    def _enforce_limits(self) -> None:
        case = self.job.case
        if self.machine.clock() > self._deadline:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGUSR1)  # shows where it is
            time.sleep(_STACK_DUMP_SECONDS)
            self._stop(Failure(Status.TIMEOUT, f"it ran past its `timeout` of {case.timeout:g} s"))
        elif failure := overuse(self.pid, case.memory_limit):
            self._stop(failure)
        elif flood := self._flood():
            self._stop(flood)

    def _flood(self) -> Failure | None:
        is_over = os.fstat(self._log).st_size - self._log_start > limits.LOG_BYTES
        return FLOOD if is_over else None

    def _stop(self, failure: Failure) -> None:
        self._stopped = self._stopped or failure
        kill_tree(self.pid)

    def _explain_end(self) -> Failure:
        try:
            exit_code = next_notice(self._lifeline).exit_code
        except (EOFError, OSError):  # the supervisor died too, so it can't clean up
            kill_tree(self.pid)
            exit_code = None
        self._read()
        stage = self._heard.stage or Stage.START
        by_kernel = kernel_oom_kills() != self._oom_kills
        failure = self._stopped or _sudden_end(exit_code, stage, by_kernel)
        return replace(failure, cause=f"{failure.cause} (while {stage})", stage=stage)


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
