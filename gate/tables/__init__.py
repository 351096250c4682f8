"""CSV as people really save it, and CSV that is safe to open in a spreadsheet.

`table.py` holds the records, `reading.py` parses a file, `writing.py` renders one, and
`numbers.py` deals with the ways in which spreadsheets spell numbers.
"""

from .reading import read_table
from .table import Record, Table
from .writing import render, render_rows

__all__ = ["Record", "Table", "read_table", "render", "render_rows"]
