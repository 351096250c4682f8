"""Gathers the metrics that a script prints. A sample is one run on each side.

A *side* is the working tree (`head`) or the base commit, and the *duel* is the record of their
comparison. A script takes its own times, so no other case runs beside it.
"""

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
from .process import ScriptRun, command_for, run_script_async

_GUARD = Path(__file__).resolve().parents[2] / "worker/process/guarded.py"
_LARGEST = 1e100  # a choice: the statistics square a metric, which must stay a finite float
_MAX_NAMES_SHOWN = 10  # a choice: enough to spot a misspelled metric in a one-line message
# The bytes that one run may add to the log, before and after that has reached its limit.
_LOG_BYTES_PER_RUN = limits.LOG_BYTES // 40  # a choice: the first 40 runs may fill it
_LOG_BYTES_PER_LATE_RUN = limits.LOG_BYTES // 600  # a case has up to 300 pairs of runs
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
    card: str | None  # its `CUDA_VISIBLE_DEVICES`


class ScriptSampler:
    peak_resident = 0  # not measured, as a script has the machine's memory to itself

    def __init__(
        self, head: ScriptSide, base: ScriptSide | None, servers: ForkServers, log: IO[bytes]
    ) -> None:
        self.measurement = Measurement()  # all that is known so far
        self._head = head
        self._base = base  # None too once it has failed
        self._servers = servers
        self._clock = servers.machine.clock
        self._log = log

    def close(self) -> None:
        """Does nothing, since none of a script's processes outlives its run."""

    async def start(self, duel: Duel | None, *, has_spare_core: bool) -> None:
        """Takes the first sample. A spare core is of no use, as the sides never run at once."""
        self.measurement = await self._probe()
        if not self.measurement.failure:
            self.measurement = replace(self.measurement, duel=duel)
            await self.sample(Sampling.SCRIPT_RUN)

    async def sample(self, what: Sampling) -> None:
        """Runs each side once more, which is the only kind of sample that a script has."""
        start = self._clock()
        steps = [self._run_head]
        if self._base:
            steps.append(self._run_base)
        if self.measurement.printed:  # at first the working tree leads, to show the files it needs
            random.SystemRandom().shuffle(steps)
        for step in steps:
            await step()
        self.measurement = with_usage(self.measurement, self._head.tree, _usage(self._head))
        if self._base and (duel := self.measurement.duel):
            duel = with_wrong_source(duel, self._base.tree, _usage(self._base))
            if duel.no_base:
                self._base = None
            self.measurement = replace(self.measurement, duel=duel)
        seconds = self.measurement.timing_seconds + self._clock() - start
        self.measurement = replace(self.measurement, timing_seconds=seconds)

    async def _probe(self) -> Measurement:
        """Finds the kind of machine, and whether the script's device is there."""
        head = self._head
        device = head.case.device
        if device.name == "cpu":
            machine = f"{processor()} / {count(device.threads, 'thread')}"
            return Measurement(environment=Environment(machine, torch="", python=""))
        # Only torch can tell, so a worker is asked about a model on that device.
        case = ModelCase.outside_a_spec(head.case.name, device=device, timeout=head.case.timeout)
        cache = head.tree.cache
        job = Job(Task.PROBE, case, head.tree.folder, cache, out=cache, card=head.card)
        report = await Launch(self._servers, head.python, job, self._log).run_async()
        return report.measurement

    async def _run_head(self) -> None:
        try:
            metrics = await self._run(self._head)
            printed = (*self.measurement.printed, metrics)
            self.measurement = replace(self.measurement, printed=printed)
        except _RunFailed as failed:
            self.measurement = replace(self.measurement, failure=failed.failure)

    async def _run_base(self) -> None:
        duel = self.measurement.duel
        base = self._base
        assert duel and base
        try:
            metrics = await self._run(base)
            duel = replace(duel, printed=(*duel.printed, metrics))
        except _RunFailed as failed:
            used = with_usage(self.measurement, self._head.tree, _usage(self._head))
            cause = failed.failure.cause.replace(f"{base.tree.folder}/", "")
            remedy = sharing_advice(used, self._head.tree, base.tree)
            duel = replace(duel, no_base=Gap(f"it can't run on the base: {cause}", remedy))
            self._base = None
        self.measurement = replace(self.measurement, duel=duel)

    async def _run(self, side: ScriptSide) -> dict[str, float]:
        """Runs one side once and returns the case's metrics, or raises `_RunFailed`."""
        case = side.case
        is_log_full = self._log.tell() > limits.LOG_BYTES
        room = _LOG_BYTES_PER_LATE_RUN if is_log_full else _LOG_BYTES_PER_RUN

        def log(data: bytes) -> None:
            nonlocal room
            self._log.write(data[: max(room, 0)])
            room -= len(data)

        def watch_memory(pid: int) -> None:
            if failure := overuse(pid, case.memory_limit):
                raise _RunFailed(Status.OOM, failure.cause)

        command = command_for(side.python, case.script, case.params)
        log(f"torchgate: {command}\n".encode(errors="backslashreplace"))
        command = _guarded(command, side.tree)
        folder = Path(side.tree.folder)
        variables = script_variables(case.device, folder, side.tree.cache)
        if side.card is not None:
            variables[VISIBLE] = side.card
        run = await run_script_async(
            command, case.timeout, variables, (log, log), folder, watch_memory
        )
        if run.failure:
            raise _RunFailed(Status.TIMEOUT if run.timed_out else Status.FAIL_TO_RUN, run.failure)
        return {snake_case(rule.name): _metric_value(run, rule.name) for rule in case.metrics}


def _metric_value(run: ScriptRun, name: str) -> float:
    if name not in run.metrics:
        printed = some(run.metrics, _MAX_NAMES_SHOWN) or "other text"
        cause = f"it did not print the metric `{name}`, only {printed}"
        raise _RunFailed(Status.FAIL_TO_RUN, cause)
    value = run.metrics[name]
    if isinstance(value, str) or not abs(value) < _LARGEST:
        cause = f"its metric `{name}` is `{value!s:.40}`, which is no finite number"
        raise _RunFailed(Status.FAIL_TO_RUN, cause)
    return float(value)


def _guarded(command: list[str], tree: Tree) -> list[str]:
    """Returns the command wrapped in `guarded.py`, which keeps it to its own tree's code."""
    sources_file = Path(tree.cache, "sources.json")
    write_text(sources_file, codec.dumps(tree.sources))
    python, *arguments = command
    return [python, str(_GUARD), str(sources_file), *arguments]


def _usage(side: ScriptSide) -> Usage | None:
    """Reads what `guarded.py` noted of the side's last run, if it got that far."""
    with suppress(OSError, ValueError):
        return codec.loads(Usage, Path(side.tree.cache, "sources.used").read_bytes())
    return None
