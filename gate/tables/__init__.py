"""CSV as people really save it, and CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress, product
from pathlib import Path
from typing import NamedTuple

from .. import limits
from ..errors import Fault, InvalidFileError
from ..system.text import read_text
from ..units import count, snake_case, some

_DELIMITERS = ",;\t|"
_CONFLICT_MARKER = re.compile("^<<<<<<<", re.MULTILINE)
_END = "\uffff"  # not a character, so it marks the end of the text
_MAX_TITLE_LINES = 1000
_FIGURE_OR_STATUS = re.compile(r"[0-9]+(?:[.,][0-9]+)?x?|\w*(?:pass|fail)\w*|OOM|timeout")
# What would run as a formula, read as a comment, or be taken for this very escape.
_NEEDS_ESCAPE = re.compile(r"'*(?![-+][0-9.]+(?:e[-+]?[0-9]+)?$)[=+\-@#]")


class Record(NamedTuple):
    cells: dict[str, str]  # those that aren't empty, by column name
    line: int = 0
    comments: tuple[str, ...] = ()  # the lines above it


@dataclass(frozen=True)
class Table:
    columns: dict[str, str]  # from each name to its spelling
    records: tuple[Record, ...] = ()
    title: tuple[str, ...] = ()
    footer: tuple[str, ...] = ()
    delimiter: str = ","
    notes: tuple[str, ...] = ()  # on how it was read


def read_table(
    path: Path,
    required: Sequence[str],
    known: Sequence[str] = (),
    name_of: Callable[[str], str] = snake_case,
) -> Table:
    """The table under the first line that names the `required` columns. A blank file has none.

    A row may stop short of the header, but not of a `known` column: that is a file cut off.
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
    return replace(reader.read(lines, *reader.find_header(lines)), notes=notes)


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


def render_rows(columns: Sequence[str], rows: Iterable[dict[str, str]]) -> str:
    return render(Table({name: name for name in columns}, tuple(map(Record, rows))))


class _Reader:
    def __init__(
        self,
        path: Path,
        required: Sequence[str],
        known: Sequence[str],
        name_of: Callable[[str], str],
    ) -> None:
        self._path, self._required, self._known, self._name_of = path, required, known, name_of
        self._faults: list[Fault] = []
        self._comments: list[str] = []
        self._spellings: dict[str, str] = {}

    def find_header(self, lines: list[str]) -> tuple[int, str, list[str]]:
        """Its index, delimiter and cells. A comment is the header only where no other line is."""
        starts = sorted(enumerate(lines[:_MAX_TITLE_LINES]), key=lambda pair: _is_comment(pair[1]))
        candidates = []
        for (index, line), delimiter in product(starts, _DELIMITERS):
            candidates.append((index, delimiter, cells := _heading_cells(line, delimiter)))
            if self._is_header(cells):
                return candidates[-1]
        index, _, nearest = max(candidates, key=lambda found: self._likeness(found[2]))
        lacking = [name for name in self._required if name not in map(self._name_of, nearest)]
        cause = (
            f"no header names the {'column' if len(lacking) == 1 else 'columns'} {some(lacking)}. "
            f"This line has {some((cell[:40] for cell in nearest), 20)}. "
            "Check that it is the right file, and whole."
        )
        raise InvalidFileError(self._path, [Fault(index + 1, cause)])

    def read(self, lines: list[str], start: int, delimiter: str, header: list[str]) -> Table:
        title = [line for line in lines[:start] if line.strip(_DELIMITERS + " ")]
        names, shortest = self._take_header(header, start + 1)
        for number, line in enumerate(lines[:start], start=1):
            cells = _heading_cells(line, delimiter)
            if not _is_comment(line) and _is_like_a_row(cells, header):
                self._faults.append(Fault(number, "a row above the header. Move the header up."))
        records = []
        for number, cells in self._rows(lines, start + 1, delimiter, set(title)):
            if self._required[0].lower() in lines[number - 1].lower() and self._is_header(cells):
                names, shortest = self._take_header(cells, number)  # a further file's
            elif len(cells) < shortest or any(cells[len(names) :]):
                cause = f"{count(len(cells), 'cell')} under {len(names)} columns."
                self._faults.append(Fault(number, f"{cause} Give it one for each."))
            else:
                by_name = dict(compress(zip(names, cells, strict=False), cells))
                records.append(Record(by_name, number, tuple(self._comments)))
                self._comments.clear()
        if self._faults:
            raise InvalidFileError(self._path, self._faults)
        columns = {
            name: spelling or name
            for name, spelling in self._spellings.items()
            if spelling or any(name in record.cells for record in records)
        }
        kept = tuple(line for line in title if not line.startswith("sep="))
        return Table(columns, tuple(records), kept, tuple(self._comments), delimiter)

    def _is_header(self, cells: list[str]) -> bool:
        return set(self._required) <= set(map(self._name_of, cells))

    def _likeness(self, cells: list[str]) -> tuple[int, int]:
        return len(set(self._required) & set(map(self._name_of, cells))), len(cells)

    def _take_header(self, header: list[str], line: int) -> tuple[list[str], int]:
        """The columns' names, and the fewest cells that a row may have."""
        # A column without a name can still hold someone's notes.
        names = [self._name_of(cell) or f"column {i}" for i, cell in enumerate(header, start=1)]
        for name, uses in Counter(names).items():
            if uses > 1:
                self._faults.append(Fault(line, f"the column `{name}` is there twice. Keep one."))
        for name, spelling in zip(names, header, strict=True):
            self._spellings.setdefault(name, spelling)
        return names, max((i for i, n in enumerate(names, start=1) if n in self._known), default=0)

    def _rows(
        self, lines: list[str], start: int, delimiter: str, title: set[str]
    ) -> Iterator[tuple[int, list[str]]]:
        """Each row that holds anything, with its first line's number."""
        remaining = iter(enumerate(lines[start:], start=start + 1))
        for number, line in remaining:
            if line in title:  # a further file's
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
        return list(map(_unescape, cells))


def _is_like_a_row(cells: list[str], header: list[str]) -> bool:
    """A title fills few of the columns, or has no figure or status in any of them."""
    is_full = len(cells) <= len(header) and sum(map(bool, cells)) >= max(2, min(4, len(header)))
    return is_full and any(_FIGURE_OR_STATUS.fullmatch(cell) for cell in cells[1:])


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith("#")


def _heading_cells(line: str, delimiter: str) -> list[str]:
    line = line[:100_000].lstrip("# ")
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return list(map(_unescape, cells))


def _escape(cell: str) -> str:
    cell = cell.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "").strip()
    return f"'{cell}" if _NEEDS_ESCAPE.match(cell) else cell


def _unescape(cell: str) -> str:
    cell = cell.strip()
    return cell[1:] if cell.startswith("'") and _NEEDS_ESCAPE.match(cell[1:]) else cell
