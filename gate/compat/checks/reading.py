"""The result files of PyTorch's benchmarks, and any others with their columns."""

import math
from collections.abc import Sequence
from pathlib import Path

from ...errors import Fault, InvalidFileError
from ...tables import Record, read_table
from ...tables.numbers import with_decimal_points
from .records import ResultRow

_FIGURES = (
    *("speedup", "abs_latency", "compilation_latency", "compression_ratio"),
    *("eager_peak_mem", "dynamo_peak_mem", "graph_breaks"),
)


def read_rows(path: Path, column: str, notes: list[str]) -> list[ResultRow]:
    """`column` is the one that will be judged. Notes on how the file was read join `notes`."""
    table = with_decimal_points(read_table(path, required=("name", column)), _FIGURES)
    if faults := [fault for record in table.records if (fault := _fault(record, column))]:
        raise InvalidFileError(path, faults)
    file = str(path)
    notes += table.notes
    return [ResultRow(file, line, cells, _figures(cells)) for cells, line, _ in table.records]


def read_expected(path: Path, column: str, notes: list[str]) -> list[ResultRow]:
    """A file of targets, which can have only one for each case."""
    rows: dict[Sequence[str], ResultRow] = {}
    faults = []
    for row in read_rows(path, column, notes):
        first = rows.setdefault((*row.case, row.cells.get("machine", "")), row)
        if first.value(column) != row.value(column):
            cause = f"line {first.line} has another `{column}` for `{row.name}`. Keep one."
            faults.append(Fault(row.line, cause))
    if faults:
        raise InvalidFileError(path, faults)
    return list(rows.values())


def _fault(record: Record, column: str) -> Fault | None:
    if "name" not in record.cells:
        return Fault(
            record.line, "the row has no `name`. Restore it, or make the line a # comment."
        )
    if column in _FIGURES and "," in (cell := record.cells.get(column, "")):
        return Fault(
            record.line, f"`{column}` is `{cell}`, which is ambiguous. Write it with a point."
        )
    return None


def _figures(cells: dict[str, str]) -> dict[str, float]:
    figures = {}
    for name in _FIGURES:
        if (cell := cells.get(name)) and "_" not in cell:
            try:
                figure = float(cell.rstrip("xX\N{MULTIPLICATION SIGN}"))
            except ValueError:
                continue
            if not math.isnan(figure):
                figures[name] = figure
    return figures
