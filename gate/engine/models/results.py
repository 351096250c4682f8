"""Compares a model's results with the base's: once, whichever backends it runs on."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...protocol import Task
from ...records import Backend, Duel, Gap, Measurement, Results, ResultsChange, codec
from ..machine import MachineLock
from ..workers.launch import Launch

_NAP_SECONDS = 0.05


class Comparisons:
    def __init__(self, machine: MachineLock) -> None:
        self._machine = machine
        self._done: dict[str, dict[str, Any] | None] = {}  # None while one is under way

    def is_needed(self, found: Measurement, duel: Duel) -> bool:
        own = found.fingerprint
        return not (own and own.results and own == duel.fingerprint)

    def add_to(self, duel: Duel, found: Measurement, head: Launch, base: Launch) -> Duel:
        if not self.is_needed(found, duel):
            no_backward = found.fingerprint.no_backward if found.fingerprint else ""
            return replace(duel, results=ResultsChange(Results.IDENTICAL, no_backward=no_backward))
        head, base = (_in_eager(launch) for launch in (head, base))
        sides = [(side.python, side.job.folder, _identity(side)) for side in (head, base)]
        key = repr((sides, head.job.has_first_signature))
        while key in self._done and self._done[key] is None:
            self._machine.wait([], _NAP_SECONDS)
        if key not in self._done:
            self._done[key] = None
            now, before = found.fingerprint, duel.fingerprint
            is_same = (
                now and before and (now.weights, now.inputs) == (before.weights, before.inputs)
            )
            self._done[key] = _compare(
                head, base, bool(is_same) and not head.job.has_first_signature
            )
        return replace(duel, **self._done[key] or {})


def _compare(head: Launch, base: Launch, has_same_weights: bool) -> dict[str, Any]:
    """One after the other, so that no more memory is needed than for one."""
    folder = Path(head.job.cache).with_name("exchange")
    try:
        for side, task, name in (
            (base, Task.RECORD, "the base"),
            (head, Task.COMPARE, "this tree"),
        ):
            report = side.doing(
                task=task, exchange=str(folder), has_same_weights=has_same_weights
            ).run()
            if failure := report.measurement.failure:
                return {"no_results": Gap(f"in {name}, {failure.status}: {failure.cause}")}
        return {"results": report.change}
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _in_eager(launch: Launch) -> Launch:
    case = launch.job.case
    ignored = tuple(rule for rule in case.outputs if rule.ignore)
    case = replace(
        case, backend=Backend("eager", "eager"), outputs=ignored, onnx_file=None, quality=None
    )
    return launch.doing(case=case, kernels=None)


def _identity(launch: Launch) -> str:
    case = launch.job.case
    return codec.dumps(replace(case, id="", thresholds=type(case.thresholds)(), known_failures=()))
