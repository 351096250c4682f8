"""Reads one side's recordings of a part, and matches the calls of its passes with each other."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from ...protocol.watching import Passes, part_folder
from .alignment import align
from .storing import Stored, read_calls, read_empty_calls, read_traces
from .traces import Traced


@dataclass(frozen=True)
class Side:
    """One side's recordings of a part."""

    folder: Path
    calls: list[Stored]
    exact_folder: Path
    exact_calls: list[Stored]
    exact_positions: dict[int, int]  # of each call among the exact ones
    empty_calls: Counter[str]  # how often each function gave nothing
    varying: set[int]  # the calls that differ between two runs of this side

    @classmethod
    def read(cls, passes: Passes, part: str) -> "Side":
        folder, exact_folder = part_folder(passes.values, part), part_folder(passes.exact, part)
        calls, exact_calls = read_calls(folder), read_calls(exact_folder)
        varying = set()
        if passes.again:
            again = read_calls(part_folder(passes.again, part))
            steady = {
                at for at, other in align(calls, again) if calls[at].digest == again[other].digest
            }
            varying = set(range(len(calls))) - steady
        positions = dict(align(calls, exact_calls))
        empty_calls = read_empty_calls(folder)
        return cls(folder, calls, exact_folder, exact_calls, positions, empty_calls, varying)

    def exact(self, index: int) -> Stored | None:
        position = self.exact_positions.get(index)
        return None if position is None else self.exact_calls[position]

    def traced(self, index: int | None) -> list[Traced]:
        """Returns the traced calls up to the end of a call, or with None all of them."""
        call = None if index is None else self.exact(index)
        return read_traces(self.exact_folder)[: call.traced if call else None]
