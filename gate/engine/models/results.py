"""Compares a model's results with the base's. That runs in eager, so once for all its backends."""

import asyncio
import shutil
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ...protocol import Task
from ...records import Backend, Duel, Gap, Measurement, Results, ResultsChange, codec
from ..machine import Machine
from ..workers.launch import Launch


class _Identity(NamedTuple):
    """All that one side's results can depend on."""

    python: str
    folder: str
    case: str
    has_first_signature: bool


_Key = tuple[_Identity, _Identity]  # the working tree's and the base's
_Outcome = ResultsChange | Gap | None  # a gap says why there is no comparison


class Comparisons:
    """The comparisons of one run. A case waits for one that another case has under way."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._outcomes: dict[_Key, _Outcome] = {}
        self._locks: defaultdict[_Key, asyncio.Lock] = defaultdict(asyncio.Lock)

    def is_needed(self, found: Measurement, duel: Duel) -> bool:
        """Tells whether workers must compare, as no fingerprints show identical results."""
        own = found.fingerprint
        return not (own and own.results and own == duel.fingerprint)

    def add_to(self, duel: Duel, found: Measurement, head: Launch, base: Launch) -> Duel:
        """Returns the duel with how the results changed, or with why that is not known."""
        return self._machine.run(self.add_to_async(duel, found, head, base))

    async def add_to_async(
        self, duel: Duel, found: Measurement, head: Launch, base: Launch
    ) -> Duel:
        if not self.is_needed(found, duel):
            no_backward = found.fingerprint.no_backward if found.fingerprint else ""
            return replace(duel, results=ResultsChange(Results.IDENTICAL, no_backward=no_backward))
        head = _in_eager(head)
        base = _in_eager(base)
        key = (_identity(head), _identity(base))
        async with self._locks[key]:
            await self._machine.pass_gate()
            if key not in self._outcomes:
                is_same = _has_same_weights(found, duel) and not head.job.has_first_signature
                self._outcomes[key] = await _compare(head, base, has_same_weights=is_same)
        outcome = self._outcomes[key]
        if isinstance(outcome, Gap):
            return replace(duel, no_results=outcome)
        return replace(duel, results=outcome)


def _has_same_weights(found: Measurement, duel: Duel) -> bool:
    """Tells whether both sides have the same weights and the same inputs."""
    now, before = found.fingerprint, duel.fingerprint
    if not now or not before:
        return False
    return now.weights == before.weights and now.inputs == before.inputs


async def _compare(head: Launch, base: Launch, *, has_same_weights: bool) -> _Outcome:
    """Runs the base and then the working tree, so that only one is in memory at a time."""
    folder = Path(head.job.cache).with_name("exchange")

    def exchanging(side: Launch, task: Task) -> Launch:
        job = replace(side.job, task=task, exchange=str(folder), has_same_weights=has_same_weights)
        return side.with_job(job)

    try:
        recorded = await exchanging(base, Task.RECORD).run_async()
        if failure := recorded.measurement.failure:
            return Gap(f"in the base, {failure.status}: {failure.cause}")
        compared = await exchanging(head, Task.COMPARE).run_async()
        if failure := compared.measurement.failure:
            return Gap(f"in this tree, {failure.status}: {failure.cause}")
        return compared.change
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _in_eager(launch: Launch) -> Launch:
    """Returns the launch without anything that concerns only its backend."""
    case = launch.job.case
    ignored = tuple(rule for rule in case.outputs if rule.ignore)
    case = replace(
        case, backend=Backend("eager", "eager"), outputs=ignored, onnx_file=None, quality=None
    )
    return launch.with_job(replace(launch.job, case=case, kernels=None))


def _identity(launch: Launch) -> _Identity:
    job = launch.job
    default_thresholds = type(job.case.thresholds)()
    case = replace(job.case, id="", thresholds=default_thresholds, known_failures=())
    return _Identity(launch.python, job.folder, codec.dumps(case), job.has_first_signature)
