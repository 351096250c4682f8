"""Findings about what a script printed.

A metric that is the same in every run is gated like a count, and any other like a latency.
"""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...records import Effect, Finding, Kind, MetricRule
from ...stats import LARGE, LOOKS, Estimate, keep_sampling, linear_estimate
from ...units import count, significant, snake_case, some
from ..evidence import Evidence

_STEADY_RUNS = 2
_TINY = 1e-12  # so that any step away from zero is a large change, and rounding is none


def findings(evidence: Evidence) -> Iterator[Finding]:
    for rule in evidence.case.script_metrics:
        metric = _Metric(rule, evidence)
        if metric.is_steady or len(metric.values) >= LOOKS[0]:
            yield from metric.against_target()
            yield from metric.against_earlier()


def needs_another_run(evidence: Evidence) -> bool:
    measurement, found = evidence.measurement, list(findings(evidence))
    effects = {finding.effect for finding in found}
    metrics = (_Metric(rule, evidence) for rule in evidence.case.script_metrics)
    # Two coarse timings may agree by chance, which must not be enough to block.
    if all(metric.is_steady for metric in metrics) and Effect.BLOCKS not in effects:
        return False
    spent = measurement.timing_seconds / evidence.case.timing_budget
    is_large = any(finding.since > 1 for finding in found)
    return keep_sampling(len(measurement.printed), Effect.UNDECIDED not in effects, spent, is_large)


def ungated(evidence: Evidence) -> Iterator[str]:
    metrics = [_Metric(rule, evidence) for rule in evidence.case.script_metrics]
    alone = [m for m in metrics if m.rule.change is not None and not m.base_values]
    if names := [m.rule.name for m in alone if m.is_steady and m.stored is None]:
        yield f"No baseline for {some(names)}. Give the spec a `baseline`, and accept a run."
    if names := [m.rule.name for m in alone if not m.is_steady and not m.trusts_stored]:
        yield (
            f"Varies between runs, and was not compared: {some(names)}. That takes a duel with "
            "`--base REF`, or a `dedicated` runner's baseline row."
        )


class _Metric:
    def __init__(self, rule: MetricRule, evidence: Evidence) -> None:
        self.rule, self._evidence = rule, evidence
        self._sign = -1 if rule.higher_is_better else 1  # so that more is always worse
        duel, key = evidence.measurement.duel, snake_case(rule.name)
        self.values = [run[key] for run in evidence.measurement.printed]
        base_runs = duel.printed if duel and not duel.obstacle else ()
        self.base_values = [run[key] for run in base_runs if key in run]
        if len(self.base_values) != len(self.values):  # the base doesn't print this one
            self.base_values = []
        self.is_steady = len(self.values) >= _STEADY_RUNS and all(
            len(set(values)) <= 1 for values in (self.values, self.base_values)
        )
        # Another machine's row may hold a coarse timing, so it can only excuse what a duel shows.
        rows = evidence.rows if self.is_steady and self.base_values else [evidence.own_row]
        stored = (
            row.metrics.scores[key] for row in rows or () if row and key in row.metrics.scores
        )
        self.stored = max(stored, key=lambda value: self._sign * value, default=None)
        self.trusts_stored = self.stored is not None and self._is_repeatable()

    def _is_repeatable(self) -> bool:
        if not self.base_values:
            return self.is_steady or self._evidence.case.device.dedicated
        # Beside a duel, a stored value only counts as the acceptance of a worse one.
        return self.is_steady and self._sign * ((self.stored or 0) - self.base_values[0]) > 0

    def against_target(self) -> Iterator[Finding]:
        if (target := self.rule.target) is None:
            return
        excess = self._span([self._sign * (value - target) for value in self.values])
        if excess.high > 0:
            effect = Effect.BLOCKS if excess.sure_low > 0 else Effect.UNDECIDED
            remedy = "This target is set in the spec. If it is too hard, change it there."
            yield self._miss(effect, target, self._runs(), remedy=remedy)

    def against_earlier(self) -> Iterator[Finding]:
        is_duel = bool(self.base_values) and not self.trusts_stored
        earlier = self.base_values if is_duel else [self.stored] * len(self.values)
        if self.rule.change is None or earlier[0] is None:
            return
        befores = [value for value in earlier if value is not None]
        before = statistics.fmean(befores)
        scale = max(abs(before), _TINY)
        pairs = zip(self.values, befores, strict=True)
        loss = self._span([self._sign * (now - then) / scale for now, then in pairs])
        is_noisy_duel = is_duel and not self.is_steady
        accepted = (self._evidence.allowance or 1) - 1 if is_noisy_duel else 0
        allowed = max(self.rule.change, accepted) + _TINY
        moved = f"`{self.rule.name}` went from {_spell(before)} to {_spell(self._value)}"
        if not is_duel and not self.trusts_stored:
            if loss.value > allowed:
                message = f"{moved}, which is only a suspicion"
                message += "" if self._evidence.measurement.duel else ": `--base` would settle it"
                yield Finding(Kind.METRIC, Effect.INFORMS, message, self._value, before)
        elif loss.high > allowed and not (loss.sure_low > 0 and loss.value <= accepted):
            # As in any duel, it is enough that the change is real, and its estimate too large.
            blocks = loss.value > allowed and loss.sure_low > (accepted if is_duel else allowed)
            source = "base" if is_duel else "baseline"
            detail = (
                f"The {source} has {_spell(before)}, and {allowed * 100:.3g}% worse is allowed. "
                + self._runs()
            )
            target = before + self._sign * allowed * abs(before)
            effect = Effect.BLOCKS if blocks else Effect.UNDECIDED
            most = min(1 + loss.high, (1 + loss.value) * (1 + self.rule.change))
            allowance = most if blocks and is_noisy_duel else None
            finding = self._miss(effect, target, detail, acceptable=blocks, allowance=allowance)
            # A rate that falls by a fifth takes a quarter longer.
            large = (1 - 1 / LARGE if self.rule.higher_is_better else LARGE - 1) + accepted
            yield replace(finding, since=2 if loss.value > large and not blocks else 1)
        elif loss.high < -self.rule.change - _TINY:
            yield Finding(Kind.METRIC, Effect.IMPROVES, moved, self._value, before, acceptable=True)
        elif loss.value > self.rule.change + _TINY:
            yield Finding(Kind.METRIC, Effect.INFORMS, f"worse, as accepted: {moved}")

    @property
    def _value(self) -> float:
        return self._evidence.metrics.scores[snake_case(self.rule.name)]

    def _span(self, values: Sequence[float]) -> Estimate:
        return linear_estimate(values, self._evidence.timed_cases)

    def _runs(self) -> str:
        runs, low, high = count(len(self.values), "run"), min(self.values), max(self.values)
        if low == high:
            return f"It was the same in {runs}."
        return f"In {runs} it lay between {_spell(low)} and {_spell(high)}."

    def _miss(
        self,
        effect: Effect,
        target: float,
        detail: str,
        remedy: str = "",
        acceptable: bool = False,
        allowance: float | None = None,
    ) -> Finding:
        value = self._value
        distance = f"; {(value - target) / abs(target):+.1%} from target" if target else ""
        against = f"{'<' if value < target else '>'} {_spell(target)}{distance}"
        message = f"`{self.rule.name}` {_spell(value)} ({against})"
        return Finding(
            Kind.METRIC, effect, message, value, target, detail, remedy, acceptable, allowance
        )


def _spell(value: float) -> str:
    return significant(value, 5)
