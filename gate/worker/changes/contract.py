"""What users of a model rely on, besides its numbers. Each breach is a sentence."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import torch

from ...catalog.workloads import TRAINING
from ...units import count, some
from ..correctness.compare import matching_paths
from ..model.copies import Copy
from ..model.modes import Mode
from ..model.snapshot import Recording, Role, Snapshot
from .recipes import NAMES
from .record import Manifest
from .weights import checkpoint, ties


def in_build(copy: Copy, base: Manifest, renames: dict[str, str]) -> Iterator[str]:
    shared = {renames.get(key, key) for key in base.weights.keys} & checkpoint(copy.model).keys()

    def tied(groups: Iterable[Sequence[str]]) -> set[tuple[str, str]]:
        kept = (sorted(key for key in group if key in shared) for group in groups)
        return {(a, b) for keys in kept for index, a in enumerate(keys) for b in keys[index + 1 :]}

    before = tied([renames.get(key, key) for key in group] for group in base.weights.ties)
    now = tied(ties(copy.model))
    for pairs, text in ((before - now, "are no longer tied"), (now - before, "are now tied")):
        if pairs:
            one, other = min(pairs)
            more = f", and {count(len(pairs) - 1, 'more pair')}" if len(pairs) > 1 else ""
            yield f"`{one}` and `{other}` {text}{more}"
    for path in sorted(base.dropout.keys() & copy.dropout.keys()):
        if (old := base.dropout[path]) != (new := copy.dropout[path]):
            yield f"the dropout rate `{path}` went from {old:g} to {new:g}"
            break


def left_in_training(before: dict[str, Mode], now: dict[str, Mode], mode: str) -> Iterator[str]:
    """The runs set the mode themselves, so only this shows a lost call of `eval`."""
    # Whoever trains a model that is wholly in evaluation mode calls `train` first.
    relied_on = (Mode.FROZEN,) if mode == TRAINING else (Mode.FROZEN, Mode.EVALUATION)
    if paths := [p for p in now if now[p] is Mode.TRAINING and before.get(p) in relied_on]:
        yield f"the factory now leaves {some(p or 'the model' for p in paths)} in training mode"


def other_generation(before: dict[str, str], now: dict[str, str]) -> Iterator[str]:
    """They choose the tokens from the logits, which are all that the runs compare."""
    for name in sorted(before | now):
        if (old := before.get(name, "unset")) != (new := now.get(name, "unset")):
            yield f"the generation setting `{name}` went from {old} to {new}"


def lost_gradients(before: Recording, now: Recording, weights: Collection[str]) -> Iterator[str]:
    """Of the inputs, and of the parameters that are still there."""
    has = {
        path
        for snapshot in now
        if snapshot.role is Role.GRADIENT
        for path, gradient in snapshot.leaves.items()
        if isinstance(gradient, torch.Tensor)
    }
    lost = {
        path: None
        for snapshot in before
        if snapshot.role is Role.GRADIENT
        for path in snapshot.leaves
        if path not in has and (path in weights or path.startswith("input "))
        if isinstance(old := snapshot.leaves[path], torch.Tensor) and old.count_nonzero()
    }
    if lost:
        kind = "parameter" if any(path in weights for path in lost) else "input"
        whose = "its" if len(lost) == 1 else "their"
        yield f"{count(len(lost), kind)} lost {whose} gradient: {some(lost, 4)}"


def lost_outputs(before: Recording, now: Recording) -> Iterator[str]:
    gone = {
        path
        for old, _, paths in _outputs(before, now)
        for path in old.leaves
        if path not in paths and "._" not in path
    }
    if gone:
        yield f"the output no longer has {some(sorted(gone))}"


def other_types(before: Recording, now: Recording) -> Iterator[str]:
    """A tensor, an array and a number may hold the same values, but serve other callers."""
    for old, new, paths in _outputs(before, now):
        for path in (path for path in paths if path in old.leaves):
            was, has = old.labels.get(path, "a tensor"), new.labels.get(paths[path], "a tensor")
            values = (old.leaves[path], new.leaves[paths[path]]) if was != has else (None,)
            if all(isinstance(value, torch.Tensor) for value in values):
                yield f"the output changed in form: {old.name(path)} is {NAMES.contrast(has, was)}"
                return


def _outputs(
    before: Recording, now: Recording
) -> Iterator[tuple[Snapshot, Snapshot, dict[str, str]]]:
    by_key = {snapshot.key: snapshot for snapshot in now}
    for old in before:
        if old.role is Role.OUTPUT and (new := by_key.get(old.key)):
            yield old, new, matching_paths(new.leaves, old.leaves)
