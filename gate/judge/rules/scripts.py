"""Findings about the metrics that a script prints.

A metric that is the same in every run is steady, and is gated like a count: against the base or the
baseline. Any other is gated like a latency: in a duel, or against a dedicated runner's baseline.
"""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ...records import SCORE_PREFIX, Acceptance, Effect, Finding, Kind, MetricRule, Topic
from ...stats import LARGE, LOOKS, Figure, Outcome, keep_sampling, linear_estimate
from ...units import count, rounded_up, significant, snake_case, some
from ..evidence import ScriptEvidence
from ..findings import for_outcome

_STEADY_RUNS = 2  # the fewest that can show a metric to be the same in every run
_TINY = 1e-12  # far above float64's rounding. Any step away from zero is then a large change


@dataclass(frozen=True)
class _Metric:
    """One metric's values in each run so far."""

    rule: MetricRule
    value: float  # the median
    values: Sequence[float]
    base_values: Sequence[float]  # one for each of `values`, or none
    is_steady: bool
    stored: float | None  # the baseline's value
    trusts_stored: bool  # whether that is the value to gate against

    @property
    def sign(self) -> int:
        """The factor that makes more always worse."""
        return -1 if self.rule.higher_is_better else 1

    @property
    def is_duelled(self) -> bool:
        return bool(self.base_values) and not self.trusts_stored

    @property
    def earlier_values(self) -> Sequence[float]:
        """What each run's value is compared with. Empty if there is nothing."""
        if self.is_duelled:
            return self.base_values
        return [] if self.stored is None else [self.stored] * len(self.values)


def findings(evidence: ScriptEvidence) -> Iterator[Finding]:
    for metric in _judgeable(evidence):
        yield from _against_target(metric, evidence)
        yield from _against_earlier(metric, evidence)


def needs_another_run(evidence: ScriptEvidence) -> bool:
    if not evidence.case.metrics:
        return False
    figures = []
    for metric in _judgeable(evidence):
        figures.append(_target_figure(metric, evidence))
        if metric.is_duelled or metric.trusts_stored:
            figures.append(_loss_figure(metric, evidence))
    outcomes = {figure.outcome for figure in figures if figure}
    # Two coarse timings may agree by chance, which must not be enough to block.
    if all(metric.is_steady for metric in _metrics(evidence)) and Outcome.MISSED not in outcomes:
        return False
    return keep_sampling(
        len(evidence.measurement.printed),
        clear=not any(outcome.is_undecided for outcome in outcomes),
        budgets_spent=evidence.measurement.timing_seconds / evidence.case.timing_budget,
        is_large=Outcome.TOO_LARGE in outcomes,
    )


def ungated(evidence: ScriptEvidence) -> Iterator[str]:
    without_base = [
        m for m in _metrics(evidence) if m.rule.change is not None and not m.base_values
    ]
    if names := [m.rule.name for m in without_base if m.is_steady and m.stored is None]:
        yield f"No baseline for {some(names)}. Give the spec a `baseline`, and accept a run."
    if names := [m.rule.name for m in without_base if not m.is_steady and not m.trusts_stored]:
        yield (
            f"Varies between runs, and was not compared: {some(names)}. That takes a duel with "
            "`--base REF`, or a `dedicated` runner's baseline row."
        )


def _metrics(evidence: ScriptEvidence) -> list[_Metric]:
    return [_metric(rule, evidence) for rule in evidence.case.metrics]


def _judgeable(evidence: ScriptEvidence) -> list[_Metric]:
    return [m for m in _metrics(evidence) if m.is_steady or len(m.values) >= LOOKS[0]]


def _metric(rule: MetricRule, evidence: ScriptEvidence) -> _Metric:
    key, base = snake_case(rule.name), evidence.measurement.base
    values = [run[key] for run in evidence.measurement.printed]
    base_values = [run[key] for run in base.printed if key in run] if base else []
    if len(base_values) != len(values):  # the base doesn't print this one
        base_values = []
    is_steady = len(values) >= _STEADY_RUNS and len(set(values)) == 1 and len(set(base_values)) <= 1
    worst = min if rule.higher_is_better else max

    if is_steady and base_values:
        # Beside a duel, a stored value only counts as the acceptance of a worse one. So any
        # machine's row will do, though it may hold a coarse timing.
        scores = [row.metrics.scores for row in evidence.rows or ()]
        in_rows = [row[key] for row in scores if key in row]
        stored = worst([*in_rows, *evidence.accepted_figures(SCORE_PREFIX + key)], default=None)
        trusts_stored = stored is not None and worst(stored, base_values[0]) != base_values[0]
    else:
        stored = evidence.stored.scores.get(key)
        is_repeatable = is_steady or evidence.case.device.dedicated
        trusts_stored = stored is not None and is_repeatable and not base_values
    value = evidence.metrics.scores.get(key, 0.0)
    return _Metric(rule, value, values, base_values, is_steady, stored, trusts_stored)


def _target_figure(metric: _Metric, evidence: ScriptEvidence) -> Figure | None:
    if metric.rule.target is None:
        return None
    interval = linear_estimate(metric.values, evidence.timed_cases)
    return Figure(interval, metric.rule.target, metric.rule.higher_is_better)


def _loss_figure(metric: _Metric, evidence: ScriptEvidence) -> Figure | None:
    """Returns the share by which the metric is worse than before, against what is allowed."""
    earlier = metric.earlier_values
    if metric.rule.change is None or not earlier:
        return None
    scale = max(abs(statistics.fmean(earlier)), _TINY)
    pairs = zip(metric.values, earlier, strict=True)
    losses = [metric.sign * (now - before) / scale for now, before in pairs]

    accepted = None
    accepted_ratio = evidence.accepted_amount(Topic.SLOWDOWN)
    if accepted_ratio and metric.is_duelled and not metric.is_steady:
        accepted = accepted_ratio - 1
    # A rate that falls by a fifth takes a quarter longer.
    large = 1 - 1 / LARGE if metric.rule.higher_is_better else LARGE - 1
    return Figure(
        linear_estimate(losses, evidence.timed_cases),
        metric.rule.change + _TINY,
        noise_threshold=0 if metric.is_duelled else None,
        accepted=accepted,
        too_large=large + (accepted or 0),
    )


def _against_target(metric: _Metric, evidence: ScriptEvidence) -> Iterator[Finding]:
    figure = _target_figure(metric, evidence)
    if figure and figure.outcome is not Outcome.MET:
        remedy = "This target is set in the spec. If it is too hard, change it there."
        yield for_outcome(figure.outcome, replace(_miss(metric, figure.limit), remedy=remedy))


def _against_earlier(metric: _Metric, evidence: ScriptEvidence) -> Iterator[Finding]:
    figure = _loss_figure(metric, evidence)
    if not figure:
        return
    loss, before = figure.interval, statistics.fmean(metric.earlier_values)
    moved = f"`{metric.rule.name}` went from {_spell(before)} to {_spell(metric.value)}"
    if not metric.is_duelled and not metric.trusts_stored:
        if loss.value > figure.limit:
            advice = "" if evidence.measurement.duel else ": `--base` would settle it"
            message = f"{moved}, which is only a suspicion{advice}"
            yield Finding(Kind.METRIC, Effect.INFORMS, message, metric.value, before)
    elif figure.outcome is Outcome.ACCEPTED:
        yield Finding(Kind.METRIC, Effect.INFORMS, f"worse, as accepted: {moved}")
    elif figure.outcome is not Outcome.MET:
        miss = _regression(metric, figure, before, evidence)
        yield for_outcome(figure.outcome, miss, evidence.is_strict)
    elif loss.high < -figure.limit:
        yield Finding(Kind.METRIC, Effect.IMPROVES, moved, metric.value, before, acceptable=True)


def _regression(
    metric: _Metric, figure: Figure, before: float, evidence: ScriptEvidence
) -> Finding:
    allowed = max(figure.limit, figure.accepted or 0)
    miss = _miss(metric, target=before + metric.sign * allowed * abs(before))
    source = "base" if metric.is_duelled else "baseline"
    lead = f"The {source} has {_spell(before)}, and {allowed * 100:.3g}% worse is allowed."
    acceptance = evidence.acceptance_of(SCORE_PREFIX + snake_case(metric.rule.name), metric.value)
    if metric.is_duelled and not metric.is_steady:  # a steady value is accepted by storing it
        loss = figure.interval
        ratio = min(1 + loss.high, (1 + loss.value) * (1 + figure.limit))
        acceptance = Acceptance(Topic.SLOWDOWN, rounded_up(ratio))
    return replace(miss, detail=f"{lead} {miss.detail}", acceptable=True, acceptance=acceptance)


def _miss(metric: _Metric, target: float) -> Finding:
    value = metric.value
    sign = "<" if value < target else ">"
    distance = f"; {(value - target) / abs(target):+.1%} from target" if target else ""
    message = f"`{metric.rule.name}` {_spell(value)} ({sign} {_spell(target)}{distance})"
    runs, low, high = count(len(metric.values), "run"), min(metric.values), max(metric.values)
    if low == high:
        detail = f"It was the same in {runs}."
    else:
        detail = f"In {runs} it lay between {_spell(low)} and {_spell(high)}."
    return Finding(Kind.METRIC, Effect.BLOCKS, message, value, target, detail)


def _spell(value: float) -> str:
    return significant(value, 5)
