"""Follows one worker to its end, and explains an end that the worker could not report."""

import os
import select
import signal
import time
from contextlib import suppress
from dataclasses import replace
from typing import IO

from .. import codec
from ..protocol import Job, Message, Stage
from ..records import Environment, Failure, Measurement, Status
from .memory_guard import kernel_oom_kills, overuse
from .server import ForkServer, kill_tree

_POLL_SECONDS = 0.05
_STACK_DUMP_SECONDS = 0.2


class Answers:
    """What has come down a worker's pipe."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self.descriptor = descriptor
        self.is_open = True
        self.stage = Stage.START
        self.environment: Environment | None = None
        self.measurement: Measurement | None = None
        self._unfinished_line = b""

    def read(self) -> None:
        with suppress(BlockingIOError):
            while data := os.read(self.descriptor, 2**16):
                *lines, self._unfinished_line = (self._unfinished_line + data).split(b"\n")
                for line in lines:
                    self._take(codec.loads(Message, line))
            self.is_open = False

    def _take(self, message: Message) -> None:
        self.stage = message.stage or self.stage
        self.environment = message.environment or self.environment
        self.measurement = message.measurement or self.measurement


def run_job(server: ForkServer, job: Job, log: IO[bytes]) -> Measurement:
    reading, writing = os.pipe()
    try:
        try:
            pid = server.start_worker(job, writing, log.fileno())
        finally:
            os.close(writing)
        answers = Answers(reading)
        failure = _watch(server, job, pid, answers)
    finally:
        os.close(reading)
    measurement = answers.measurement or Measurement(failure=failure)
    return replace(measurement, environment=answers.environment)


def _watch(server: ForkServer, job: Job, pid: int, answers: Answers) -> Failure:
    """Returns once the worker is gone, with the failure that it is if it gave no measurement."""
    deadline = time.monotonic() + job.case.timeout
    oom_kills = kernel_oom_kills()
    stopped = None
    while not server.connection.poll():
        sources = [server.connection.fileno(), *([answers.descriptor] if answers.is_open else [])]
        select.select(sources, [], [], _POLL_SECONDS)
        answers.read()
        if not stopped and (stopped := _broken_limit(job, pid, deadline)):
            _stop(pid, show_stack=stopped.status is Status.TIMEOUT)
    try:
        exit_code = server.next_notice().exit_code
    except (EOFError, OSError):  # the server died too, so it can't clean up
        kill_tree(pid)
        server.close()
        exit_code = None
    answers.read()
    failure = stopped or _sudden_end(exit_code, answers.stage, kernel_oom_kills() != oom_kills)
    return replace(failure, cause=f"{failure.cause} (while {answers.stage})")


def _broken_limit(job: Job, pid: int, deadline: float) -> Failure | None:
    if time.monotonic() > deadline:
        return Failure(Status.TIMEOUT, f"it ran past its `timeout` of {job.case.timeout:g} s")
    cause = overuse(pid, job.case.memory_limit)
    return Failure(Status.OOM, cause) if cause else None


def _stop(pid: int, show_stack: bool) -> None:
    if show_stack:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGUSR1)
        time.sleep(_STACK_DUMP_SECONDS)
    kill_tree(pid)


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
