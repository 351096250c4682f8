"""Pairs each row of results with the rows of the expected file that are about the same case."""

from collections.abc import Sequence

from .records import ResultRow


class ExpectedRows:
    """Finds the expected rows for a result, and remembers which ones no result has taken."""

    def __init__(self, rows: Sequence[ResultRow]) -> None:
        self._rows = rows
        self._by_name: dict[str, list[ResultRow]] = {}
        self._by_case: dict[tuple[str, ...], list[ResultRow]] = {}
        self._taken_lines: set[int] = set()
        for row in rows:
            self._by_name.setdefault(row.name, []).append(row)
            self._by_case.setdefault(row.case, []).append(row)

    def take(self, row: ResultRow) -> list[ResultRow]:
        """Returns the rows that may be of the same case, preferring those of the same machine."""
        if row.name not in self._by_name:
            return []
        found = self._by_case.get(row.case) or self._near_matches(row)
        self._taken_lines.update(other.line for other in found)
        machine = row.cells.get("machine")
        same_machine = [other for other in found if other.cells.get("machine") == machine]
        return same_machine or found

    def untaken(self) -> list[ResultRow]:
        return [row for row in self._rows if row.line not in self._taken_lines]

    def _near_matches(self, row: ResultRow) -> list[ResultRow]:
        """Matches loosely on the batch size: a failed model has 0, and benchmarks retune it."""
        alike = [other for other in self._by_name[row.name] if _agree_but_for_batch(row, other)]
        same_batch = [other for other in alike if _batch_size(other) == _batch_size(row)]
        if same_batch:
            return same_batch
        has_several_sizes = len({_batch_size(other) for other in alike}) > 1
        if has_several_sizes and _batch_size(row) not in ("", "0"):
            return []  # the file tells batch sizes apart, and this is a new one
        return alike


def _agree_but_for_batch(row: ResultRow, other: ResultRow) -> bool:
    """Compares the cells that name a case. One that is empty in either row tells nothing."""
    pairs = zip(row.case[:-1], other.case[:-1], strict=True)
    return all(cell == other_cell for cell, other_cell in pairs if cell and other_cell)


def _batch_size(row: ResultRow) -> str:
    return row.cells.get("batch_size", "")
