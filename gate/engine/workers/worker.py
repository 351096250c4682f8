"""The controller's end of one worker: gives it orders, enforces its limits and explains its end.

Orders and messages travel on the worker's *channel*. Its parent is a *supervisor*, which reports
its exit code on the *lifeline* and kills it if that closes. A worker's own fork has no supervisor.
Between orders a worker is *frozen* with SIGSTOP, since idle threads spin and would slow others.
"""

import math
import os
import signal
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

import psutil

from ... import limits
from ...protocol import Action, Block, Job, Order, Reply, Stage, Usage, connection
from ...records import Description, Failure, Measurement, ResultsChange, Status
from ..cards import own_card
from ..machine import Machine
from .inbox import Inbox
from .logs import FLOOD
from .memory_guard import is_memory_tight, kernel_oom_kills, overuse
from .server import ForkServers, Started, next_notice
from .trees import kill_tree

# How often the limits are checked. A choice: a check takes CPU time, which a timing can't spare,
# but memory can run out between two checks.
_CHECK_SECONDS = 0.05
_CHECK_SECONDS_WHILE_TIMING = 1.0
_STACK_DUMP_SECONDS = 0.2  # a choice: the time that a hung worker gets to print its stack
_DYING_SECONDS = 30  # a choice: the wait for a killed process, which may be stuck in a driver
_FORK_SECONDS = 10  # a choice: the time that a fork gets beyond what its parent took to prepare
_KEPT_OF_A_FLOOD = 2**20  # a choice: enough bytes of an overlong log to show what filled it

_CLOSED = Failure(Status.NOT_RUN, "it was no longer needed")
_DAMAGED = Failure(Status.FAIL_TO_RUN, "its answer was damaged, or too long")


@dataclass(frozen=True)
class Report:
    """All that a worker has said. If it died or was killed, the measurement says why."""

    measurement: Measurement
    peak_resident: int = 0
    usage: Usage | None = None
    description: Description | None = None
    change: ResultsChange | None = None


@dataclass(frozen=True)
class _AtStart:
    """The readings, taken as a worker starts, that later ones are compared with."""

    clock: float
    log_bytes: int
    oom_kills: int | None


class WorkerEnded(Exception):
    """A worker ended when it should have answered an order."""

    def __init__(self, worker: "Worker") -> None:
        self.worker = worker


class Worker:
    """A running worker, as `start` or `fork` returns it. Its owner must close it."""

    def __init__(
        self,
        machine: Machine,
        job: Job,
        log: int,
        channel: socket.socket,
        process: Started,
        at_start: _AtStart,
    ) -> None:
        self.job = job
        self.pid = process.pid
        self.card = own_card(job.card)
        self.has_libraries = process.has_libraries  # its server had imported them for it
        self.can_fork = False
        self.is_waiting = False  # for an order, and frozen until then
        self.may_yield = False  # it was started early, and is killed if memory gets tight
        self.has_yielded = False
        self.warm_up_block: Block | None = None  # only a fork warms up without an order
        self._machine = machine
        self._log = log
        self._channel = channel
        self._lifeline = process.lifeline
        self._at_start = at_start
        first_stage = Stage.START if process.lifeline else Stage.TIME
        self._inbox = Inbox(channel, first_stage, on_damage=lambda: self._kill(_DAMAGED))
        self._last_check = at_start.clock
        self._deadline = at_start.clock + job.case.timeout
        self._seconds_to_prepare = 0.0
        self._seconds_left = 0.0  # of its timeout, for an order that it works on in slices
        self._killed_for: Failure | None = None
        self._end: Failure | None = None  # set once it is gone. It counts if it gave no measurement

    @classmethod
    async def start(
        cls, servers: ForkServers, python: str, family: str, job: Job, log: int
    ) -> "Worker":
        """Has a fork server start a worker, or raises `ServerUnavailable`."""
        channel, workers_end = socket.socketpair()
        with workers_end, ExitStack() as on_failure:
            on_failure.enter_context(channel)
            process = await servers.start_worker(python, family, job, workers_end.fileno(), log)
            on_failure.pop_all()
        return cls._register(servers.machine, job, log, channel, process)

    @classmethod
    def _register(
        cls, machine: Machine, job: Job, log: int, channel: socket.socket, process: Started
    ) -> "Worker":
        at_start = _AtStart(machine.clock(), os.fstat(log).st_size, kernel_oom_kills())
        worker = cls(machine, job, log, channel, process, at_start)
        machine.workers.add(worker)
        return worker

    async def fork(self, order: Order) -> "Worker":
        """Has the worker fork itself, and returns the fork while that is still warming up."""
        channel, forks_end = socket.socketpair()
        with forks_end:
            self._send(order, [forks_end.fileno()])
        reply = await self._next_reply()
        # A fork may hang on a lock that it inherited, so it gets far less time than its parent.
        timeout = min(self.job.case.timeout, _FORK_SECONDS + self._seconds_to_prepare)
        job = replace(self.job, case=replace(self.job.case, timeout=timeout))
        process = Started(reply.pid, lifeline=None)
        return self._register(self._machine, job, self._log, channel, process)

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Kills the worker if it is still there. It never awaits, so it can't be cancelled."""
        self._machine.workers.discard(self)
        if not self._end:
            self._end = _CLOSED
            if self._lifeline:
                kill_tree(self.pid)
                with suppress(EOFError, OSError):
                    next_notice(self._lifeline)  # its supervisor has then cleaned up
            else:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.pid, signal.SIGKILL)
        if self._lifeline:
            self._lifeline.close()
        self._channel.close()

    def freeze(self) -> None:
        self._signal(signal.SIGSTOP)

    def thaw(self) -> None:
        if not self.is_waiting:
            self._signal(signal.SIGCONT)

    async def prepare(self, beside: "Worker | None" = None) -> Report:
        """Waits until it is ready for orders or has ended, and also watches the one `beside` it."""
        self.may_yield = False
        with suppress(WorkerEnded):
            reply = await self._next_reply(beside)
            self.can_fork = reply.can_fork
        self._seconds_to_prepare = self._machine.clock() - self._at_start.clock
        return self._report()

    async def wait_until_warm(self) -> None:
        """Waits for a fork's first reply, unless that has been taken already."""
        if not self.is_waiting:
            reply = await self._next_reply()
            self.warm_up_block = reply.blocks[0] if reply.blocks else None

    async def ask(self, order: Order) -> Reply:
        """Returns the reply to an order, or raises `WorkerEnded`."""
        self._send(order)
        return await self._next_reply()

    def hand_over(self, order: Order) -> None:
        """Gives an order to a frozen worker, which only works on it during `run_for`."""
        self._write(order)
        self._seconds_left = self.job.case.timeout

    async def run_for(self, seconds: float) -> tuple[float, bool]:
        """Thaws the worker for about so long. Returns how long it ran, and whether it has replied.

        It is never frozen while it sleeps or waits, as that would go on without being counted.
        """
        replies = self._inbox.replies

        def is_over() -> bool:
            is_due = time.monotonic() - start >= seconds
            return bool(replies) or (is_due and _is_computing(self.pid))

        self._deadline = self._machine.clock() + self._seconds_left
        self.is_waiting = False
        start = time.monotonic()
        self.thaw()
        await self._wait_until(is_over, longest_wait=seconds)
        spent = time.monotonic() - start
        self.is_waiting = True
        self.freeze()
        self._seconds_left -= spent
        if self._end:
            raise WorkerEnded(self)
        has_replied = bool(replies)
        replies.clear()
        return spent, has_replied

    async def finish(self) -> Report:
        """Orders the worker to end, and returns its last report."""
        inbox = self._inbox
        if inbox.measurement and not inbox.measurement.failure:
            inbox.measurement = None  # a success only counts if the worker has lived to repeat it
        self._send(Order(Action.END))
        await self._wait_until(lambda: inbox.measurement is not None)
        return self._report()

    def _report(self) -> Report:
        inbox = self._inbox
        measurement = inbox.measurement or Measurement(failure=self._end)
        if self._has_flooded_log():
            measurement = Measurement(failure=FLOOD)
            os.ftruncate(self._log, self._at_start.log_bytes + _KEPT_OF_A_FLOOD)
        measurement = replace(measurement, environment=inbox.environment)
        return Report(
            measurement, inbox.peak_resident, inbox.usage, inbox.description, inbox.change
        )

    def _send(self, order: Order, descriptors: Sequence[int] = ()) -> None:
        self._write(order, descriptors)
        self.is_waiting = False
        self.thaw()

    def _write(self, order: Order, descriptors: Sequence[int] = ()) -> None:
        self._last_check = self._machine.clock()
        self._deadline = self._last_check + self.job.case.timeout  # each order gets all of it
        with suppress(OSError):  # the wait for the reply will find out why it is gone
            connection.send(self._channel, order, descriptors)

    def _signal(self, number: int) -> None:
        if not self._end:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(self.pid, number)  # it may be too new to lead a group
                os.killpg(self.pid, number)

    async def _next_reply(self, beside: "Worker | None" = None) -> Reply:
        replies = self._inbox.replies
        await self._wait_until(lambda: bool(replies), beside)
        if not replies:
            raise WorkerEnded(self)
        self.is_waiting = True
        self.freeze()
        return replies.popleft()

    async def _wait_until(
        self,
        is_done: Callable[[], bool],
        beside: "Worker | None" = None,
        longest_wait: float = math.inf,
    ) -> None:
        """Reads messages and enforces the limits, until `is_done` or the worker is gone."""
        while not is_done() and not self._end:
            is_timing = self._inbox.stage is Stage.TIME
            interval = _CHECK_SECONDS_WHILE_TIMING if is_timing else _CHECK_SECONDS
            wait = min(interval, longest_wait)
            readable = await self._machine.wait_readable(self._descriptors(), wait)
            self._inbox.read()
            since_check = self._machine.clock() - self._last_check
            if self._is_gone(readable):
                self._end = self._explain_end()
            elif self._killed_for:
                if since_check > _DYING_SECONDS:
                    self._end = self._killed_for
            elif since_check >= interval:
                if beside:
                    await beside._enforce_limits()
                await self._enforce_limits()

    def _descriptors(self) -> list[int]:
        descriptors = []
        if self._lifeline:
            descriptors.append(self._lifeline.fileno())
        if self._inbox.is_open:
            descriptors.append(self._channel.fileno())
        return descriptors

    def _is_gone(self, readable: set[int]) -> bool:
        if self._lifeline:
            return self._lifeline.fileno() in readable
        return not self._inbox.is_open

    async def _enforce_limits(self) -> None:
        self._inbox.read()
        self._last_check = self._machine.clock()
        if self._killed_for or self._inbox.replies:
            return
        case = self.job.case
        # A worker's forks are its children, and each is checked by itself.
        counts_children = not self.can_fork
        if self.may_yield and is_memory_tight():
            self.has_yielded = True
            self._kill(_CLOSED)
        elif self._last_check > self._deadline:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGUSR1)  # has it print its stack to the log
            await self._machine.sleep(_STACK_DUMP_SECONDS)
            self._kill(Failure(Status.TIMEOUT, f"it ran past its `timeout` of {case.timeout:g} s"))
        elif failure := overuse(self.pid, case.memory_limit, with_children=counts_children):
            self._kill(failure)
        elif self._has_flooded_log():
            self._kill(FLOOD)

    def _has_flooded_log(self) -> bool:
        return os.fstat(self._log).st_size - self._at_start.log_bytes > limits.LOG_BYTES

    def _kill(self, reason: Failure) -> None:
        self._killed_for = self._killed_for or reason
        kill_tree(self.pid)

    def _explain_end(self) -> Failure:
        exit_code = self._exit_code()
        self._inbox.read()
        stage = self._inbox.stage
        has_kernel_killed = kernel_oom_kills() != self._at_start.oom_kills
        failure = self._killed_for or _sudden_end(
            exit_code, stage, has_kernel_killed=has_kernel_killed
        )
        return replace(failure, cause=f"{failure.cause} (while {stage})", stage=stage)

    def _exit_code(self) -> int | None:
        """Returns the exit code of a worker that is gone, or None if its supervisor died too."""
        if not self._lifeline:
            return 1  # nobody reports a fork's real one
        try:
            return next_notice(self._lifeline).exit_code
        except (EOFError, OSError):
            kill_tree(self.pid)  # which the supervisor would have done
            return None


def _is_computing(pid: int) -> bool:
    with suppress(psutil.Error):
        return psutil.Process(pid).status() == psutil.STATUS_RUNNING
    return False


def _sudden_end(exit_code: int | None, stage: Stage, *, has_kernel_killed: bool) -> Failure:
    """Explains the end of a worker that the controller did not kill."""
    if exit_code is None:
        cause = "the process that started the worker was killed"
    elif exit_code >= 0:
        cause = f"the process exited with code {exit_code} before it had a result"
    elif exit_code == -signal.SIGKILL and has_kernel_killed:
        return Failure(Status.OOM, "the kernel killed it for lack of memory")
    else:
        names = {number.value: number.name for number in signal.Signals}
        name = names.get(-exit_code, f"signal {-exit_code}")
        cause = f"the process died of {name}"
    # Only a worker's own word makes a device absent: a crash is never grounds for a skip.
    status = Status.FAIL_TO_RUN if stage is Stage.START else stage.failure_status
    return Failure(status, cause)
