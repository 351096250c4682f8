"""The machine's CUDA cards: which case gets which, and whether one was disturbed in a timing.

A card's *id* is its name in `CUDA_VISIBLE_DEVICES`: CUDA's number for it, or a UUID. A card may be
a MIG instance, which is a part of a larger one with cores and memory of its own.
"""

import json
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from ..records import Case
from . import cuda_driver

VISIBLE = "CUDA_VISIBLE_DEVICES"

# A choice: a driver takes seconds to wake many cards, but a hung one must not hang the run.
_ANSWER_SECONDS = 60
# NVML's bits for why a clock is lowered: the power cap (0x4), the hardware's slowdown (0x8), heat
# (0x20 and 0x40) and the power brake (0x80).
_THROTTLES = 0x4 | 0x8 | 0x20 | 0x40 | 0x80
# The share of its highest clock under which a card counts as throttled. A choice: a busy card
# is often a little slower at its power cap, which must not count.
_SLOW_CLOCK = 0.75


class Card(NamedTuple):
    """A card as CUDA's driver describes it. The defaults are for one that it doesn't know."""

    name: str = ""
    address: str = ""  # on the PCI bus, which is one way to name it to `nvidia-smi`
    uuid: str = ""
    is_exclusive: bool = False  # it admits one process at a time

    @property
    def is_mig(self) -> bool:
        return "MIG" in self.name.split()  # as in `NVIDIA A100-SXM4-40GB MIG 1g.5gb`


class Cards:
    def __init__(self, listed: Sequence[Card], visible: str | None) -> None:
        """`listed` are what CUDA shows under `visible`, the user's own `CUDA_VISIBLE_DEVICES`."""
        self._by_id = _by_id(listed, visible)
        self._ids = list(self._by_id)
        # The pool serves cases that name no card. A baseline's rows are by the kind of card, so a
        # case must always get the same kind.
        kinds = {card.name for card in self._by_id.values()}
        self.pool = self._ids if len(kinds) == 1 else self._ids[:1]
        self._users: Counter[str] = Counter()

    @classmethod
    def find(cls) -> "Cards":
        answer = _output_of(sys.executable, "-I", "-S", cuda_driver.__file__)
        listed = [Card(**fields) for fields in json.loads(answer or "[]")]
        return cls(listed, os.environ.get(VISIBLE))

    def is_exclusive(self, card_id: str) -> bool:
        return self._by_id[card_id].is_exclusive

    def has_room_for(self, case: Case, cases_per_card: int) -> bool:
        choices = self._choices(case)
        if not choices:
            return True  # its worker will report that the card is absent
        free = [card_id for card_id in choices if not self._is_taken(card_id)]
        return any(self._users[card_id] < cases_per_card for card_id in free)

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
        free = [card_id for card_id in choices if not self._is_taken(card_id)]
        own = min(free or choices, key=lambda card_id: self._users[card_id])
        self._users[own] += 1
        try:
            yield ",".join(dict.fromkeys([own, *self._ids]))
        finally:
            self._users[own] -= 1

    def disturbance(self, card_id: str, own_processes: int) -> str:
        """Says what disturbs a card now. It is empty if nothing does, or without `nvidia-smi`."""
        card = self._by_id[card_id]
        if not card.address:
            return ""
        clocks = _query(card, "--query-gpu=clocks.sm,clocks.max.sm,clocks_throttle_reasons.active")
        # At a MIG instance's address are also the processes of the others, which don't disturb it.
        processes = [] if card.is_mig else _query(card, "--query-compute-apps=pid")
        return describe_disturbance(clocks[0] if clocks else (), len(processes) - own_processes)

    def _is_taken(self, card_id: str) -> bool:
        return self.is_exclusive(card_id) and self._users[card_id] > 0

    def _choices(self, case: Case) -> list[str]:
        index = case.device.index
        if index is None:
            return self.pool
        return self._ids[index : index + 1]


def own_card(visible: str | None) -> str:
    """Returns the id of the leased card in what `Cards.lease` yielded, or an empty string."""
    return (visible or "").partition(",")[0]


def describe_disturbance(clocks: Sequence[str], other_processes: int) -> str:
    """Puts `nvidia-smi`'s answers into words. `clocks` is the row that `disturbance` asks for."""
    if other_processes > 0:
        return "another process was using the card"
    with suppress(ValueError):  # a card may answer `[N/A]`
        now, highest, reasons = clocks
        if int(reasons, 16) & _THROTTLES and float(now) < _SLOW_CLOCK * float(highest):
            return f"the card was throttled to under {_SLOW_CLOCK:.0%} of its clock"
    return ""


def _by_id(listed: Sequence[Card], visible: str | None) -> dict[str, Card]:
    """Gives each card its id: the user's where there is one, as scripts may expect a number."""
    if visible is None:
        ids = [str(number) for number in range(len(listed))]
    else:
        ids = [card_id.strip() for card_id in visible.split(",")]
    if not listed:  # another maker's runtime, such as ROCm, takes the same variable
        return dict.fromkeys(ids, Card()) if all(ids) else {}
    cards = {}
    for card_id, card in zip(ids, listed, strict=False):  # CUDA stops at an id that it lacks
        cards[f"MIG-{card.uuid}" if card.is_mig else card_id] = card
    return cards


def _query(card: Card, query: str) -> list[list[str]]:
    """Returns the rows of `nvidia-smi`'s answer about a card, or none if it gives no answer."""
    text = _output_of("nvidia-smi", query, "-i", card.address, "--format=csv,noheader,nounits")
    return [line.split(", ") for line in text.splitlines() if line.strip()]


def _output_of(*command: str) -> str:
    """Returns what a command printed, or an empty string if it is absent, fails or hangs."""
    try:
        return subprocess.check_output(
            command,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_ANSWER_SECONDS,
            text=True,
        )
    except (OSError, subprocess.SubprocessError):
        return ""
