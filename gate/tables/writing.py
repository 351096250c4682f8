"""Renders a table as CSV that is safe to open in a spreadsheet.

A cell that a spreadsheet would run as a formula is escaped with a leading apostrophe.
"""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from .table import Record, Table

# Matches what would run as a formula, read as a comment, or be taken for this very escape.
# A plain signed number, such as -1.5, needs none.
_NEEDS_ESCAPE = re.compile(r"'*(?![-+][0-9.]+(?:e[-+]?[0-9]+)?$)[=+\-@#]")


def render(table: Table) -> str:
    """Returns the table as comma-separated text, with its title and footer as # comments."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")

    def write_comments(lines: Iterable[str]) -> None:
        text.writelines(f"{line}\n" if line.startswith("#") else f"# {line}\n" for line in lines)

    write_comments(table.title)
    writer.writerow(map(_escape, table.columns.values()))
    for record in table.records:
        write_comments(record.comments)
        writer.writerow(_escape(record.cells.get(name, "")) for name in table.columns)
    write_comments(table.footer)
    return text.getvalue()


def render_rows(columns: Sequence[str], rows: Iterable[dict[str, str]]) -> str:
    """Returns CSV text for plain rows, which have no title or comments."""
    records = tuple(Record(cells) for cells in rows)
    return render(Table({name: name for name in columns}, records))


def unescape(cell: str) -> str:
    """Strips the cell, and removes the apostrophe if it is one that `render` would have added."""
    cell = cell.strip()
    return cell[1:] if cell.startswith("'") and _NEEDS_ESCAPE.match(cell[1:]) else cell


def _escape(cell: str) -> str:
    cell = cell.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "").strip()
    return f"'{cell}" if _NEEDS_ESCAPE.match(cell) else cell
