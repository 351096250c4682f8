"""Finds the edits to a case's settings that ask less of it.

Every edit counts, unless it is provably stricter. So a new key is covered before anyone has thought
of it here.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ...catalog.metrics import METRICS
from ...records import (
    ANY_DTYPE,
    Case,
    Demand,
    Dimension,
    MetricRule,
    ModelCase,
    OutputRule,
    Quality,
    ScriptCase,
)
from ...units import significant


def in_spec(before: Case, now: Case | None) -> Iterator[str]:
    """Yields a sentence for each setting that is looser now. `now` is None for a removed case."""
    if before.skip:
        return
    if now is None:
        yield "removed from the spec"
        return
    if now.skip:
        yield f"now skipped ({now.skip})"
        return
    old_settings, new_settings = _settings(before), _settings(now)
    for key in old_settings | new_settings:
        old, new = old_settings.get(key), new_settings.get(key)
        is_stricter = key in _IS_STRICTER and old != new and _IS_STRICTER[key](old, new)
        if old != new and not is_stricter:
            yield moved(key, old, new)


def moved(name: str, before: object, now: object) -> str:
    """Returns a sentence on how a setting or a figure has changed."""
    if not (isinstance(before, tuple) and isinstance(now, tuple)):
        return f"`{name}` went from {_spell(before)} to {_spell(now)}"
    parts = []
    if lost := tuple(item for item in before if item not in now):
        parts.append(f"lost {_spell(lost)}")
    if gained := tuple(item for item in now if item not in before):
        parts.append(f"gained {_spell(gained)}")
    return f"`{name}` {' and '.join(parts) or 'is in another order'}"


def is_higher(before: float | None, now: float | None) -> bool:
    """Whether a limit has risen. None is no limit at all, and so the highest."""
    return before is not None and (now is None or now > before)


def is_worse(rule: MetricRule, before: float | None, now: float | None) -> bool:
    """Whether a value of a script's metric has got worse. None is the worst."""
    if before is None or now is None:
        return before is not None
    return now < before if rule.higher_is_better else now > before


def _settings(case: Case) -> dict[str, Any]:
    """Returns a case's settings as one flat dict, under the names of the spec's keys."""
    settings = vars(case.device) | vars(case)
    if isinstance(case, ModelCase):
        for section in ("thresholds", "training", "generation", "backend"):
            settings |= vars(settings.pop(section))
        settings |= settings.pop("more")
        options = dict(settings.pop("options"))
        settings["functional"] = options.pop("functional", False)
        for key, value in options.items():
            settings[key if key in ("fullgraph", "keep") else f"backend's {key}"] = value
        settings["pretrained"] = case.hub.pretrained if case.hub else None
    if isinstance(case, ScriptCase):
        del settings["commands"], settings["script"]
        settings["command" if case.commands else "script"] = case.source
    return settings | {"optional": case.is_optional, "device": case.device.name}


def _is_harmless(before: object, now: object) -> bool:
    return True


def _is_lower_limit(before: float | None, now: float | None) -> bool:
    return not is_higher(before, now)


def _is_higher_floor(before: float | None, now: float | None) -> bool:
    return (now or 0) >= (before or 0)


def _keeps_all(before: Sequence[object], now: Sequence[object]) -> bool:
    return all(item in now for item in before)


def _extends(before: Sequence[object], now: Sequence[object]) -> bool:
    """Whether a list gained items. An empty one stood for a default, which is then replaced."""
    return bool(before) and _keeps_all(before, now)


def _is_tighter(before: dict[str, float], now: dict[str, float]) -> bool:
    return before.keys() == now.keys() and all(now[dtype] <= before[dtype] for dtype in now)


def _is_stricter_quality(before: Quality | None, now: Quality | None) -> bool:
    if not before or not now:
        return False
    return now.drop <= before.drop and replace(before, drop=now.drop) == now


def _are_tighter_rules(before: Sequence[OutputRule], now: Sequence[OutputRule]) -> bool:
    # A rule that did nothing but excuse, such as `ignore`, may be dropped.
    kept = [rule for rule in before if rule in now or rule.tolerance or not rule.is_elementwise]
    return len(kept) == len(now) and all(map(_is_tighter_rule, kept, now))


def _is_tighter_rule(old: OutputRule, new: OutputRule) -> bool:
    def without_limits(rule: OutputRule) -> OutputRule:
        return replace(rule, tolerance={}, cosine=None, agreement=1, kl=None)

    has_same_measures = (bool(old.cosine), bool(old.kl)) == (bool(new.cosine), bool(new.kl))
    return (
        without_limits(old) == without_limits(new)
        and has_same_measures
        and _is_tighter(old.tolerance, new.tolerance)
        and _is_higher_floor(old.cosine, new.cosine)
        and _is_lower_limit(old.kl, new.kl)
        and new.agreement >= old.agreement
    )


def _are_wider(before: Sequence[Dimension], now: Sequence[Dimension]) -> bool:
    by_name = {dimension.name: dimension for dimension in now}
    for old in before:
        new = by_name.get(old.name)
        if not new or new.axes != old.axes or new.min > old.min or new.max < old.max:
            return False
    return True


def _are_harder_metrics(before: Sequence[MetricRule], now: Sequence[MetricRule]) -> bool:
    rules = {(rule.name, rule.higher_is_better): rule for rule in now}
    for old in before:
        new = rules.get((old.name, old.higher_is_better))
        if not new or is_worse(old, old.target, new.target) or is_higher(old.change, new.change):
            return False
    return True


# Lower is stricter in these, and False is lower than True.
_LIMITS = (
    *(metric.change for metric in METRICS),
    *(metric.budget for metric in METRICS),
    *("slowdown", "latency_ms", "compile_seconds", "timeout", "memory_limit"),
    *("allow_nan", "optional", "functional", "tf32"),
)
# Higher is stricter in these.
_FLOORS = (
    *("speedup", "scale", "timing_budget", "new_tokens", "is_timed"),
    *("block_inconclusive", "dedicated", "stored_outputs", "fullgraph", "contract"),
)
# By key: whether going from one value to another asks at least as much.
_IS_STRICTER: dict[str, Callable[[Any, Any], bool]] = {
    **dict.fromkeys(_LIMITS, _is_lower_limit),
    **dict.fromkeys(_FLOORS, _is_higher_floor),
    **dict.fromkeys(("id", "name", "keep", "hub", "sets_threads"), _is_harmless),
    "percentile": lambda before, now: (now or 50) >= (before or 50),
    "steps": is_higher,
    "same_as": lambda before, now: bool(before and now) and before.name == now.name,
    "pjrt_device": lambda before, now: before is None,
    "quality": _is_stricter_quality,
    "prompts": _extends,
    "samples": _extends,
    "checks": _keeps_all,
    "known_failures": lambda before, now: _keeps_all(now, before),
    "results": lambda before, now: list(Demand).index(now) <= list(Demand).index(before),
    "tolerance": _is_tighter,
    "outputs": _are_tighter_rules,
    "dynamic": _are_wider,
    "metrics": _are_harder_metrics,
}


def _spell(value: Any) -> str:
    """Writes a setting about as the spec would have it."""
    if dataclasses.is_dataclass(value):
        return _spell_record(value)
    if value is None or value == {}:
        return "none"
    if isinstance(value, dict):
        if list(value) == [ANY_DTYPE]:
            return _spell(value[ANY_DTYPE])
        return "{" + ", ".join(f"{key}: {_spell(item)}" for key, item in value.items()) + "}"
    if isinstance(value, tuple):
        return ", ".join(map(_spell, value))
    if isinstance(value, bool):
        return str(value).lower()
    return significant(value, 6) if isinstance(value, float) else str(value)


def _spell_record(record: Any) -> str:
    """Writes a record's first field, which is its name, and the others that aren't defaults."""
    first, *others = dataclasses.fields(record)
    title = f"`{getattr(record, first.name)}`"
    given = {
        field.name: getattr(record, field.name)
        for field in others
        if getattr(record, field.name) not in ({}, field.default)
    }
    return f"{title} {_spell(given)}" if given else title
