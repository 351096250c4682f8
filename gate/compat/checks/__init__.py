"""The `check-` commands, which judge result CSVs that other tools wrote, and import nothing slow.

Start at `checking.py`. It reads rows with `reading.py`, pairs them with expected rows in
`matching.py`, judges them by `rules.py` and prints `lines.py`. `records.py` holds what they share.
"""

from .checking import Checked, check_tables

__all__ = ["Checked", "check_tables"]
