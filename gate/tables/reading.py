"""Reads a CSV file that a person may have edited, saved from a spreadsheet or concatenated.

The header is the first line that names the required columns, and it decides the delimiter.
Lines above it are the title. A line that starts with # is a comment.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, product
from pathlib import Path
from typing import NamedTuple

from .. import limits
from ..errors import Fault, InvalidFileError
from ..system.text import read_text
from ..units import count, snake_case, some
from .table import Record, Table
from .writing import unescape

_DELIMITERS = ",;\t|"
_CONFLICT_MARKER = re.compile("^<<<<<<<", re.MULTILINE)
# Unicode reserves this as a noncharacter, so it can mark the end of the text.
_END = "\uffff"
# A choice: room for any real title, while the search through a wrong file stays short.
_MAX_TITLE_LINES = 1000
# Under the csv module's limit of 131,072 characters a field, beyond which it raises.
_MAX_HEADER_CHARACTERS = 100_000
# Choices: enough of a wrong header to recognise it in a message.
_SHOWN_CELLS = 20
_SHOWN_CELL_CHARACTERS = 40
# Choices: a line that fills one cell is a title, and one that fills four may be a row.
_FILLED_CELLS_IN_NARROW_ROW = 2
_FILLED_CELLS_IN_WIDE_ROW = 4
_FIGURE_OR_STATUS = re.compile(r"[0-9]+(?:[.,][0-9]+)?x?|\w*(?:pass|fail)\w*|OOM|timeout")


class _Header(NamedTuple):
    line: int  # from 1
    delimiter: str
    cells: list[str]


def read_table(
    path: Path,
    required: Sequence[str],
    known: Sequence[str] = (),
    name_of: Callable[[str], str] = snake_case,
) -> Table:
    """Returns the table in a file, or raises `InvalidFileError`. A blank file has no columns.

    `name_of` turns a header's cell into a column's name. A row may stop short of the header, but
    not of a `known` column: that is a file cut off.
    """
    text, notes = read_text(path, limits.CSV_BYTES)
    text = text.replace("\n\ufeff", "\n")  # concatenated files
    if conflict := _CONFLICT_MARKER.search(text):
        line = text.count("\n", 0, conflict.start()) + 1
        raise InvalidFileError(path, [Fault(line, "a merge conflict. Resolve it first.")])
    if not text.strip():
        return Table({})
    lines = text.split("\n")
    reader = _Reader(path, required, known, name_of)
    table = reader.read(lines, reader.find_header(lines))
    return replace(table, notes=notes)


class _Reader:
    """Reads one file, and collects its faults so that the user sees them all at once."""

    def __init__(
        self,
        path: Path,
        required: Sequence[str],
        known: Sequence[str],
        name_of: Callable[[str], str],
    ) -> None:
        self._path = path
        self._required = required
        self._known = known
        self._name_of = name_of
        self._faults: list[Fault] = []
        self._comments: list[str] = []  # those since the last row
        self._spellings: dict[str, str] = {}  # of the columns of every header so far

    def find_header(self, lines: list[str]) -> _Header:
        """Tries each line with each delimiter. A comment is the header only if no other line is."""
        numbered = enumerate(lines[:_MAX_TITLE_LINES], start=1)
        comments_last = sorted(numbered, key=lambda pair: _is_comment(pair[1]))
        rejected = []
        for (number, line), delimiter in product(comments_last, _DELIMITERS):
            candidate = _Header(number, delimiter, _heading_cells(line, delimiter))
            if self._is_header(candidate.cells):
                return candidate
            rejected.append(candidate)
        raise self._no_header_error(max(rejected, key=self._likeness))

    def read(self, lines: list[str], header: _Header) -> Table:
        above = lines[: header.line - 1]
        title = [line for line in above if line.strip(_DELIMITERS + " ")]
        names, fewest_cells = self._take_header(header.cells, header.line)
        self._reject_rows_above(above, header)
        records = []
        for number, cells in self._rows(lines, header.line, header.delimiter, set(title)):
            # Searching the text first spares naming every cell of every row.
            may_be_header = self._required[0].lower() in lines[number - 1].lower()
            if may_be_header and self._is_header(cells):  # a concatenated file starts here
                names, fewest_cells = self._take_header(cells, number)
            elif len(cells) < fewest_cells or any(cells[len(names) :]):
                cause = f"{count(len(cells), 'cell')} under {len(names)} columns."
                self._faults.append(Fault(number, f"{cause} Give it one for each."))
            else:
                filled = {name: cell for name, cell in zip(names, cells, strict=False) if cell}
                records.append(Record(filled, number, tuple(self._comments)))
                self._comments.clear()
        if self._faults:
            raise InvalidFileError(self._path, self._faults)
        return Table(
            columns=self._columns(records),
            records=tuple(records),
            # Excel's `sep=;` would be wrong once the table is written with commas.
            title=tuple(line for line in title if not line.startswith("sep=")),
            footer=tuple(self._comments),
            delimiter=header.delimiter,
        )

    def _is_header(self, cells: list[str]) -> bool:
        return set(self._required) <= self._names_in(cells)

    def _names_in(self, cells: list[str]) -> set[str]:
        return {self._name_of(cell) for cell in cells}

    def _likeness(self, candidate: _Header) -> tuple[int, int]:
        """Ranks a line by how many required columns it names, and then by its width."""
        named = set(self._required) & self._names_in(candidate.cells)
        return len(named), len(candidate.cells)

    def _no_header_error(self, nearest: _Header) -> InvalidFileError:
        named = self._names_in(nearest.cells)
        missing = [name for name in self._required if name not in named]
        shown = (cell[:_SHOWN_CELL_CHARACTERS] for cell in nearest.cells)
        cause = (
            f"no header names the {'column' if len(missing) == 1 else 'columns'} {some(missing)}. "
            f"This line has {some(shown, _SHOWN_CELLS)}. "
            "Check that it is the right file, and whole."
        )
        return InvalidFileError(self._path, [Fault(nearest.line, cause)])

    def _reject_rows_above(self, above: list[str], header: _Header) -> None:
        """Adds a fault for each row above the header, which would be lost as part of the title."""
        for number, line in enumerate(above, start=1):
            cells = _heading_cells(line, header.delimiter)
            if not _is_comment(line) and _is_like_a_row(cells, header.cells):
                self._faults.append(Fault(number, "a row above the header. Move the header up."))

    def _take_header(self, header: list[str], line: int) -> tuple[list[str], int]:
        """Notes a header's columns. Returns their names, and the fewest cells that a row needs."""
        # A column without a name can still hold someone's notes.
        names = [self._name_of(cell) or f"column {i}" for i, cell in enumerate(header, start=1)]
        for name, uses in Counter(names).items():
            if uses > 1:
                self._faults.append(Fault(line, f"the column `{name}` is there twice. Keep one."))
        for name, spelling in zip(names, header, strict=True):
            self._spellings.setdefault(name, spelling)
        known_positions = [i for i, name in enumerate(names, start=1) if name in self._known]
        return names, max(known_positions, default=0)

    def _columns(self, records: list[Record]) -> dict[str, str]:
        """Returns each column's spelling, leaving out those with neither a heading nor content."""
        return {
            name: spelling or name
            for name, spelling in self._spellings.items()
            if spelling or any(name in record.cells for record in records)
        }

    def _rows(
        self, lines: list[str], start: int, delimiter: str, title: set[str]
    ) -> Iterator[tuple[int, list[str]]]:
        """Yields the line number and cells of each row that isn't blank, from `lines[start]` on."""
        remaining = iter(enumerate(lines[start:], start=start + 1))
        for number, line in remaining:
            if line in title:  # a concatenated file repeats the title
                continue
            if _is_comment(line):
                self._comments.append(line.strip())
                continue
            if '"' in line or "'" in line:
                cells = self._quoted_row(number, line, remaining, delimiter)
            else:
                cells = list(map(str.strip, line.split(delimiter)))
            if any(cells):
                yield number, cells

    def _quoted_row(
        self, number: int, line: str, remaining: Iterator[tuple[int, str]], delimiter: str
    ) -> list[str]:
        # A quoted cell may go on over the next lines, which the reader then takes.
        row_lines = chain([f"{line}\n"], (f"{following}\n" for _, following in remaining), [_END])
        try:
            cells = next(csv.reader(row_lines, delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            cells = [_END]
        if cells and cells[-1].endswith(_END):
            fault = Fault(number, "a quote is never closed. Close it.")
            raise InvalidFileError(self._path, [fault])
        return list(map(unescape, cells))


def _is_like_a_row(cells: list[str], header: list[str]) -> bool:
    """Tells a row from a title, which fills few columns or has no figure or status in them."""
    needed = max(_FILLED_CELLS_IN_NARROW_ROW, min(_FILLED_CELLS_IN_WIDE_ROW, len(header)))
    filled = [cell for cell in cells if cell]
    is_full = len(cells) <= len(header) and len(filled) >= needed
    return is_full and any(_FIGURE_OR_STATUS.fullmatch(cell) for cell in cells[1:])


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith("#")


def _heading_cells(line: str, delimiter: str) -> list[str]:
    """Splits a line that may be the header, even if it is commented out."""
    line = line[:_MAX_HEADER_CHARACTERS].lstrip("# ")
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return list(map(unescape, cells))
