"""Arranges cases in a table: a column for each device and backend, a row for the rest of the id."""

from collections.abc import Iterable
from typing import NamedTuple

from ..records import CaseResult, Status


class Grid(NamedTuple):
    columns: list[str]
    rows: dict[str, dict[str, CaseResult]]  # by the row's title, and then by column

    @classmethod
    def of(cls, results: Iterable[CaseResult]) -> "Grid":
        rows: dict[str, dict[str, CaseResult]] = {}
        for result in results:
            column = f"{result.dev}/{result.backend}"
            # A model's id is `title/device/backend/mode/dtype`. A script's has no backend.
            title, found, rest = result.id.rpartition(f"/{column}/")
            if found:
                row_title = f"{title} {rest.removesuffix('/default')}"
                rows.setdefault(row_title, {})[column] = result
        return cls(sorted({column for row in rows.values() for column in row}), rows)


def cell_text(result: CaseResult) -> str:
    """Returns a case's speedup, or its status if that isn't a pass."""
    if result.status is not Status.PASS:
        return str(result.status)
    return "" if result.metrics.speedup is None else f"{result.metrics.speedup:.2f}x"
