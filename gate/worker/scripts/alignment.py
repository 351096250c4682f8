"""Pairs the calls of the two sides, although one may have renamed, added or dropped some."""

import difflib
from collections.abc import Sequence
from typing import NamedTuple

from .storing import Stored


class Match(NamedTuple):
    """The positions of one call on the base and in this tree."""

    base: int
    head: int


def align(base: Sequence[Stored], head: Sequence[Stored]) -> list[Match]:
    """Matches calls by their results, the rest by their names, and what is left by their order."""
    if [call.name for call in base] == [call.name for call in head]:
        return [Match(index, index) for index in range(len(base))]
    matches: list[Match] = []
    digests = [call.digest for call in base], [call.digest for call in head]
    for tag, start, end, new_start, new_end in difflib.SequenceMatcher(
        None, *digests
    ).get_opcodes():
        old, new = range(start, end), range(new_start, new_end)
        matches += map(Match, old, new) if tag == "equal" else _by_name(base, head, old, new)
    return sorted(matches)


def _by_name(base: Sequence[Stored], head: Sequence[Stored], old: range, new: range) -> list[Match]:
    matches = []
    names = {base[index].name for index in old} & {head[index].name for index in new}
    for name in names:
        of_base = [index for index in old if base[index].name == name]
        of_head = [index for index in new if head[index].name == name]
        matches += _nearest(base, head, of_base, of_head)
    # A function that only one side has anywhere may be the other's under a new name.
    base_names, head_names = {call.name for call in base}, {call.name for call in head}
    gone = [index for index in old if base[index].name not in head_names]
    added = [index for index in new if head[index].name not in base_names]
    if len(gone) == len(added):
        matches += [
            Match(before, now)
            for before, now in zip(gone, added, strict=True)
            if not base[before].is_inner and not head[now].is_inner
        ]
    return matches


def _nearest(
    base: Sequence[Stored], head: Sequence[Stored], old: list[int], new: list[int]
) -> list[Match]:
    """Matches like calls in order. Where this tree has more, it skips those that fit worst."""
    if len(new) <= len(old):
        return list(map(Match, old, new))
    matches = []
    start = 0
    for position, index in enumerate(old):
        latest = len(new) - (len(old) - position)
        distances = {
            at: abs(head[new[at]].norm - base[index].norm) for at in range(start, latest + 1)
        }
        nearest = min(distances, key=distances.__getitem__)
        matches.append(Match(index, new[nearest]))
        start = nearest + 1
    return matches
