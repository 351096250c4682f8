"""Checks of result files that other tools wrote."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ...records.findings import Finding
from ...records.words import Word


class Subject(Word):
    """Each has the command `check-` and its name."""

    PERF = "perf"
    ACCURACY = "accuracy"
    GRAPH_BREAKS = "graph-breaks"
    MEMORY = "memory"
    STATUS = "status"


@dataclass(frozen=True)
class TableCheck:
    subject: Subject
    files: tuple[str, ...]
    column: str
    expected: str | None = None
    threshold: float | None = None
    scale: float = 1.0
    fail_on_improvement: bool = False
    is_partial: bool = False  # expected models may be absent
    flaky: tuple[str, ...] = ()  # globs of the models whose failures don't block

    @property
    def is_of_latency(self) -> bool:
        return self.column == "abs_latency"

    def bounds(self, target: float) -> tuple[float, float]:
        """The lowest and highest figure that pass."""
        low, high = sorted((target * self.scale, target / self.scale))
        if self.fail_on_improvement:
            return low, high
        return (0, high) if self.is_of_latency else (target * self.scale, math.inf)


COLUMN_OF = {
    Subject.PERF: "speedup",
    Subject.ACCURACY: "accuracy",
    Subject.GRAPH_BREAKS: "graph_breaks",
    Subject.MEMORY: "compression_ratio",
    Subject.STATUS: "accuracy",
}


class ResultRow(NamedTuple):
    file: str
    line: int
    cells: dict[str, str]
    figures: dict[str, float]  # of the cells that hold a number

    @property
    def name(self) -> str:
        return self.cells["name"]

    @property
    def case(self) -> tuple[str, ...]:
        """What tells it from the model's other cases, ending with its batch size."""
        return tuple(self.cells.get(key, "") for key in ("name", "id", "dev", "tag", "batch_size"))

    def value(self, column: str) -> float | str:
        figure = self.figures.get(column)
        return self.cells.get(column, "").lower() if figure is None else figure


class JudgedRow(NamedTuple):
    row: ResultRow
    finding: Finding | None  # why it fails
    excused: Finding | None = None  # or would, but for being flaky
