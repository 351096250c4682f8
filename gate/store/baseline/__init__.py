"""The baseline CSV, in and out."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from ...errors import Fault, InvalidFileError
from ...records import CaseResult, Row
from ...tables import Record, Table, read_table, render
from ...tables.numbers import with_decimal_points
from .columns import COLUMNS, FILLED, KEY, cells_of, cells_of_acceptance, numeric_columns, row_of

__all__ = ["Baseline", "read_baseline"]


@dataclass(frozen=True)
class Baseline:
    rows: dict[str, list[Row]]  # by case id
    table: Table

    @classmethod
    def empty(cls) -> "Baseline":
        return cls({}, Table({}))

    def render(
        self,
        results: Iterable[CaseResult],
        without: Collection[str] = (),
        mark: str = "",
    ) -> str:
        """The CSV with rows for `results`, and none for the ids in `without`.

        With a `mark`, their slowdowns and changes are recorded as accepted.
        Every other row, and every column that we don't know, keeps its text.
        """
        records = {_key(r): r for r in self.table.records if r.cells["id"] not in without}
        added = dict.fromkeys(COLUMNS)
        for result in results:
            new = Record(cells_of(result) | (cells_of_acceptance(result, mark) if mark else {}))
            old = records.get(_key(new), new)
            records[_key(new)] = old._replace(cells=old.cells | {"memory_growth": ""} | new.cells)
            added |= dict.fromkeys(new.cells)
        missing = {name: name for name in added if name not in self.table.columns}
        rows = tuple(records[key] for key in sorted(records))
        return render(replace(self.table, columns=self.table.columns | missing, records=rows))


def read_baseline(path: Path) -> Baseline:
    table = read_table(path, required=KEY, known=FILLED)
    if not table.columns:
        cause = "it has no header. Restore the file, or delete it to start anew."
        raise InvalidFileError(path, [Fault(1, cause)])
    table = with_decimal_points(table, numeric_columns(table))
    faults = []
    rows: dict[str, list[Row]] = {}
    seen: dict[tuple[str, ...], Record] = {}
    for record in table.records:
        first = seen.setdefault(_key(record), record)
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
