"""Finds the case that another spec has in place of one, also when its id has changed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..records import Case, ModelCase

# What both sides must agree on to be comparable.
_SHARED = ("id", "device", "checks")
_SHARED_BY_MODELS = ("dtype", "results", "contract", "outputs")


def counterparts(cases: Sequence[Case], earlier: Sequence[Case]) -> dict[str, Case]:
    """By the id of each of `cases` that has one. Only a case that is gone can have been renamed."""
    kinds = {case.id: type(case) for case in cases}
    found = {old.id: old for old in earlier if kinds.get(old.id) is type(old)}
    fresh = [case for case in cases if case.id not in found]
    for old in (old for old in earlier if old.id not in kinds):
        heirs = [case for case in fresh if case.id not in found and _may_be_one(old, case)]
        if heirs:
            found[max(heirs, key=lambda case: _likeness(old, case)).id] = old
    return found


def on_equal_terms(old: Case, new: Case) -> Case:
    """The earlier case, doing the work that the new one's id names."""
    shared: dict[str, Any] = {key: getattr(new, key) for key in _SHARED}
    if old.id != new.id:
        shared["params"] = {name: new.params.get(name, value) for name, value in old.params.items()}
    if isinstance(old, ModelCase) and isinstance(new, ModelCase):
        shared |= {key: getattr(new, key) for key in _SHARED_BY_MODELS}
        if old.id != new.id and old.backend.use != new.backend.use:
            shared["backend"] = new.backend
    return replace(old, **shared)


def _may_be_one(old: Case, new: Case) -> bool:
    if type(old) is not type(new):
        return False
    if isinstance(old, ModelCase) and isinstance(new, ModelCase) and old.mode != new.mode:
        return False
    return old.name == new.name or old.source == new.source


def _likeness(old: Case, new: Case) -> tuple[int, int]:
    """Returns how many of their traits agree, and how many of their parameters."""
    traits = sum(a == b for a, b in zip(_traits(old), _traits(new), strict=True))
    params = sum(new.params.get(name) == value for name, value in old.params.items())
    return traits, params


def _traits(case: Case) -> list[object]:
    traits: list[object] = [case.name, case.source, case.device.label]
    if isinstance(case, ModelCase):
        traits += [case.backend.name, case.backend.use, case.dtype]
    return traits
