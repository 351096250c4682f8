"""Finds results on which two sides could agree without proving anything, such as NaN or zeros.

Each function reads one recording, which is usually that of the reference: the model in eager.
A leaf is one value in a recording, such as a tensor, and its path is like `output.logits`.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from ...records import Failure, Gap, ModelCase, Status
from ...units import some
from ..model.leaves import Opaque, is_inexact
from ..model.snapshot import Recording, Role, Snapshot
from .closeness import chunks
from .rules import Rules, matches

# A choice: enough of the outputs' paths to correct a rule's pattern from, in one line.
_PATHS_SHOWN = 10


class Leaf(NamedTuple):
    snapshot: Snapshot
    path: str
    value: Any


def checked_leaves(recording: Recording, rules: Rules, *roles: Role) -> Iterator[Leaf]:
    """Yields the leaves of each role in turn, without those that the rules ignore."""
    for role in roles:
        for snapshot in recording:
            if snapshot.role is not role:
                continue
            for path, value in snapshot.leaves.items():
                if not rules.ignores(role, path):
                    yield Leaf(snapshot, path, value)


def nan_failure(snapshots: Recording, case: ModelCase) -> Failure | None:
    """Returns a failure for the first result with a NaN, on which agreement would prove nothing."""
    rules = Rules(case)
    for snapshot in snapshots:
        if snapshot.resized:  # we made up its inputs, so they need not be numerically valid
            continue
        for path, leaf in snapshot.leaves.items():
            if rules.ignores(snapshot.role, path) or rules.allows_nan(snapshot.role, path):
                continue
            if not is_inexact(leaf):
                continue
            if count := _count_nan(leaf):
                cause = f"{snapshot.name(path)} has {count} NaN of {leaf.numel()}"
                remedy = "If the model means to return NaN, set `allow_nan: true`."
                return Failure(Status.FAIL_ACCURACY, cause, remedy=remedy)
    return None


def why_nothing_to_compare(
    expected: Recording, rules: Rules, *, mutates_inputs: bool
) -> str | None:
    """Returns a failure's cause if a rule matches no output, or no result has a finite number."""
    paths: list[str] = []
    for snapshot in expected:
        if snapshot.role is Role.OUTPUT:
            paths.extend(snapshot.leaves)
    for rule in rules.case.outputs:
        if not any(matches(rule, path) for path in paths):
            return f"no output matches the rule `{rule.pattern}`, among {some(paths, _PATHS_SHOWN)}"

    roles = [Role.OUTPUT]
    if mutates_inputs:
        roles.append(Role.INPUT)
    for leaf in checked_leaves(expected, rules, *roles):
        if isinstance(leaf.value, torch.Tensor) and _has_finite(leaf.value):
            return None
    return "no output holds a finite number that counts, so there is nothing to compare"


def weak_evidence(expected: Recording, rules: Rules) -> Iterator[str]:
    """Yields warnings for outputs and gradients that are always zero, or have no finite value."""
    for role in (Role.OUTPUT, Role.GRADIENT):
        floats = [leaf for leaf in checked_leaves(expected, rules, role) if is_inexact(leaf.value)]
        # A path has a leaf for each call, and one call with other values than zero is enough.
        informative = {leaf.path for leaf in floats if not _is_all_zero(leaf.value)}
        zeros = [leaf.path for leaf in floats if leaf.path not in informative]
        if zeros:
            yield f"all zero, which proves little: {role} {some(zeros)}"
        not_finite = [
            leaf.path for leaf in floats if leaf.value.numel() and not _has_finite(leaf.value)
        ]
        if not_finite:
            yield f"no finite value, which proves little: {role} {some(not_finite)}"


def missing_evidence(expected: Recording, rules: Rules, *, mutates_inputs: bool) -> Iterator[Gap]:
    """Yields a gap in the evidence if an output can't be read, or if all results are zero."""
    outputs = checked_leaves(expected, rules, Role.OUTPUT)
    unreadable = {leaf.path: leaf.value for leaf in outputs if isinstance(leaf.value, Opaque)}
    if unreadable:
        path, opaque = next(iter(unreadable.items()))
        pattern = json.dumps(path.removeprefix("output").lstrip(".") or "*")
        yield Gap(
            f"{some(unreadable)} can't be compared, as nothing inside {opaque} can be read",
            f"Return its values, or leave it out: `outputs: {{{pattern}: {{ignore: true}}}}`.",
        )

    roles = [Role.OUTPUT, Role.GRADIENT]
    if mutates_inputs:
        roles.append(Role.INPUT)
    values = (leaf.value for leaf in checked_leaves(expected, rules, *roles))
    if not any(isinstance(value, torch.Tensor) and value.count_nonzero() for value in values):
        yield Gap(
            "nothing but zeros was compared, which any fault could hide behind",
            "Give it samples or weights that lead to other results, or return an earlier tensor"
            " too.",
        )


def _is_all_zero(tensor: torch.Tensor) -> bool:
    return tensor.numel() > 0 and not tensor.count_nonzero()


def _count_nan(tensor: torch.Tensor) -> int:
    return sum(int(values.isnan().sum()) for (values,) in chunks(tensor))


def _has_finite(tensor: torch.Tensor) -> bool:
    return any(values.isfinite().any() for (values,) in chunks(tensor))
