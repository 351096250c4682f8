"""Reads and writes the baseline CSV, which has a row for each case on each kind of machine."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import Fault, InvalidFileError
from ..records import CaseResult, Row
from ..tables import Record, Table, read_table, render
from ..tables.numbers import with_decimal_points
from .columns import COLUMNS, FILLED, KEY, cells_of, numeric_columns, row_of


@dataclass(frozen=True)
class Baseline:
    rows: dict[str, list[Row]]  # by case id
    table: Table  # the file's own text, with the user's columns and comments

    @classmethod
    def empty(cls) -> "Baseline":
        return cls({}, Table({}))

    def render(self, results: Iterable[CaseResult], without: Collection[str] = ()) -> str:
        """Returns the CSV with rows for `results`, and none for the ids in `without`.

        Every other row, and every column that we don't know, keeps its text.
        """
        records = {_key(r): r for r in self.table.records if r.cells["id"] not in without}
        columns = dict(self.table.columns)
        for name in COLUMNS:
            columns.setdefault(name, name)
        for result in results:
            cells = cells_of(result)
            for name in cells:
                columns.setdefault(name, name)
            new = Record(cells)
            old = records.get(_key(new), new)
            # A result has no cell for a growth that has stopped, so the old one is emptied.
            records[_key(new)] = old._replace(cells=old.cells | {"memory_growth": ""} | cells)
        rows = tuple(records[key] for key in sorted(records))
        return render(replace(self.table, columns=columns, records=rows))


def read_baseline(path: Path) -> Baseline:
    """Raises InvalidFileError with every faulty row at once."""
    table = read_table(path, required=KEY, known=FILLED)
    if not table.columns:
        cause = "it has no header. Restore the file, or delete it to start anew."
        raise InvalidFileError(path, [Fault(1, cause)])
    table = with_decimal_points(table, numeric_columns(table))
    faults = []
    rows: dict[str, list[Row]] = {}
    first_by_key: dict[tuple[str, ...], Record] = {}
    for record in table.records:
        first = first_by_key.setdefault(_key(record), record)
        try:
            row = row_of(record)
        except ValueError as error:
            faults.append(Fault(record.line, str(error)))
            continue
        if first is record:
            rows.setdefault(row.id, []).append(row)
        elif first.cells != record.cells:
            cause = f"line {first.line} has other values for `{row.id}` on this machine. Keep one."
            faults.append(Fault(record.line, cause))
    if faults:
        raise InvalidFileError(path, faults)
    return Baseline(rows, table)


def _key(record: Record) -> tuple[str, ...]:
    return tuple(record.cells.get(name, "") for name in KEY)
