"""Numbers as a spreadsheet leaves them."""

import re
from collections.abc import Collection
from dataclasses import replace

from . import Record, Table

NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
GROUPED = re.compile(r"[1-9][0-9]{0,2}(?:[.,'\s][0-9]{3})+")

_DECIMAL_COMMA = re.compile(r"-?[0-9]+,[0-9]+(?:[eE][-+]?[0-9]+)?[xX]?")
_MAYBE_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}[.,][0-9]{3}[xX]?")


def with_decimal_points(table: Table, columns: Collection[str]) -> Table:
    """Undoes decimal commas, unless each of them could also group thousands."""
    columns = [name for name in columns if name in table.columns]
    rows = (record.cells for record in table.records if "," in "".join(record.cells.values()))
    figures = (cells.get(name, "") for cells in rows for name in columns)
    commas = [cell for cell in figures if "," in cell and _DECIMAL_COMMA.fullmatch(cell)]
    if not commas or (table.delimiter != ";" and all(map(_MAYBE_THOUSANDS.fullmatch, commas))):
        return table

    def convert(record: Record) -> Record:
        cells = record.cells
        points = {name: cells[name].replace(",", ".") for name in columns if name in cells}
        return record._replace(cells=cells | points)

    return replace(table, records=tuple(map(convert, table.records)))
