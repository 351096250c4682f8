"""Numbers as spreadsheets save them, with decimal commas or grouped thousands."""

import re
from collections.abc import Collection
from dataclasses import replace

from .table import Record, Table

NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
# A whole number with its thousands grouped, such as 1,234,567.
GROUPED = re.compile(r"[1-9][0-9]{0,2}(?:[.,'\s][0-9]{3})+")

# These allow the x of a speedup, as in 1,25x.
_DECIMAL_COMMA = re.compile(r"-?[0-9]+,[0-9]+(?:[eE][-+]?[0-9]+)?[xX]?")
_MAYBE_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}[.,][0-9]{3}[xX]?")


def with_decimal_points(table: Table, columns: Collection[str]) -> Table:
    """Returns the table with the decimal commas in `columns` turned into points.

    If every such comma could also group thousands, as in 1,250, the table stays as it is, unless
    its delimiter is the semicolon, which spreadsheets use where the comma is decimal.
    """
    columns = [name for name in columns if name in table.columns]
    with_commas = _cells_with_decimal_comma(table, columns)
    if not with_commas:
        return table
    is_ambiguous = all(_MAYBE_THOUSANDS.fullmatch(cell) for cell in with_commas)
    if is_ambiguous and table.delimiter != ";":
        return table

    def convert(record: Record) -> Record:
        cells = record.cells
        points = {name: cells[name].replace(",", ".") for name in columns if name in cells}
        return record._replace(cells=cells | points)

    return replace(table, records=tuple(map(convert, table.records)))


def _cells_with_decimal_comma(table: Table, columns: Collection[str]) -> list[str]:
    found = []
    for record in table.records:
        if "," not in "".join(record.cells.values()):  # one search dismisses most rows
            continue
        for name in columns:
            cell = record.cells.get(name, "")
            if _DECIMAL_COMMA.fullmatch(cell):
                found.append(cell)
    return found
