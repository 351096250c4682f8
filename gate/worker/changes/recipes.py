"""Tells weights and inputs that were only drawn in another order from those that really differ.

A tensor's *recipe* is its value when every random operator is seeded afresh, so it doesn't depend
on the order of draws. Each real difference is a `Mismatch`. Throughout, `old` is the base's and
`new` is this tree's.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from ...units import count
from .origins import Origin, Origins
from .scope import SIDE_NAMES
from .summary import Summary

# A choice: two random tensors of at most so many elements may well be equal by chance.
_FEW_ELEMENTS = 8
_MAX_FORM_LENGTH = 80  # characters. A choice: a value that is no tensor may have a long `repr`


class Cause(Enum):
    NOT_LOADED = "a checkpoint is no longer applied"
    INITIALISATION = "the weights are initialised, edited or trained otherwise"
    WEIGHTS = "the weights differ from the base's, whatever the seed"
    INPUTS = "the inputs are prepared otherwise"


class Mismatch(NamedTuple):
    cause: Cause
    name: str  # of the weight or input
    text: str  # follows the name in a sentence
    recipe: Summary | None = None  # this tree's, unless the input is gone


def sentences(mismatches: list[Mismatch]) -> Iterator[str]:
    """Yields a sentence for each cause, about the first tensor that has it."""
    for cause in Cause:
        found = [mismatch for mismatch in mismatches if mismatch.cause is cause]
        if not found:
            continue
        first, *others = found
        sentence = f"{cause.value}: `{first.name}` {first.text}"
        if others:
            sentence += f". Likewise {count(len(others), 'more tensor')}"
        yield sentence


def is_other_draw(old: Origin, new: Origin, rebuild: Callable[[], Origin | None]) -> bool:
    """Tells whether two tensors are different draws of one recipe.

    `rebuild` returns `new` from a further build, which is slow.
    """
    if not (old.is_random and new.is_random):
        return False
    if old.is_loaded and not new.is_loaded:
        return False
    # Equal draws cancel in a recipe such as `a - b`, so the usual values must be alike too.
    if old.usual.form != new.usual.form or not old.usual.is_drawn_like(new.usual):
        return False
    if old.recipe.is_near(new.recipe):
        return True
    # A tensor that no seed fixes has no recipe to go by, so its distribution has to do.
    rebuilt = rebuild()
    return rebuilt is not None and rebuilt.recipe.checksum != new.recipe.checksum


def weight_mismatch(name: str, old: Origin, new: Origin) -> Mismatch:
    """Finds the likely cause of a weight that differs."""
    # A parameter that is neither random nor constant must have come from somewhere.
    looks_trained = old.is_parameter and not old.is_random and old.usual.deviation > 0
    was_from_checkpoint = old.is_loaded or looks_trained
    still_loads_random_weights = old.is_random and new.is_loaded
    are_both_constant = not old.usual.deviation and not new.usual.deviation
    if was_from_checkpoint and new.is_random and not still_loads_random_weights:
        cause = Cause.NOT_LOADED
    elif old.is_random or new.is_random or are_both_constant:
        cause = Cause.INITIALISATION
    else:
        cause = Cause.WEIGHTS
    return Mismatch(cause, name, contrast(new.usual, old.usual), new.recipe)


def contrast(new: Summary, old: Summary) -> str:
    """Says how two values differ, in words that follow their name."""
    if new.form != old.form:
        verb = "has shape" if new.size and old.size else "is"
        forms = SIDE_NAMES.contrast(new.form[:_MAX_FORM_LENGTH], old.form[:_MAX_FORM_LENGTH])
        return f"{verb} {forms}"
    if new.figures == old.figures:
        return f"has other values, of the same {new.figures}"
    return f"has {SIDE_NAMES.contrast(new.figures, old.figures)}"


def copy_mismatches(
    old: Mapping[str, Origin], new: Mapping[str, Origin], cause: Cause
) -> Iterator[Mismatch]:
    """Yields the random tensors that are copies of another on one side only.

    Their recipes can't show that, since two draws of one recipe are equal anyway.
    """
    names = [
        name
        for name in old
        if name in new and old[name].is_random and new[name].is_random
        if old[name].usual.size > _FEW_ELEMENTS
    ]
    old_originals = _originals(names, old)
    new_originals = _originals(names, new)
    for name in names:
        if old_originals[name] == new_originals[name]:
            continue
        if new_originals[name] != name:
            text = f"is now a copy of `{new_originals[name]}`"
        else:
            text = f"is no longer a copy of `{old_originals[name]}`"
        yield Mismatch(cause, name, text, new[name].recipe)


def _originals(names: list[str], origins: Mapping[str, Origin]) -> dict[str, str]:
    """Maps each name to the first one with the same values, which may be itself."""
    first_by_checksum: dict[str, str] = {}
    originals = {}
    for name in names:
        originals[name] = first_by_checksum.setdefault(origins[name].usual.checksum, name)
    return originals


def input_mismatches(old: Origins, new: Origins, rebuild: Callable[[], Origins]) -> list[Mismatch]:
    """Returns how samples were edited. A sample that only came, went or moved is no mismatch."""
    samples = _Samples(old, new, rebuild)
    found: list[Mismatch] = []
    for index in range(min(len(old.samples), len(new.samples))):
        if samples.is_edited(index):
            found += samples.mismatches(index, index)
    return [
        mismatch._replace(name=_with_argument_name(mismatch.name, new.argument_names))
        for mismatch in found
    ]


@dataclass(frozen=True)
class _Samples:
    """Compares any of the base's samples with any of this tree's, by their indices."""

    old: Origins
    new: Origins
    rebuild: Callable[[], Origins]

    def is_edited(self, index: int) -> bool:
        old_indices = range(len(self.old.samples))
        new_indices = range(len(self.new.samples))
        is_kept = self._are_same(index, index) or any(self._are_same(index, i) for i in new_indices)
        # If the base's sample was removed, a later one has taken its place.
        are_fewer = len(new_indices) < len(old_indices)
        has_moved_up = are_fewer and any(self._are_same(i, index) for i in old_indices)
        return not is_kept and not has_moved_up

    def mismatches(self, old_index: int, new_index: int) -> Iterator[Mismatch]:
        old_inputs = self.old.samples[old_index]
        new_inputs = self.new.samples[new_index]
        where = self._where(new_index)
        for path in old_inputs | new_inputs:
            old, new = old_inputs.get(path), new_inputs.get(path)
            if old and new:
                if not self._is_same_input(old, new, new_index, path):
                    text = contrast(new.usual, old.usual)
                    yield Mismatch(Cause.INPUTS, path, text + where, new.recipe)
            elif new and new.usual.form != "None":  # an argument of None is as good as none
                yield Mismatch(Cause.INPUTS, path, f"is new{where}", new.recipe)
            elif old and old.usual.form != "None":
                yield Mismatch(Cause.INPUTS, path, f"is gone{where}")
        yield from copy_mismatches(old_inputs, new_inputs, Cause.INPUTS)
        if mismatch := self._other_shared_draws(old_index, new_index):
            yield mismatch

    def _are_same(self, old_index: int, new_index: int) -> bool:
        return next(self.mismatches(old_index, new_index), None) is None

    def _is_same_input(self, old: Origin, new: Origin, new_index: int, path: str) -> bool:
        if old.usual.checksum == new.usual.checksum:
            return True
        if not old.is_random and not new.is_random:
            return old.recipe.is_near(new.recipe)
        return is_other_draw(old, new, lambda: self.rebuild().samples[new_index].get(path))

    def _other_shared_draws(self, old_index: int, new_index: int) -> Mismatch | None:
        """Finds inputs that are made from one draw on one side, and from several on the other."""
        if old_index >= len(self.old.shared_draws) or new_index >= len(self.new.shared_draws):
            return None
        old_counts = self.old.shared_draws[old_index]
        new_counts = self.new.shared_draws[new_index]
        if old_counts == new_counts:
            return None
        random = [path for path, origin in self.new.samples[new_index].items() if origin.is_random]
        name = random[-1] if random else "samples"
        counts = SIDE_NAMES.contrast(count(sum(new_counts), "random draw"), sum(old_counts))
        text = f"and the other inputs{self._where(new_index)} share {counts}"
        return Mismatch(Cause.INPUTS, name, text)

    def _where(self, new_index: int) -> str:
        return f" in sample {new_index + 1}" if len(self.new.samples) > 1 else ""


def _with_argument_name(path: str, argument_names: tuple[str, ...]) -> str:
    """Replaces `args[0]` in a path with the model's name for that argument."""
    for position, name in enumerate(argument_names):
        path = path.replace(f"args[{position}]", name)
    return path
