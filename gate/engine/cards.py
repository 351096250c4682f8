"""The machine's CUDA cards: which case gets which, and whether one was disturbed in a timing.

A card's *id* is its index or the start of its UUID, as `CUDA_VISIBLE_DEVICES` takes them.
"""

import os
import subprocess
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from ..records import Case

VISIBLE = "CUDA_VISIBLE_DEVICES"

_ANSWER_SECONDS = 10  # a choice: a hung driver must not hang the run
# NVML's bits for why a clock is lowered: the power cap (0x4), the hardware's slowdown (0x8), heat
# (0x20 and 0x40) and the power brake (0x80).
_THROTTLES = 0x4 | 0x8 | 0x20 | 0x40 | 0x80
# The share of its highest clock under which a card counts as throttled. A choice: a busy card
# is often a little slower at its power cap, which must not count.
_SLOW_CLOCK = 0.75


class Card(NamedTuple):
    """A card as `nvidia-smi` lists it."""

    number: str
    uuid: str
    name: str


class Cards:
    def __init__(self, listed: Sequence[Card], visible: str | None) -> None:
        """`visible` is the user's own `CUDA_VISIBLE_DEVICES`, if that is set."""
        self._ids = _visible_ids(listed, visible)
        # The pool serves cases that name no card. A baseline's rows are by the kind of card, so a
        # case must always get the same kind.
        kinds = {_name_of(card_id, listed) for card_id in self._ids}
        self.pool = self._ids if len(kinds) == 1 else self._ids[:1]
        self._users: Counter[str] = Counter()

    @classmethod
    def find(cls) -> "Cards":
        rows = _query("--query-gpu=index,uuid,name")
        listed = [Card(*row[:3]) for row in rows if len(row) >= 3]
        return cls(listed, os.environ.get(VISIBLE))

    def has_room_for(self, case: Case, cases_per_card: int) -> bool:
        choices = self._choices(case)
        if not choices:
            return True  # its worker will report that the card is absent
        return any(self._users[card_id] < cases_per_card for card_id in choices)

    @contextmanager
    def lease(self, case: Case) -> Iterator[str | None]:
        """Gives a case the least used card that suits it.

        Yields its workers' `CUDA_VISIBLE_DEVICES`, in which that card comes before the others, or
        None to leave the variable as it is.
        """
        choices = self._choices(case)
        if not choices:
            # No card may stand in for an absent one that the case names, so torch is shown none.
            yield "" if case.device.index else None
            return
        own = min(choices, key=lambda card_id: self._users[card_id])
        self._users[own] += 1
        try:
            yield ",".join(dict.fromkeys([own, *self._ids]))
        finally:
            self._users[own] -= 1

    def _choices(self, case: Case) -> list[str]:
        index = case.device.index
        if index is None:
            return self.pool
        return self._ids[index : index + 1]


def own_card(visible: str | None) -> str:
    """Returns the id of the leased card in what `Cards.lease` yielded, or an empty string."""
    return (visible or "").partition(",")[0]


def disturbance(card: str, own_processes: int) -> str:
    """Says what disturbs a card now. It is empty if nothing does, or without `nvidia-smi`."""
    clocks = _query(
        "--query-gpu=clocks.sm,clocks.max.sm,clocks_throttle_reasons.active", "-i", card
    )
    processes = _query("--query-compute-apps=pid", "-i", card)
    return describe_disturbance(clocks[0] if clocks else (), len(processes) - own_processes)


def describe_disturbance(clocks: Sequence[str], other_processes: int) -> str:
    """Puts `nvidia-smi`'s answers into words. `clocks` is the row that `disturbance` asks for."""
    if other_processes > 0:
        return "another process was using the card"
    with suppress(ValueError):  # a card may answer `[N/A]`
        now, highest, reasons = clocks
        if int(reasons, 16) & _THROTTLES and float(now) < _SLOW_CLOCK * float(highest):
            return f"the card was throttled to under {_SLOW_CLOCK:.0%} of its clock"
    return ""


def _visible_ids(listed: Sequence[Card], visible: str | None) -> list[str]:
    if visible is None:
        visible = ",".join(card.number for card in listed)
    ids = [card_id.strip() for card_id in visible.split(",")]
    return ids if all(ids) else []


def _name_of(card_id: str, listed: Sequence[Card]) -> str | None:
    for card in listed:
        if card_id == card.number or (card_id.startswith("GPU-") and card_id in card.uuid):
            return card.name
    return None


def _query(*arguments: str) -> list[list[str]]:
    """Returns the rows of `nvidia-smi`'s answer, or none if it gives no answer."""
    try:
        text = subprocess.check_output(
            ["nvidia-smi", *arguments, "--format=csv,noheader,nounits"],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_ANSWER_SECONDS,
            text=True,
        )
    except (OSError, subprocess.SubprocessError):
        return []
    return [line.split(", ") for line in text.splitlines() if line.strip()]
