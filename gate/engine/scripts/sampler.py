"""Gathers what a script prints, a run or a pair of runs at a time."""

import random
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ... import limits
from ...protocol import Job, Task, Usage
from ...records import Backend, Duel, Environment, Failure, Measurement, Sampling, Status, codec
from ...system.files import write_text
from ...system.host import processor
from ...units import count, snake_case, some
from ..cards import VISIBLE
from ..provenance import sharing_advice, with_usage, with_wrong_source
from ..workers.environment import script_variables
from ..workers.launch import Launch
from ..workers.memory_guard import overuse
from .process import ScriptRun, command_for, run_script

_GUARD = Path(__file__).resolve().parents[2] / "worker/process/guarded.py"
_LARGEST = 1e100  # its square must be finite too
_REMEDY = "Run the script by hand, with the arguments at the top of its log."


class _RunFailed(Exception):
    def __init__(self, status: Status, cause: str) -> None:
        self.failure = Failure(status, cause, remedy=_REMEDY)


class ScriptSampler:
    peak_resident = 0

    def __init__(self, head: Launch, base: Launch | None) -> None:
        self._head, self._base = head, base
        self.measurement = Measurement()

    def close(self) -> None:
        """None of a script's processes outlives its run."""

    def start(self, duel: Duel | None, has_spare_core: bool) -> None:
        head, case = self._head, self._head.job.case
        machine = f"{processor()} / {count(case.device.threads, 'thread')}"
        self.measurement = Measurement(environment=Environment(machine, torch="", python=""))
        if case.device.name != "cpu":  # only torch can tell whether that is there
            eager = replace(case, backend=Backend("eager", "eager"))
            self.measurement = head.doing(task=Task.PROBE, case=eager).run().measurement
        if not self.measurement.failure:
            self.measurement = replace(self.measurement, duel=duel)
            self.sample(Sampling.SPEEDUP)

    def sample(self, what: Sampling) -> None:
        machine = self._head.servers.machine
        steps, start = [self._run_head, *[self._run_base] * bool(self._base)], machine.clock()
        if self.measurement.printed:  # at first this side leads, to show which files it needs
            random.SystemRandom().shuffle(steps)
        for step in steps:
            step()
        self.measurement = with_usage(self.measurement, self._head, _usage(self._head.job))
        if self._base and (duel := self.measurement.duel):
            duel = with_wrong_source(duel, self._base, _usage(self._base.job))
            self._base = None if duel.obstacle else self._base
            self.measurement = replace(self.measurement, duel=duel)
        seconds = self.measurement.timing_seconds + machine.clock() - start
        self.measurement = replace(self.measurement, timing_seconds=seconds)

    def _run_head(self) -> None:
        try:
            printed = (*self.measurement.printed, _run(self._head))
            self.measurement = replace(self.measurement, printed=printed)
        except _RunFailed as failed:
            self.measurement = replace(self.measurement, failure=failed.failure)

    def _run_base(self) -> None:
        duel = self.measurement.duel
        assert duel and self._base
        try:
            duel = replace(duel, printed=(*duel.printed, _run(self._base)))
        except _RunFailed as failed:
            used = with_usage(self.measurement, self._head, _usage(self._head.job))
            obstacle = f"it can't run on the base: {failed.failure.cause}"
            obstacle = obstacle.replace(f"{self._base.job.folder}/", "")
            remedy = sharing_advice(used, self._head, self._base)
            self._base, duel = None, replace(duel, obstacle=obstacle, remedy=remedy)
        self.measurement = replace(self.measurement, duel=duel)


def _run(launch: Launch) -> dict[str, float]:
    case, is_full = launch.job.case, launch.log.tell() > limits.LOG_BYTES
    room = limits.LOG_BYTES // (600 if is_full else 40)  # a case has up to 600 runs

    def log(data: bytes) -> None:
        nonlocal room
        launch.log.write(data[: max(room, 0)])
        room -= len(data)

    def watch(pid: int) -> None:
        launch.servers.machine.check()
        if failure := overuse(pid, case.memory_limit):
            raise _RunFailed(Status.OOM, failure.cause)

    launch.servers.machine.check()
    command = command_for(launch.python, case.factory, case.params)
    log(f"torchgate: {command}\n".encode(errors="backslashreplace"))
    command, folder = _guarded(command, launch.job), Path(launch.job.folder)
    variables = script_variables(case.device, folder, launch.job.cache)
    if launch.job.card is not None:
        variables[VISIBLE] = launch.job.card
    run = run_script(command, case.timeout, variables, (log, log), folder, watch)
    if run.failure:
        raise _RunFailed(Status.TIMEOUT if run.timed_out else Status.FAIL_TO_RUN, run.failure)
    return {snake_case(rule.name): _figure(run, rule.name) for rule in case.script_metrics}


def _figure(run: ScriptRun, name: str) -> float:
    if name not in run.metrics:
        cause = (
            f"it did not print the metric `{name}`, only {some(run.metrics, 10) or 'other text'}"
        )
        raise _RunFailed(Status.FAIL_TO_RUN, cause)
    value = run.metrics[name]
    if isinstance(value, str) or not abs(value) < _LARGEST:
        cause = f"its metric `{name}` is `{value!s:.40}`, which is no finite number"
        raise _RunFailed(Status.FAIL_TO_RUN, cause)
    return float(value)


def _guarded(command: list[str], job: Job) -> list[str]:
    write_text(file := Path(job.cache, "job.json"), codec.dumps(job))
    return [command[0], str(_GUARD), str(file), *command[1:]]


def _usage(job: Job) -> Usage | None:
    with suppress(OSError, ValueError):
        return codec.loads(Usage, Path(job.cache, "job.used").read_bytes())
    return None
