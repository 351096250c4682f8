"""The records of a check of result CSVs: what is asked for, the rows, and their judgements."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ...records.findings import Finding
from ...records.words import Word


class Subject(Word):
    """A subject is what a check looks at. Each has a command, such as `check-perf`."""

    PERF = "perf"
    ACCURACY = "accuracy"
    GRAPH_BREAKS = "graph-breaks"
    MEMORY = "memory"
    STATUS = "status"


@dataclass(frozen=True)
class TableCheck:
    """This is what one `check-` command was asked to do."""

    subject: Subject
    files: tuple[str, ...]
    column: str  # the one that is judged
    expected: str | None = None  # the file with each model's own target
    threshold: float | None = None  # the target of a model that has none there
    scale: float = 1.0  # loosens each target
    fail_on_improvement: bool = False
    is_partial: bool = False  # expected models may be absent
    flaky: tuple[str, ...] = ()  # globs of the models whose failures don't block

    @property
    def is_of_latency(self) -> bool:
        return self.column == "abs_latency"

    def bounds(self, target: float) -> tuple[float, float]:
        """Returns the lowest and the highest figure that pass."""
        low, high = sorted((target * self.scale, target / self.scale))
        if self.fail_on_improvement:
            return low, high
        if self.is_of_latency:
            return 0, high
        return target * self.scale, math.inf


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
        """Returns the cells that tell this case from others. The batch size is the last of them."""
        return tuple(self.cells.get(key, "") for key in ("name", "id", "dev", "tag", "batch_size"))

    def value(self, column: str) -> float | str:
        """Returns the cell in a form to compare: as a number, or else in lower case."""
        figure = self.figures.get(column)
        return self.cells.get(column, "").lower() if figure is None else figure


class JudgedRow(NamedTuple):
    row: ResultRow
    finding: Finding | None  # why it fails
    excused: Finding | None = None  # why it would fail, if it were not listed as flaky
