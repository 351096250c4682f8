"""Whether two sides' weights and inputs differ only by the order of their draws.

Each other cause has a sentence that names the tensor and gives its figures.
"""

from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from typing import NamedTuple

from ...units import count
from ..correctness.exact import Names
from .origins import Origin, Origins, Values

NAMES = Names("now", "on the base")

_FEW = 8  # elements, which two draws may well have in common


class Cause(Enum):
    NOT_LOADED = "a checkpoint is no longer applied"
    INITIALISATION = "the weights are initialised, edited or trained otherwise"
    WEIGHTS = "the weights differ from the base's, whatever the seed"
    INPUTS = "the inputs are prepared otherwise"


class Mismatch(NamedTuple):
    cause: Cause
    name: str
    text: str  # continues the name
    recipe: Values | None = None  # this tree's


def sentences(mismatches: list[Mismatch]) -> Iterator[str]:
    """One for each cause, about its first tensor."""
    for cause in Cause:
        if found := [mismatch for mismatch in mismatches if mismatch.cause is cause]:
            first, *others = found
            more = f". Likewise {count(len(others), 'more tensor')}" if others else ""
            yield f"{cause.value}: `{first.name}` {first.text}{more}"


def is_other_draw(old: Origin, new: Origin, is_unseeded: Callable[[], bool]) -> bool:
    """`is_unseeded` tells whether no seed fixes the value, which then has no recipe to go by."""
    if not (old.is_random and new.is_random) or (old.is_loaded and not new.is_loaded):
        return False
    # Equal draws cancel in a recipe such as `a - b`, so the usual values must be alike too.
    is_alike = old.usual.form == new.usual.form and old.usual.is_drawn_like(new.usual)
    return is_alike and (old.recipe.is_near(new.recipe) or is_unseeded())


def weight_mismatch(name: str, old: Origin, new: Origin) -> Mismatch:
    was_checkpoint = old.is_loaded or (
        old.is_parameter and not old.is_random and old.usual.deviation > 0
    )
    if was_checkpoint and new.is_random and not (old.is_random and new.is_loaded):
        cause = Cause.NOT_LOADED
    elif old.is_random or new.is_random or not (old.usual.deviation or new.usual.deviation):
        cause = Cause.INITIALISATION
    else:
        cause = Cause.WEIGHTS
    return Mismatch(cause, name, contrast(new.usual, old.usual), new.recipe)


def contrast(new: Values, old: Values) -> str:
    if new.form != old.form:
        verb = "has shape" if new.size and old.size else "is"
        return f"{verb} {NAMES.contrast(f'{new.form:.80}', f'{old.form:.80}')}"
    if new.figures == old.figures:
        return f"has other values, of the same {new.figures}"
    return f"has {NAMES.contrast(new.figures, old.figures)}"


def copies_mismatches(
    old: Mapping[str, Origin], new: Mapping[str, Origin], cause: Cause
) -> Iterator[Mismatch]:
    """Random tensors that are copies of each other on one side only. Their recipes can't tell."""
    both = [n for n in old if n in new and old[n].is_random and new[n].is_random]
    both = [name for name in both if old[name].usual.size > _FEW]

    def originals(side: Mapping[str, Origin]) -> dict[str, str]:
        first: dict[str, str] = {}
        return {name: first.setdefault(side[name].usual.checksum, name) for name in both}

    before, now = originals(old), originals(new)
    for name in both:
        if before[name] != now[name]:
            is_copy = now[name] != name
            text = (
                f"is now a copy of `{now[name]}`"
                if is_copy
                else f"is no longer a copy of `{before[name]}`"
            )
            yield Mismatch(cause, name, text, new[name].recipe)


def input_mismatches(old: Origins, new: Origins, again: Callable[[], Origins]) -> list[Mismatch]:
    """A sample may come, go or move. One that is edited is a change."""

    def mismatches(before: int, now: int) -> Iterator[Mismatch]:
        was, has = old.samples[before], new.samples[now]
        where = f" in sample {now + 1}" if len(new.samples) > 1 else ""
        for path in was | has:
            if path not in was or path not in has:
                if (was.get(path) or has[path]).usual.form != "None":
                    text = "is new" if path in has else "is gone"
                    recipe = has[path].recipe if path in has else None
                    yield Mismatch(Cause.INPUTS, path, text + where, recipe)
            elif not _is_same_input(was[path], has[path], lambda: again().samples[now].get(path)):  # noqa: B023
                text = contrast(has[path].usual, was[path].usual) + where
                yield Mismatch(Cause.INPUTS, path, text, has[path].recipe)
        yield from copies_mismatches(was, has, Cause.INPUTS)
        shared = old.shared_draws[before : before + 1], new.shared_draws[now : now + 1]
        if all(shared) and shared[0] != shared[1]:
            last = [path for path in has if has[path].is_random][-1:] or ["samples"]
            counts = NAMES.contrast(count(sum(shared[1][0]), "random draw"), sum(shared[0][0]))
            yield Mismatch(Cause.INPUTS, last[0], f"and the other inputs{where} share {counts}")

    def are_same(before: int, now: int) -> bool:
        return not any(mismatches(before, now))

    found: list[Mismatch] = []
    olds, news = range(len(old.samples)), range(len(new.samples))
    for index in range(min(len(olds), len(news))):
        is_kept = are_same(index, index) or any(are_same(index, now) for now in news)
        has_moved_up = len(news) < len(olds) and any(are_same(before, index) for before in olds)
        if not is_kept and not has_moved_up:
            found += mismatches(index, index)
    return [mismatch._replace(name=_by_name(mismatch.name, new.arguments)) for mismatch in found]


def _by_name(path: str, arguments: tuple[str, ...]) -> str:
    for position, name in enumerate(arguments):
        path = path.replace(f"args[{position}]", name)
    return path


def _is_same_input(old: Origin, new: Origin, again: Callable[[], Origin | None]) -> bool:
    if old.usual.checksum == new.usual.checksum:
        return True
    if not old.is_random and not new.is_random:
        return old.recipe.is_near(new.recipe)
    return is_other_draw(old, new, lambda: is_unseeded(new, again()))


def is_unseeded(origin: Origin, again: Origin | None) -> bool:
    return again is not None and again.recipe.checksum != origin.recipe.checksum
