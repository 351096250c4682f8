"""The machine's CUDA cards: which case gets which, and whether one was disturbed."""

import os
import subprocess
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from ..records import Case

VISIBLE = "CUDA_VISIBLE_DEVICES"

_ANSWER_SECONDS = 10
# NVML's reasons for a lower clock: the power cap, heat, and the hardware's own brakes.
_THROTTLES = 0x4 | 0x8 | 0x20 | 0x40 | 0x80
_SLOW_CLOCK = 0.75  # of the card's highest


class Cards:
    def __init__(self, listed: Sequence[Sequence[str]], visible: str | None) -> None:
        """`listed` has each card's index, UUID and name."""
        every = ",".join(card[0] for card in listed)
        self._cards = [card.strip() for card in (every if visible is None else visible).split(",")]
        self._cards = self._cards if all(self._cards) else []

        def name_of(card: str) -> str | None:
            named = (c[2] for c in listed if card == c[0] or (card[:4] == "GPU-" and card in c[1]))
            return next(named, None)

        # A baseline's rows are by the kind of card, so a case must always get the same kind.
        is_uniform = len(set(map(name_of, self._cards))) == 1
        self.pool = self._cards if is_uniform else self._cards[:1]
        self._users: Counter[str] = Counter()

    @classmethod
    def find(cls) -> "Cards":
        return cls(_query("--query-gpu=index,uuid,name"), os.environ.get(VISIBLE))

    def has_room_for(self, case: Case, cases_per_card: int) -> bool:
        return any(self._users[card] < cases_per_card for card in self._choices(case) or [""])

    @contextmanager
    def lease(self, case: Case) -> Iterator[str | None]:
        """What its workers get as `CUDA_VISIBLE_DEVICES`: its own card, and then the others."""
        if not (choices := self._choices(case)):
            yield None if not case.device.index else ""  # so that torch finds no card
            return
        self._users[card := min(choices, key=self._users.__getitem__)] += 1
        try:
            yield ",".join(dict.fromkeys([card, *self._cards]))
        finally:
            self._users[card] -= 1

    def _choices(self, case: Case) -> list[str]:
        index = case.device.index
        return self.pool if index is None else self._cards[index : index + 1]


def own_card(visible: str | None) -> str:
    return (visible or "").partition(",")[0]


def disturbance(card: str, own_processes: int) -> str:
    """Right after a timing. Without `nvidia-smi`, nothing can be told."""
    clocks = _query(
        "--query-gpu=clocks.sm,clocks.max.sm,clocks_throttle_reasons.active", "-i", card
    )
    others = len(_query("--query-compute-apps=pid", "-i", card)) - own_processes
    return describe_disturbance(clocks[0] if clocks else (), others)


def describe_disturbance(clocks: Sequence[str], other_processes: int) -> str:
    if other_processes > 0:
        return "another process was using the card"
    with suppress(ValueError):  # a card may answer `[N/A]`
        now, highest, reasons = clocks
        if int(reasons, 16) & _THROTTLES and float(now) < _SLOW_CLOCK * float(highest):
            return f"the card was throttled to under {_SLOW_CLOCK:.0%} of its clock"
    return ""


def _query(*arguments: str) -> list[list[str]]:
    with suppress(OSError, subprocess.SubprocessError):
        text = subprocess.check_output(
            ["nvidia-smi", *arguments, "--format=csv,noheader,nounits"],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_ANSWER_SECONDS,
            text=True,
        )
        return [line.split(", ") for line in text.splitlines() if line.strip()]
    return []
