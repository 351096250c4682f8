"""The controller's end of a worker. It explains an end that the worker could not report."""

import os
import signal
import socket
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from ... import limits
from ...protocol import Action, Block, Job, Message, Order, Reply, Stage, Usage, connection
from ...records import Description, Failure, Measurement, ResultsChange, Status, codec
from ..cards import own_card
from ..machine import MachineLock
from .logs import FLOOD
from .memory_guard import is_memory_tight, kernel_oom_kills, overuse
from .server import ForkServers, next_notice
from .trees import kill_tree

# Checking the limits takes time of ours, which is kept away from a timing.
_POLL_SECONDS, _POLL_SECONDS_WHILE_TIMING = 0.05, 1.0
_STACK_DUMP_SECONDS = 0.2
_DYING_SECONDS = 30  # a process that is stuck in a driver outlasts any kill
_FORK_SECONDS = 10
_CLOSED = Failure(Status.NOT_RUN, "it was no longer needed")
_KEPT_OF_A_FLOOD = 2**20


@dataclass(frozen=True)
class Report:
    measurement: Measurement
    peak_resident: int = 0
    usage: Usage | None = None
    description: Description | None = None
    change: ResultsChange | None = None


class WorkerEnded(Exception):
    """It ended when it should have answered an order."""

    def __init__(self, worker: "Worker") -> None:
        self.worker = worker


class Worker:
    """A supervisor's child, with a `lifeline` to that, or a worker's fork. Close it in the end."""

    def __init__(
        self,
        machine: MachineLock,
        job: Job,
        log: int,
        channel: socket.socket,
        pid: int,
        lifeline: socket.socket | None = None,
    ) -> None:
        self.job, self.machine, self.pid = job, machine, pid
        self.card = own_card(job.card)
        self.has_libraries = self.can_fork = False
        self.is_waiting = False  # for an order, and frozen until then
        self.may_yield = self.has_yielded = False
        self.rough: Block | None = None  # a fork's, from its warm-up
        self._log, self._log_start = log, os.fstat(log).st_size
        self._channel, self._lifeline = channel, lifeline
        self._last_look = machine.clock()
        self._deadline = self._last_look + job.case.timeout
        self._oom_kills = kernel_oom_kills()
        self._heard = Message(stage=Stage.START if lifeline else Stage.TIME)  # the latest of each
        self._replies: deque[Reply] = deque()
        self._unfinished_line = bytearray()
        self._is_talking, self._took = True, 0.0
        self._stopped: Failure | None = None  # by us
        self._end: Failure | None = None  # what it is, if the worker gave no measurement
        machine.workers.add(self)

    @classmethod
    def start(cls, servers: ForkServers, python: str, family: str, job: Job, log: int) -> "Worker":
        ours, theirs = socket.socketpair()
        with theirs:
            started = servers.start_worker(python, family, job, theirs.fileno(), log)
        worker = cls(servers.machine, job, log, ours, started.pid, started.lifeline)
        worker.has_libraries = started.has_libraries
        return worker

    def fork(self, order: Order) -> "Worker":
        """A fork may hang on a lock that it inherited, so it gets far less time than its parent."""
        ours, theirs = socket.socketpair()
        with theirs:
            self._send(order, [theirs.fileno()])
        reply, case = self._next_reply(), self.job.case
        timeout = min(case.timeout, _FORK_SECONDS + self._took)
        job = replace(self.job, case=replace(case, timeout=timeout))
        return Worker(self.machine, job, self._log, ours, reply.pid)

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.machine.workers.discard(self)
        if not self._end:
            self._end = _CLOSED
            kill_tree(self.pid) if self._lifeline else self._kill_group()
            with suppress(EOFError, OSError):
                if self._lifeline:
                    next_notice(self._lifeline)  # its supervisor has then cleaned up
        for line in filter(None, (self._lifeline, self._channel)):
            line.close()

    def freeze(self) -> None:
        self._signal(signal.SIGSTOP)

    def thaw(self) -> None:
        if not self.is_waiting:
            self._signal(signal.SIGCONT)

    def prepare(self, beside: "Worker | None" = None) -> Report:
        """Waits until it is ready for orders, or has ended."""
        self.may_yield, start = False, self.machine.clock()
        with suppress(WorkerEnded):
            self.can_fork = self._next_reply(beside).can_fork
        self._took = self.machine.clock() - start
        return self._report()

    def wait_until_ready(self) -> None:
        self.rough = self.rough or self._next_reply().blocks[0]

    def ask(self, order: Order) -> Reply:
        """Between orders it is frozen, since idle threads spin and would slow the other side."""
        self._send(order)
        return self._next_reply()

    def finish(self) -> Report:
        if not (self._heard.measurement and self._heard.measurement.failure):
            self._heard = replace(self._heard, measurement=None)  # it must outlive its timing
        self._send(Order(Action.END))
        self._wait(lambda: bool(self._heard.measurement))
        return self._report()

    def _report(self) -> Report:
        heard = self._heard
        measurement = heard.measurement or Measurement(failure=self._end)
        if flood := self._flood():
            measurement = Measurement(failure=flood)
            os.ftruncate(self._log, self._log_start + _KEPT_OF_A_FLOOD)
        measurement = replace(measurement, environment=heard.environment)
        return Report(
            measurement, heard.peak_resident or 0, heard.usage, heard.description, heard.change
        )

    def _send(self, order: Order, descriptors: Sequence[int] = ()) -> None:
        self._deadline = self.machine.clock() + self.job.case.timeout
        self._last_look = self.machine.clock()
        with suppress(OSError):
            connection.send(self._channel, order, descriptors)
        self.is_waiting = False
        self.thaw()

    def _signal(self, number: int) -> None:
        if not self._end:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(self.pid, number)  # it may be too new to lead a group
                os.killpg(self.pid, number)

    def _kill_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)

    def _next_reply(self, beside: "Worker | None" = None) -> Reply:
        self._wait(lambda: bool(self._replies), beside)
        if not self._replies:
            raise WorkerEnded(self)
        self.is_waiting = True
        self.freeze()
        return self._replies.popleft()

    def _wait(self, is_done: Callable[[], bool], beside: "Worker | None" = None) -> None:
        """Until it is done, or the worker is gone."""
        while not is_done() and not self._end:
            lifelines = [self._lifeline.fileno()] if self._lifeline else []
            is_timing = self._heard.stage is Stage.TIME
            patience = _POLL_SECONDS_WHILE_TIMING if is_timing else _POLL_SECONDS
            ready = self.machine.wait(
                lifelines + [self._channel.fileno()] * self._is_talking, patience
            )
            self._read()
            if lifelines[0] in ready if lifelines else not self._is_talking:
                self._end = self._explain_end()
            elif self._stopped and self.machine.clock() - self._last_look > _DYING_SECONDS:
                self._end = self._stopped
            elif not self._stopped and self.machine.clock() - self._last_look >= patience:
                for worker in filter(None, (beside, self)):
                    worker._enforce_limits()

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
        if message.reply:
            self._replies.append(message.reply)
        else:
            news = {name: value for name, value in vars(message).items() if value is not None}
            self._heard = replace(self._heard, **news)

    def _enforce_limits(self) -> None:
        self._read()
        case, self._last_look = self.job.case, self.machine.clock()
        if self._stopped or self._replies:
            return
        if self.may_yield and is_memory_tight():
            self.has_yielded = True
            self._stop(_CLOSED)
        elif self._last_look > self._deadline:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGUSR1)  # shows where it is
            time.sleep(_STACK_DUMP_SECONDS)
            self._stop(Failure(Status.TIMEOUT, f"it ran past its `timeout` of {case.timeout:g} s"))
        elif failure := overuse(self.pid, case.memory_limit, not self.can_fork):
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
            exit_code = next_notice(self._lifeline).exit_code if self._lifeline else 1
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
