"""A CSV file in memory, with the comments and spellings that writing it back must keep."""

from dataclasses import dataclass
from typing import NamedTuple


class Record(NamedTuple):
    """A record is one row of a table."""

    cells: dict[str, str]  # by column name, without the empty ones
    line: int = 0  # where the row starts in its file, from 1
    comments: tuple[str, ...] = ()  # the comment lines above it


@dataclass(frozen=True)
class Table:
    columns: dict[str, str]  # from each column's name to its spelling in the header
    records: tuple[Record, ...] = ()
    title: tuple[str, ...] = ()  # the lines above the header
    footer: tuple[str, ...] = ()  # the comment lines below the last row
    delimiter: str = ","  # the one that the file was read with
    notes: tuple[str, ...] = ()  # for the user, on how the file was decoded
