"""Finds the case that another spec has in place of one, also when its id has changed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..records import Case

# What both sides must agree on to be comparable.
_SHARED = ("id", "device", "checks", "dtype", "version", "results", "contract", "outputs")


def counterparts(cases: Sequence[Case], earlier: Sequence[Case]) -> dict[str, Case]:
    """By the id of each of `cases` that has one. Only a case that is gone can have been renamed."""
    ids = {case.id for case in cases}
    found = {old.id: old for old in earlier if old.id in ids}
    fresh = [case for case in cases if case.id not in found]
    for old in (old for old in earlier if old.id not in ids):
        heirs = [case for case in fresh if case.id not in found and _may_be_one(old, case)]
        if heirs:
            found[max(heirs, key=lambda case: _likeness(old, case)).id] = old
    return found


def on_equal_terms(old: Case, new: Case) -> Case:
    """The earlier case, doing the work that the new one's id names."""
    if old.id == new.id:
        return replace(old, **{key: getattr(new, key) for key in _SHARED})
    params = {name: new.params.get(name, value) for name, value in old.params.items()}
    backend = old.backend if old.backend.use == new.backend.use else new.backend
    shared: dict[str, Any] = {k: getattr(new, k) for k in _SHARED}
    return replace(old, params=params, backend=backend, **shared)


def _may_be_one(old: Case, new: Case) -> bool:
    is_same_model = old.name == new.name or old.factory == new.factory
    return is_same_model and (old.mode, old.is_script) == (new.mode, new.is_script)


def _likeness(old: Case, new: Case) -> tuple[int, ...]:
    params = sum(new.params.get(name) == value for name, value in old.params.items())
    parts = (
        (c.name, c.factory, c.device.label, c.backend.name, c.backend.use, c.dtype)
        for c in (old, new)
    )
    return sum(a == b for a, b in zip(*parts, strict=True)), params
