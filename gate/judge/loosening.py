"""The ways in which a change asks less of itself than its base did.

Every edit to what judges a case counts, unless it is provably stricter. So a new key is covered
before anyone has thought of it here.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ..catalog.metrics import COUNTS, METRICS, Metric
from ..records import (
    ANY_DTYPE,
    Case,
    CaseResult,
    Demand,
    Effect,
    Finding,
    InputSummary,
    Kind,
    Loosening,
    MetricRule,
    Metrics,
    OutputRule,
    Row,
    Status,
    Verdict,
)
from ..units import significant, snake_case, some
from .evidence import Evidence

_CHANCE = 6  # standard errors by which another draw of the same inputs may differ


def _is_higher(before: float | None, now: float | None) -> bool:
    """No limit at all is the highest."""
    return before is not None and (now is None or now > before)


def _is_lower_limit(before: Any, now: Any) -> bool:
    return not _is_higher(before, now)


def _is_higher_floor(before: Any, now: Any) -> bool:
    return bool((now or 0) >= (before or 0))


def _has_more(before: Any, now: Any) -> bool:
    return all(item in now for item in before)


def _has_fewer(before: Any, now: Any) -> bool:
    return _has_more(now, before)


def _is_tighter(before: dict[str, float], now: dict[str, float]) -> bool:
    return before.keys() == now.keys() and all(now[dtype] <= before[dtype] for dtype in now)


def _are_tighter_rules(before: Sequence[OutputRule], now: Sequence[OutputRule]) -> bool:
    """Dropping a rule is only stricter if it did nothing but excuse."""
    kept = [rule for rule in before if rule in now or rule.tolerance or not rule.is_elementwise]
    return len(kept) == len(now) and all(
        replace(old, tolerance={}, cosine=None, agreement=1, kl=None)
        == replace(new, tolerance={}, cosine=None, agreement=1, kl=None)
        and _is_tighter(old.tolerance, new.tolerance)
        and bool(old.cosine) == bool(new.cosine)
        and (new.cosine or 0) >= (old.cosine or 0)
        and bool(old.kl) == bool(new.kl)
        and (new.kl or 0) <= (old.kl or 0)
        and new.agreement >= old.agreement
        for old, new in zip(kept, now, strict=True)
    )


def _are_wider(before: Any, now: Any) -> bool:
    return all(
        any(
            (d.name, d.axes) == (old.name, old.axes) and d.min <= old.min and d.max >= old.max
            for d in now
        )
        for old in before
    )


def _are_harder_metrics(before: Sequence[MetricRule], now: Sequence[MetricRule]) -> bool:
    rules = {(rule.name, rule.higher_is_better): rule for rule in now}
    return all(
        (new := rules.get((old.name, old.higher_is_better)))
        and not _is_worse(old, old.target, new.target)
        and not _is_higher(old.change, new.change)
        for old in before
    )


_LIMITS = (
    *(key for metric in METRICS for key in (metric.change, metric.budget)),
    *("slowdown", "latency_ms", "compile_seconds", "timeout", "memory_limit"),
    *("allow_nan", "optional", "functional", "tf32"),
)
_FLOORS = (
    *("speedup", "scale", "timing_budget", "steps", "new_tokens", "version"),
    *("block_inconclusive", "dedicated", "stored_outputs", "fullgraph", "contract"),
)
# By key: whether going from one value to another asks at least as much.
_IS_STRICTER: dict[str, Callable[[Any, Any], bool]] = {
    **dict.fromkeys(_LIMITS, _is_lower_limit),
    **dict.fromkeys(_FLOORS, _is_higher_floor),
    **dict.fromkeys(("id", "name", "keep", "hub"), lambda before, now: True),
    "percentile": lambda before, now: (now or 50) >= (before or 50),
    "pjrt_device": lambda before, now: before is None,
    "quality": lambda old, new: (
        old and new and new.drop <= old.drop and replace(old, drop=new.drop) == new
    ),
    "prompts": lambda before, now: bool(before) and _has_more(before, now),
    "checks": _has_more,
    "results": lambda before, now: list(Demand).index(now) <= list(Demand).index(before),
    "samples": lambda before, now: bool(before) and _has_more(before, now),
    "known_failures": _has_fewer,
    "tolerance": _is_tighter,
    "outputs": _are_tighter_rules,
    "dynamic": _are_wider,
    "script_metrics": _are_harder_metrics,
}


def in_spec(before: Case, now: Case | None) -> Iterator[str]:
    if before.skip:
        return
    if now is None or now.skip:
        yield f"now skipped ({now.skip})" if now else "removed from the spec"
        return
    old, new = _settings(before), _settings(now)
    for key in old | new:
        values = old.get(key), new.get(key)
        if values[0] != values[1] and not (key in _IS_STRICTER and _IS_STRICTER[key](*values)):
            yield moved(key, *values)


def _settings(case: Case) -> dict[str, Any]:
    """Flat, under the names of the spec's keys."""
    parts = case.device, case.thresholds, case.training, case.generation, case.backend
    settings = {k: v for part in (*parts, case) for k, v in vars(part).items() if v not in parts}
    settings |= settings.pop("more")
    options = {"functional": False} | settings.pop("options")
    options = {
        key if key in _IS_STRICTER and key != "dynamic" else f"backend's {key}": value
        for key, value in options.items()
    }
    pretrained = case.hub and case.hub.pretrained
    return (
        settings
        | options
        | {"optional": case.is_optional, "device": case.device.name, "pretrained": pretrained}
    )


def in_run(evidence: Evidence, rows_before: Sequence[Row]) -> Iterator[str]:
    """What only running both sides shows."""
    duel, row = evidence.measurement.duel, evidence.own_row
    if not duel or duel.obstacle:
        return
    if edited := _edited_inputs(duel.inputs, evidence.measurement.inputs):
        yield f"its samples were edited: {some(edited)}"
    if row and row.machine not in {old.machine for old in rows_before}:
        for metric, room in _gated(evidence.case):
            base, value = evidence.base_count(metric), row.metrics.get(metric.name)
            if base and value and value > base.value * room:
                yield f"in a new baseline row, {moved(metric.name, base.value, value)}"


def _edited_inputs(before: Sequence[InputSummary], now: Sequence[InputSummary]) -> list[str]:
    """Further samples are stricter, and another draw of the same ones is no edit."""

    def is_alike(old: InputSummary, new: InputSummary) -> bool:
        room = _CHANCE * math.sqrt(2 / max(1, old.size)) * max(old.std, new.std)
        is_near = max(abs(new.mean - old.mean), abs(new.std - old.std)) <= room
        return (
            old.form == new.form and (is_near or old.size == 1) and bool(old.std) == bool(new.std)
        )

    by_path = {item.path: item for item in now}
    return [
        old.path
        for old in before
        if old.path not in by_path or not is_alike(old, by_path[old.path])
    ]


def _gated(case: Case) -> list[tuple[Metric, float]]:
    """The counts that can block, each with the factor by which it may grow."""
    changes = ((m, case.thresholds.get(m.change) if m.change else 0) for m in COUNTS)
    return [(metric, 1 + change) for metric, change in changes if change is not None]


def in_baseline(case: Case, before: Sequence[Row], now: Sequence[Row]) -> Iterator[str]:
    marks = {mark for row in before for mark in row.marks}
    for row in now:
        if row.allowance and row.allowance.mark not in marks:
            yield f"a slowdown of up to {row.allowance.ratio:.2f}x was accepted"
        if row.acceptance and row.acceptance.mark not in marks:
            yield "a difference from the base was accepted, which a reviewer should confirm"
    rows = {row.machine: row.metrics for row in now}
    for old in before:
        if old.machine not in rows:
            yield f"its baseline row for {old.machine} was removed"
        else:
            yield from _worse(case, old.metrics, rows[old.machine])
    # A row for another machine overrides the counts that this machine would have borrowed.
    for machine in rows.keys() - {row.machine for row in before}:
        for metric, room in _gated(case):
            counts = [n for row in before if (n := row.metrics.get(metric.name)) is not None]
            usual = (min if metric.is_portable else max)(counts, default=None)
            if usual is not None and _is_higher(
                usual * room, value := rows[machine].get(metric.name)
            ):
                yield f"baseline {moved(metric.name, usual, value)}"


def enforce(results: Sequence[CaseResult], loosened: Sequence[Loosening]) -> list[CaseResult]:
    """Fails each loosened case, also one that did not run."""
    by_id = {result.id: result for result in results}
    remedy = "This job fails when a change weakens the gate. Make that edit in a change of its own."
    for item in loosened:
        absent = CaseResult(item.id, item.name, "", "", Status.REMOVED, Verdict.FAIL, Metrics(), ())
        result = by_id.get(item.id, absent)
        finding = Finding(Kind.LOOSENED, Effect.BLOCKS, f"loosened: {item.message}", remedy=remedy)
        by_id[item.id] = replace(result, verdict=Verdict.FAIL, findings=(*result.findings, finding))
    return list(by_id.values())


def moved(name: str, before: object, now: object) -> str:
    if isinstance(before, tuple) and isinstance(now, tuple):
        pairs = ("lost", before, now), ("gained", now, before)
        parts = [
            f"{verb} {_spell(odd)}"
            for verb, one, other in pairs
            if (odd := tuple(i for i in one if i not in other))
        ]
        return f"`{name}` {' and '.join(parts) or 'is in another order'}"
    return f"`{name}` went from {_spell(before)} to {_spell(now)}"


def _spell(value: Any) -> str:
    if dataclasses.is_dataclass(value):
        title, *settings = ((f, getattr(value, f.name)) for f in dataclasses.fields(value))
        given = {f.name: item for f, item in settings if item != {} and item != f.default}
        return f"`{title[1]}` {_spell(given)}" if given else f"`{title[1]}`"
    if isinstance(value, dict) and value:
        pairs = ", ".join(f"{key}: {_spell(item)}" for key, item in value.items())
        return _spell(value[ANY_DTYPE]) if list(value) == [ANY_DTYPE] else f"{{{pairs}}}"
    if isinstance(value, tuple):
        return ", ".join(map(_spell, value))
    if isinstance(value, bool) or value in (None, {}):
        return "none" if value == {} else str(value).lower()
    return significant(value, 6) if isinstance(value, float) else str(value)


def _is_worse(rule: MetricRule, before: float | None, now: float | None) -> bool:
    sign = -1 if rule.higher_is_better else 1
    return _is_higher(before and sign * before, now and sign * now)


def _worse(case: Case, before: Metrics, now: Metrics) -> Iterator[str]:
    for rule in case.script_metrics:
        old, new = (metrics.scores.get(snake_case(rule.name)) for metrics in (before, now))
        if old and new is not None and abs(new / old - 1) <= (rule.change or 0):
            continue  # a rewritten row has noise
        if rule.change is not None and _is_worse(rule, old, new):
            yield f"baseline {moved(rule.name, old, new)}"
    for name in [m.name for m, _ in _gated(case)] + ["abs_latency"] * case.device.dedicated:
        if _is_higher(before.get(name), now.get(name)):
            yield f"baseline {moved(name, before.get(name), now.get(name))}"
    for name in () if case.is_own_reference else ("speedup", "speedup_low"):
        old, new = getattr(before, name), getattr(now, name)
        if old and (new or 0) * (1 + case.thresholds.slowdown) < old:  # a rewritten row has noise
            yield f"baseline {moved(name, old, new)}"
            break
