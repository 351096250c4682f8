"""Gathers what a script prints, a run or a pair of runs at a time."""

import random
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from ... import limits
from ...protocol import Job, Task, Usage
from ...records import (
    Duel,
    Environment,
    Failure,
    Gap,
    Measurement,
    ModelCase,
    Sampling,
    ScriptCase,
    Status,
    codec,
)
from ...system.files import write_text
from ...system.host import processor
from ...units import count, snake_case, some
from ..cards import VISIBLE
from ..provenance import Tree, sharing_advice, with_usage, with_wrong_source
from ..workers.environment import script_variables
from ..workers.launch import Launch
from ..workers.memory_guard import overuse
from ..workers.server import ForkServers
from .process import ScriptRun, command_for, run_script

_GUARD = Path(__file__).resolve().parents[2] / "worker/process/guarded.py"
_LARGEST = 1e100  # its square must be finite too
_REMEDY = "Run the script by hand, with the arguments at the top of its log."


class _RunFailed(Exception):
    def __init__(self, status: Status, cause: str) -> None:
        self.failure = Failure(status, cause, remedy=_REMEDY)


@dataclass(frozen=True)
class ScriptSide:
    """All that it takes to run a script as one commit has it."""

    case: ScriptCase
    python: str
    tree: Tree
    card: str | None  # the visible accelerators


class ScriptSampler:
    peak_resident = 0

    def __init__(
        self, head: ScriptSide, base: ScriptSide | None, servers: ForkServers, log: IO[bytes]
    ) -> None:
        self._head, self._base = head, base
        self._servers, self._machine, self._log = servers, servers.machine, log
        self.measurement = Measurement()

    def close(self) -> None:
        """None of a script's processes outlives its run."""

    def start(self, duel: Duel | None, has_spare_core: bool) -> None:
        self.measurement = self._probe()
        if not self.measurement.failure:
            self.measurement = replace(self.measurement, duel=duel)
            self.sample(Sampling.SCRIPT_RUN)

    def sample(self, what: Sampling) -> None:
        steps, start = [self._run_head], self._machine.clock()
        if self._base:
            steps.append(self._run_base)
        if self.measurement.printed:  # at first this side leads, to show which files it needs
            random.SystemRandom().shuffle(steps)
        for step in steps:
            step()
        self.measurement = with_usage(self.measurement, self._head.tree, _usage(self._head))
        if self._base and (duel := self.measurement.duel):
            duel = with_wrong_source(duel, self._base.tree, _usage(self._base))
            self._base = None if duel.no_base else self._base
            self.measurement = replace(self.measurement, duel=duel)
        seconds = self.measurement.timing_seconds + self._machine.clock() - start
        self.measurement = replace(self.measurement, timing_seconds=seconds)

    def _probe(self) -> Measurement:
        """Finds the kind of machine, and whether the script's device is there."""
        head, device = self._head, self._head.case.device
        if device.name == "cpu":
            machine = f"{processor()} / {count(device.threads, 'thread')}"
            return Measurement(environment=Environment(machine, torch="", python=""))
        # Only torch can tell, so a worker is asked about a model on that device.
        case = ModelCase.outside_a_spec(head.case.name, device=device, timeout=head.case.timeout)
        cache = head.tree.cache
        job = Job(Task.PROBE, case, head.tree.folder, cache, out=cache, card=head.card)
        return Launch(self._servers, head.python, job, self._log).run().measurement

    def _run_head(self) -> None:
        try:
            printed = (*self.measurement.printed, self._run(self._head))
            self.measurement = replace(self.measurement, printed=printed)
        except _RunFailed as failed:
            self.measurement = replace(self.measurement, failure=failed.failure)

    def _run_base(self) -> None:
        duel, base = self.measurement.duel, self._base
        assert duel and base
        try:
            duel = replace(duel, printed=(*duel.printed, self._run(base)))
        except _RunFailed as failed:
            used = with_usage(self.measurement, self._head.tree, _usage(self._head))
            cause = failed.failure.cause.replace(f"{base.tree.folder}/", "")
            remedy = sharing_advice(used, self._head.tree, base.tree)
            duel = replace(duel, no_base=Gap(f"it can't run on the base: {cause}", remedy))
            self._base = None
        self.measurement = replace(self.measurement, duel=duel)

    def _run(self, side: ScriptSide) -> dict[str, float]:
        case, is_full = side.case, self._log.tell() > limits.LOG_BYTES
        room = limits.LOG_BYTES // (600 if is_full else 40)  # a case has up to 600 runs

        def log(data: bytes) -> None:
            nonlocal room
            self._log.write(data[: max(room, 0)])
            room -= len(data)

        def watch(pid: int) -> None:
            self._machine.check()
            if failure := overuse(pid, case.memory_limit):
                raise _RunFailed(Status.OOM, failure.cause)

        self._machine.check()
        command = command_for(side.python, case.script, case.params)
        log(f"torchgate: {command}\n".encode(errors="backslashreplace"))
        command, folder = _guarded(command, side.tree), Path(side.tree.folder)
        variables = script_variables(case.device, folder, side.tree.cache)
        if side.card is not None:
            variables[VISIBLE] = side.card
        run = run_script(command, case.timeout, variables, (log, log), folder, watch)
        if run.failure:
            raise _RunFailed(Status.TIMEOUT if run.timed_out else Status.FAIL_TO_RUN, run.failure)
        return {snake_case(rule.name): _figure(run, rule.name) for rule in case.metrics}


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


def _guarded(command: list[str], tree: Tree) -> list[str]:
    write_text(file := Path(tree.cache, "sources.json"), codec.dumps(tree.sources))
    return [command[0], str(_GUARD), str(file), *command[1:]]


def _usage(side: ScriptSide) -> Usage | None:
    with suppress(OSError, ValueError):
        return codec.loads(Usage, Path(side.tree.cache, "sources.used").read_bytes())
    return None
