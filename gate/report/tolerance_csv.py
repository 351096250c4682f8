"""PyTorch's tolerance CSV."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import NamedTuple

from ..records import Discrepancy
from ..tables import Record, Table, render

_COLUMNS = ("dev", "name", "batch_size", "max", "mean", "std")


class ToleranceRow(NamedTuple):
    dev: str
    name: str
    batch_size: int | None
    discrepancy: Discrepancy | None
    id: str = ""


def render_tolerances(rows: Iterable[ToleranceRow]) -> str:
    """With a last column of ids where the rows have them, since a model can have many cases."""
    records = tuple(Record(_cells(row)) for row in rows)
    columns = (*_COLUMNS, "id") if any(record.cells["id"] for record in records) else _COLUMNS
    return render(Table({name: name for name in columns}, records))


def _cells(row: ToleranceRow) -> dict[str, str]:
    figures = asdict(row.discrepancy) if row.discrepancy else {}
    batch_size = "" if row.batch_size is None else str(row.batch_size)
    cells = {"dev": row.dev, "name": row.name, "batch_size": batch_size, "id": row.id}
    return cells | {name: f"{value:.6g}" for name, value in figures.items()}
