"""Checks the model's contract: what its users rely on, besides its numbers.

A *breach* is a sentence that says which of the base's promises this tree breaks.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from ...catalog.workloads import TRAINING
from ...units import count, some
from ..correctness.compare import matching_paths
from ..model.copies import Copy
from ..model.modes import Mode
from ..model.snapshot import Recording, Role, Snapshot
from .scope import SIDE_NAMES, is_private
from .sides import Sides
from .weights import checkpoint, generation_settings, named_weights, tied_keys

_NAMED_GRADIENTS = 4  # a choice: enough to show a pattern, and few enough for one line


@dataclass(frozen=True)
class Breaches:
    # An acceptance in the first form holds a digest of these, so their words and order are fixed.
    of_first_form: list[str]
    further: list[str]
    has_lost_gradients: bool


class _Outputs(NamedTuple):
    """The outputs of one call, on the base and on this tree."""

    old: Snapshot
    new: Snapshot
    new_paths: dict[str, str]  # each of this tree's paths, under the one the base would give it


def find_breaches(sides: Sides) -> Breaches:
    bits, base, runs = sides.bits, sides.base, sides.runs
    is_training = runs.case.mode == TRAINING
    outputs = _outputs_of_both(sides.before, sides.now.recording)

    of_first_form = [*sides.match.breaches, *_other_build(runs.copy(), sides)]
    if sides.handover.input_error:
        of_first_form.append(f"it no longer takes the base's inputs: {sides.handover.input_error}")
    further = [
        *_other_output_type(outputs),
        *_left_in_training(base.modes, runs.copies.modes_as_built, is_training=is_training),
        *_other_generation(base.generation, generation_settings(sides.model, runs.case)),
    ]
    lost_gradients = list(_lost_gradients(sides))
    if is_training:  # the first form has no backward pass in inference
        of_first_form += lost_gradients
    else:
        further += lost_gradients
    of_first_form += _lost_outputs(outputs)
    if bits.first_form:
        of_first_form.append(f"the output changed in form: {bits.first_form}")
    has_become_random = runs.draws_random_numbers and not base.draws_random_numbers
    if has_become_random and Role.OUTPUT in bits.roles and not is_training:
        of_first_form.append(
            "inference has become random: the same call now gives other results each time"
        )
    if bits.first_overwritten:
        further.append(f"a call overwrites the results of the one before: {bits.first_overwritten}")
    return Breaches(of_first_form, further, has_lost_gradients=bool(lost_gradients))


def _other_build(copy: Copy, sides: Sides) -> Iterator[str]:
    """Yields the weights that were tied or untied, and the first dropout rate that changed."""
    base, renames = sides.base, sides.handover.renames

    def renamed(keys: Iterable[str]) -> list[str]:
        return [renames.get(key, key) for key in keys]

    shared_keys = set(renamed(base.weights.shapes)) & checkpoint(copy.model).keys()
    old_pairs = _tied_pairs([renamed(keys) for keys in base.weights.ties], shared_keys)
    new_pairs = _tied_pairs(tied_keys(copy.model), shared_keys)
    if untied := old_pairs - new_pairs:
        yield _describe_pairs(untied, "are no longer tied")
    if tied := new_pairs - old_pairs:
        yield _describe_pairs(tied, "are now tied")
    for path in sorted(base.dropout.keys() & copy.dropout.keys()):
        old, new = base.dropout[path], copy.dropout[path]
        if old != new:
            yield f"the dropout rate `{path}` went from {old:g} to {new:g}"
            return


def _tied_pairs(groups: Iterable[Sequence[str]], among: set[str]) -> set[tuple[str, str]]:
    pairs: set[tuple[str, str]] = set()
    for group in groups:
        keys = sorted(key for key in group if key in among)
        pairs.update(itertools.combinations(keys, 2))
    return pairs


def _describe_pairs(pairs: set[tuple[str, str]], predicate: str) -> str:
    one, other = min(pairs)
    sentence = f"`{one}` and `{other}` {predicate}"
    if len(pairs) > 1:
        sentence += f", and {count(len(pairs) - 1, 'more pair')}"
    return sentence


def _left_in_training(
    before: dict[str, Mode], now: dict[str, Mode], *, is_training: bool
) -> Iterator[str]:
    """Finds a factory's lost call of `eval`. The runs can't, as they set the mode themselves."""
    # Whoever trains a model that is wholly in evaluation mode calls `train` first.
    relied_on = (Mode.FROZEN,) if is_training else (Mode.FROZEN, Mode.EVALUATION)
    modules = [
        path or "the model"
        for path, mode in now.items()
        if mode is Mode.TRAINING and before.get(path) in relied_on
    ]
    if modules:
        yield f"the factory now leaves {some(modules)} in training mode"


def _other_generation(before: dict[str, str], now: dict[str, str]) -> Iterator[str]:
    """Compares the settings that choose tokens. The runs can't, as they compare only logits."""
    for name in sorted(before | now):
        old, new = before.get(name, "unset"), now.get(name, "unset")
        if old != new:
            yield f"the generation setting `{name}` went from {old} to {new}"


def _lost_gradients(sides: Sides) -> Iterator[str]:
    """Finds the inputs, and the parameters that are still there, that no longer get a gradient."""
    if sides.now.no_backward:
        return
    weights = named_weights(sides.model)
    still_have_one = set()
    for snapshot in _with_role(Role.GRADIENT, sides.now.recording):
        for path, gradient in snapshot.leaves.items():
            if isinstance(gradient, torch.Tensor):
                still_have_one.add(path)
    lost = []
    for snapshot in _with_role(Role.GRADIENT, sides.before):
        for path in snapshot.leaves:
            exists = path in weights or path.startswith("input ")
            if not exists or path in still_have_one or path in lost:
                continue
            old_gradient = snapshot.leaves[path]  # only here is it read from disk
            if isinstance(old_gradient, torch.Tensor) and old_gradient.count_nonzero():
                lost.append(path)
    if lost:
        kind = "parameter" if any(path in weights for path in lost) else "input"
        whose = "its" if len(lost) == 1 else "their"
        yield f"{count(len(lost), kind)} lost {whose} gradient: {some(lost, _NAMED_GRADIENTS)}"


def _lost_outputs(outputs: list[_Outputs]) -> Iterator[str]:
    gone = set()
    for old, _, new_paths in outputs:
        gone |= {path for path in old.leaves if path not in new_paths and not is_private(path)}
    if gone:
        yield f"the output no longer has {some(sorted(gone))}"


def _other_output_type(outputs: list[_Outputs]) -> Iterator[str]:
    """Finds the first output that changed between a tensor, a numpy array and a number.

    All three are recorded as tensors, and only a label says what a caller got.
    """
    for old, new, new_paths in outputs:
        for old_path, new_path in new_paths.items():
            old_type = old.labels.get(old_path, "a tensor")
            new_type = new.labels.get(new_path, "a tensor")
            if old_path not in old.leaves or old_type == new_type:
                continue
            leaves = old.leaves[old_path], new.leaves[new_path]
            if all(isinstance(leaf, torch.Tensor) for leaf in leaves):
                types = SIDE_NAMES.contrast(new_type, old_type)
                yield f"the output changed in form: {old.name(old_path)} is {types}"
                return


def _outputs_of_both(before: Recording, now: Recording) -> list[_Outputs]:
    new_by_key = {snapshot.key: snapshot for snapshot in now}
    outputs = []
    for old in _with_role(Role.OUTPUT, before):
        if new := new_by_key.get(old.key):
            outputs.append(_Outputs(old, new, matching_paths(new.leaves, old.leaves)))
    return outputs


def _with_role(role: Role, recording: Recording) -> Recording:
    return [snapshot for snapshot in recording if snapshot.role is role]
