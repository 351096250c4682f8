"""Reads the result CSVs of PyTorch's benchmarks, and other CSVs with the same columns."""

import math
from collections.abc import Sequence
from pathlib import Path

from ...errors import Fault, InvalidFileError
from ...tables import Record, read_table
from ...tables.numbers import with_decimal_points
from .records import ResultRow

# The columns that hold numbers.
_FIGURES = (
    "speedup",
    "abs_latency",
    "compilation_latency",
    "compression_ratio",
    "eager_peak_mem",
    "dynamo_peak_mem",
    "graph_breaks",
)


def read_rows(path: Path, column: str, notes: list[str]) -> list[ResultRow]:
    """Returns the rows of a file whose `column` will be judged. It appends any notes to `notes`."""
    table = with_decimal_points(read_table(path, required=("name", column)), _FIGURES)
    checked = (_fault(record, column) for record in table.records)
    faults = [fault for fault in checked if fault]
    if faults:
        raise InvalidFileError(path, faults)
    file = str(path)
    notes += table.notes
    return [ResultRow(file, line, cells, _figures(cells)) for cells, line, _ in table.records]


def read_expected(path: Path, column: str, notes: list[str]) -> list[ResultRow]:
    """Returns one row for each case and machine. Rows that repeat one must agree on `column`."""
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
    cell = record.cells.get(column, "")
    if column in _FIGURES and "," in cell:
        return Fault(
            record.line, f"`{column}` is `{cell}`, which is ambiguous. Write it with a point."
        )
    return None


def _figures(cells: dict[str, str]) -> dict[str, float]:
    """Returns the cells that hold a number, which may end in an x, as in 1.5x."""
    figures = {}
    for name in _FIGURES:
        cell = cells.get(name)
        if cell and "_" not in cell:  # `float` would read 1_0 as 10
            try:
                figure = float(cell.rstrip("xX\N{MULTIPLICATION SIGN}"))
            except ValueError:
                continue
            if not math.isnan(figure):
                figures[name] = figure
    return figures
