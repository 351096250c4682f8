"""CSV as people really save it, and CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from ..errors import Fault, InvalidFileError
from ..files import read_text
from ..units import count

_DELIMITERS = ",;\t|"
_CONFLICT_MARKER = "<<<<<<<"
_END = "\uffff"  # not a character, so it marks the end of the text
# What would run as a formula, read as a comment, or be taken for this very escape.
_NEEDS_ESCAPE = re.compile(r"'*(?![-+][0-9.]+$)[=+\-@#]")


@dataclass(frozen=True)
class Record:
    cells: dict[str, str]  # by column name, in snake_case
    line: int = 0
    comments: tuple[str, ...] = ()  # the lines above it


@dataclass(frozen=True)
class Table:
    columns: dict[str, str]  # from each such name to its spelling
    records: tuple[Record, ...] = ()
    title: tuple[str, ...] = ()
    footer: tuple[str, ...] = ()
    delimiter: str = ","


def read_table(path: Path, required: Sequence[str], known: Sequence[str]) -> Table:
    """The table under the first line that names the `required` columns.

    A row may stop short of the header, but not of a `known` column: that is a file cut off.
    """
    lines = read_text(path).split("\n")
    for number, line in enumerate(lines, start=1):
        if line.startswith(_CONFLICT_MARKER):
            raise InvalidFileError(path, [Fault(number, "a merge conflict. Resolve it first.")])
    start, delimiter, header = _find_header(path, lines, required)
    # A column without a name can still hold someone's notes.
    names = [_column(name) or f"column {index}" for index, name in enumerate(header, start=1)]
    faults = [
        Fault(start + 1, f"the column `{name}` is there twice. Keep one.")
        for name in names
        if names.count(name) > 1
    ]
    records: list[Record] = []
    comments: list[str] = []
    for number, cells in _rows(path, lines, start + 1, delimiter, comments):
        if not any(cells) or [cell.lower() for cell in cells] == [name.lower() for name in header]:
            continue
        if any(cells[len(names) :]) or set(names[len(cells) :]) & set(known):
            cause = f"{count(len(cells), 'cell')} under {len(names)} columns. Give it one for each."
            faults.append(Fault(number, cause))
        else:
            by_name = {name: cell for name, cell in zip(names, cells, strict=False) if cell}
            records.append(Record(by_name, number, tuple(comments)))
            comments.clear()
    if faults:
        raise InvalidFileError(path, faults)
    columns = {
        name: spelling or name
        for name, spelling in zip(names, header, strict=True)
        if spelling or any(name in record.cells for record in records)
    }
    title = (line for line in lines[:start] if line.strip(_DELIMITERS + " ") and line[:4] != "sep=")
    return Table(columns, tuple(records), tuple(title), tuple(comments), delimiter)


def render(table: Table) -> str:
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


def _find_header(
    path: Path, lines: list[str], required: Sequence[str]
) -> tuple[int, str, list[str]]:
    for index, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            cells = next(
                csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), []
            )
            header = [_unescape(cell) for cell in cells]
            if set(required) <= set(map(_column, header)):
                return index, delimiter, header
    names = " and ".join(f"`{name}`" for name in required)
    cause = f"no header names the columns {names}. Restore the file, or delete it to start anew."
    raise InvalidFileError(path, [Fault(1, cause)])


def _rows(
    path: Path, lines: list[str], start: int, delimiter: str, comments: list[str]
) -> Iterator[tuple[int, list[str]]]:
    """Each row with its first line's number. Comment lines go to `comments` instead."""
    remaining = iter(enumerate(lines[start:], start=start + 1))
    for number, line in remaining:
        if line.lstrip().startswith("#"):
            comments.append(line.strip())
            continue
        # A quoted cell may go on over the next lines, which the reader then takes.
        row_lines = chain([f"{line}\n"], (f"{following}\n" for _, following in remaining), [_END])
        try:
            cells = next(csv.reader(row_lines, delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            cells = [_END]
        if cells and cells[-1].endswith(_END):
            raise InvalidFileError(path, [Fault(number, "a quote is never closed. Close it.")])
        yield number, [_unescape(cell) for cell in cells]


def _column(heading: str) -> str:
    return re.sub(r"[\s-]+", "_", heading.lower())


def _escape(cell: str) -> str:
    return f"'{cell}" if _NEEDS_ESCAPE.match(cell) else cell


def _unescape(cell: str) -> str:
    cell = cell.strip()
    return cell[1:] if cell.startswith("'") and _NEEDS_ESCAPE.match(cell[1:]) else cell
