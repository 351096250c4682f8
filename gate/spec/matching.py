"""Pairs the cases of a spec with those of an earlier revision, even where an id has changed.

Otherwise, renaming a model or changing a parameter would leave it with nothing to compare with.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..records import Case, ModelCase, ScriptCase

# What both sides must agree on to be comparable.
_SHARED = ("id", "device", "checks")
_SHARED_BY_MODELS = ("dtype", "results", "contract", "outputs")
_SHARED_BY_SCRIPTS = ("steps", "is_timed", "sets_threads")


def counterparts(cases: Sequence[Case], earlier: Sequence[Case]) -> dict[str, Case]:
    """Maps the id of each of `cases` to its counterpart among `earlier`, if it has one.

    Equal ids pair first. Then each earlier case whose id is gone takes the most similar new case.
    """
    kinds = {case.id: type(case) for case in cases}
    found = {old.id: old for old in earlier if kinds.get(old.id) is type(old)}
    unpaired = [case for case in cases if case.id not in found]
    gone = [old for old in earlier if old.id not in kinds]
    for old in gone:
        candidates = [new for new in unpaired if new.id not in found and _may_be_same(old, new)]
        if candidates:
            closest = max(candidates, key=lambda new: _similarity(old, new))
            found[closest.id] = old
    return found


def on_equal_terms(old: Case, new: Case) -> Case:
    """Returns the earlier case, changed to do the new one's work so that the two compare."""
    shared: dict[str, Any] = {key: getattr(new, key) for key in _SHARED}
    if old.id != new.id:
        shared["params"] = {name: new.params.get(name, value) for name, value in old.params.items()}
    if isinstance(old, ModelCase) and isinstance(new, ModelCase):
        shared |= {key: getattr(new, key) for key in _SHARED_BY_MODELS}
        if old.id != new.id and old.backend.use != new.backend.use:
            shared["backend"] = new.backend
    if isinstance(new, ScriptCase):
        shared |= {key: getattr(new, key) for key in _SHARED_BY_SCRIPTS}
        if new.is_timed:
            shared["metrics"] = new.metrics
    return replace(old, **shared)


def _may_be_same(old: Case, new: Case) -> bool:
    if type(old) is not type(new):
        return False
    if isinstance(old, ModelCase) and isinstance(new, ModelCase) and old.mode != new.mode:
        return False
    return old.name == new.name or old.source == new.source


def _similarity(old: Case, new: Case) -> tuple[int, int]:
    """Returns how many of their traits agree, and how many of their parameters."""
    traits = sum(a == b for a, b in zip(_traits(old), _traits(new), strict=True))
    params = sum(new.params.get(name) == value for name, value in old.params.items())
    return traits, params


def _traits(case: Case) -> list[object]:
    traits: list[object] = [case.name, case.source, case.device.label]
    if isinstance(case, ModelCase):
        traits += [case.backend.name, case.backend.use, case.dtype]
    return traits
