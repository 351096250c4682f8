"""Stores an accepted change, and removes the earlier ones that no longer do anything.

A change has *lapsed* once the base has its file, which is when its pull request was merged.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ...records import GROWTH, AcceptedCase, AcceptedChange, Offer
from ...repo.history import is_merged
from ...store.accepted import file_of, new_mark, read_changes, remove_change, write_change
from ...store.amendments import digest_of
from ...store.project import Project


class Stored(NamedTuple):
    file: Path  # from the current folder
    removed: Sequence[AcceptedChange]


def store_offer(offer: Offer, folder: Path, own: Project | None) -> Stored:
    """Writes an offer's change beside the spec in `folder`. A run of a command has no `own`."""
    earlier = read_changes(folder)
    new = replace(
        offer.change,
        cases=tuple(_with_rows(case, own) for case in offer.change.cases),
        spec=own.path.name if own else "",
        sequence=1 + max((change.sequence for change in earlier), default=0),
        mark=new_mark(offer.name),
    )
    holding = [change for change in earlier if change.mark not in offer.lapsed]
    for change in holding:
        if change.cases == new.cases:  # it was accepted already
            return Stored(_from_here(folder, change), ())

    replaced = [change for change in holding if _replaces(new, change)]
    # A run's base may be a commit of this very branch, whose changes its pull request still needs.
    lapsed = [
        change
        for index, change in enumerate(earlier)
        if change not in holding and is_merged(file_of(folder, change.mark))
        if not _is_needed(change, [*earlier[index + 1 :], new], own)
    ]
    inherited = [mark for change in replaced for mark in change.removed]
    new = replace(new, removed=(*inherited, *(change.mark for change in lapsed)))
    write_change(folder, new)
    for change in (*replaced, *lapsed):
        remove_change(folder, change)
    return Stored(_from_here(folder, new), [*replaced, *lapsed])


def _from_here(folder: Path, change: AcceptedChange) -> Path:
    return Path(os.path.relpath(file_of(folder, change.mark)))


def _with_rows(case: AcceptedCase, own: Project | None) -> AcceptedCase:
    rows = own.stored_rows(case.id) if own and case.figures else ()
    return replace(case, rows=tuple(map(digest_of, rows)))


def _replaces(new: AcceptedChange, old: AcceptedChange) -> bool:
    """Whether `new` accepts a later version of all that `old` does."""
    return new.origin == old.origin and _subjects(old) <= _subjects(new)


def _subjects(change: AcceptedChange) -> set[tuple[str, str]]:
    return {
        (case.id, acceptance.figure[0] if acceptance.figure else acceptance.topic)
        for case in change.cases
        for acceptance in case.acceptances()
    }


def _is_needed(
    change: AcceptedChange, later: Sequence[AcceptedChange], own: Project | None
) -> bool:
    """Whether a lapsed change has a figure that neither the baseline nor a later change has."""
    outdated = {
        (case.id, case.machine, name)
        for other in later
        for case in other.cases
        for name in case.figures
    }
    is_of_other_spec = not own or own.path.name != change.spec
    ids = {case.id for case in own.spec.cases} if own else set()
    for case in change.cases:
        names = [name for name in case.figures if (case.id, case.machine, name) not in outdated]
        if not names or not (case.rows or GROWTH in names):
            continue
        if is_of_other_spec:
            return True
        rows = own.stored_rows(case.id) if own else []
        if case.id in ids and (not rows or any(digest_of(row) in case.rows for row in rows)):
            return True
    return False
