"""Finds the edits to a case's baseline rows and samples that ask less of it."""

import math
from collections.abc import Iterator, Sequence

from ...catalog.metrics import COUNTS, Metric
from ...records import (
    TIME_FIGURES,
    Acceptance,
    Case,
    InputSummary,
    Metrics,
    ModelCase,
    Row,
    ScriptCase,
    Topic,
)
from ...units import snake_case, some
from ..evidence import Evidence, ModelEvidence
from ..rules.script_results import weakenings
from .spec import is_higher, is_worse, moved

# Standard errors by which another random draw of the same inputs may differ. By chance, that
# happens about twice in a billion tensors.
_CHANCE = 6


def in_baseline(case: Case, before: Sequence[Row], now: Sequence[Row]) -> Iterator[str]:
    """Yields a sentence for each way in which the rows `now` allow more than those `before`."""
    yield from in_acceptances(_acceptances(before), _acceptances(now))
    metrics_now = {row.machine: row.metrics for row in now}
    for old in before:
        if old.machine not in metrics_now:
            yield f"its baseline row for {old.machine} was removed"
        elif isinstance(case, ModelCase):
            yield from _worse_model_figures(case, old.metrics, metrics_now[old.machine])
        elif isinstance(case, ScriptCase):
            yield from _worse_script_figures(case, old.metrics, metrics_now[old.machine])
    old_machines = {row.machine for row in before}
    for row in now:
        if row.machine not in old_machines and isinstance(case, ModelCase):
            yield from _worse_than_other_machines(case, before, row.metrics)


def in_run(evidence: Evidence, rows_before: Sequence[Row]) -> Iterator[str]:
    """Yields the loosenings that only show once both commits have run."""
    base, row = evidence.measurement.base, evidence.own_row
    if base and evidence.measurement.script:
        yield from weakenings(evidence.measurement.script)
    if not base or not isinstance(evidence, ModelEvidence):
        return
    if edited := _edited_inputs(base.inputs, evidence.measurement.inputs):
        yield f"its samples were edited: {some(edited)}"
    if not row or row.machine in {old.machine for old in rows_before}:
        return
    for metric, growth in _gated_counts(evidence.case).items():
        on_base, stored = evidence.base_count(metric), row.metrics.get(metric.name)
        if on_base and stored and stored > on_base.value * growth:
            yield f"in a new baseline row, {moved(metric.name, on_base.value, stored)}"


def in_acceptances(
    before: Sequence[Acceptance], now: Sequence[Acceptance], *, has_rows: bool = True
) -> Iterator[str]:
    """Yields a sentence for each new acceptance. A figure that amends a row is told with that."""
    for acceptance in now:
        if acceptance in before:
            continue
        if acceptance.topic is Topic.SLOWDOWN and acceptance.amount:
            yield f"a slowdown of up to {acceptance.amount:.2f}x was accepted"
        elif not acceptance.figure:
            yield "a difference from the base was accepted, which a reviewer should confirm"
        elif not has_rows and acceptance.figure[0] not in TIME_FIGURES:
            yield f"a worse `{acceptance.figure[0]}` was accepted"


def _acceptances(rows: Sequence[Row]) -> list[Acceptance]:
    return [acceptance for row in rows for acceptance in row.acceptances]


def _gated_counts(case: ModelCase) -> dict[Metric, float]:
    """Returns the counts that can block, each with the factor by which it may grow."""
    factors = {}
    for metric in COUNTS:
        allowed = case.thresholds.get(metric.change) if metric.change else 0
        if allowed is not None:
            factors[metric] = 1 + allowed
    return factors


def _worse_model_figures(case: ModelCase, before: Metrics, now: Metrics) -> Iterator[str]:
    names = [metric.name for metric in _gated_counts(case)]
    if case.device.dedicated:
        names.append("abs_latency")
    for name in names:
        if is_higher(before.get(name), now.get(name)):
            yield f"baseline {moved(name, before.get(name), now.get(name))}"
    if case.is_own_reference:
        return
    noise = 1 + case.thresholds.slowdown  # by which a rewritten row may differ
    for name in ("speedup", "speedup_low"):
        old, new = before.get(name), now.get(name)
        if old and (new or 0) * noise < old:
            yield f"baseline {moved(name, old, new)}"
            return


def _worse_script_figures(case: ScriptCase, before: Metrics, now: Metrics) -> Iterator[str]:
    for rule in case.metrics:
        if rule.change is None:  # it isn't gated against the baseline
            continue
        column = snake_case(rule.name)
        old, new = before.scores.get(column), now.scores.get(column)
        is_noise = old and new is not None and abs(new / old - 1) <= rule.change
        if not is_noise and is_worse(rule, old, new):
            yield f"baseline {moved(rule.name, old, new)}"


def _worse_than_other_machines(
    case: ModelCase, others: Sequence[Row], new: Metrics
) -> Iterator[str]:
    """A machine's first row replaces the counts that it used to take from other machines' rows."""
    for metric, growth in _gated_counts(case).items():
        stored = [row.metrics.get(metric.name) for row in others]
        counts = [count for count in stored if count is not None]
        if not counts:
            continue
        usual = min(counts) if metric.is_portable else max(counts)
        if is_higher(usual * growth, new.get(metric.name)):
            yield f"baseline {moved(metric.name, usual, new.get(metric.name))}"


def _edited_inputs(before: Sequence[InputSummary], now: Sequence[InputSummary]) -> list[str]:
    """Returns the paths of the inputs that are gone or changed. Further ones are only stricter."""
    by_path = {item.path: item for item in now}
    return [
        old.path
        for old in before
        if old.path not in by_path or not _may_be_another_draw(old, by_path[old.path])
    ]


def _may_be_another_draw(old: InputSummary, new: InputSummary) -> bool:
    is_constant, was_constant = new.std == 0, old.std == 0
    if old.form != new.form or is_constant != was_constant:
        return False
    if old.size == 1:  # one number says nothing about its distribution
        return True
    standard_error = math.sqrt(2 / max(1, old.size)) * max(old.std, new.std)
    return max(abs(new.mean - old.mean), abs(new.std - old.std)) <= _CHANCE * standard_error
