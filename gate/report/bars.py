"""Draws how far each case's time is from its limit, as bars of text.

The chart goes in a `diff` code block, where GitHub shows `-` lines in red and `+` lines in green.
"""

from collections.abc import Iterable
from typing import NamedTuple

from ..records import CaseResult, Verdict
from .escaping import printable, shortened

# Choices: a larger chart would show more, but need scrolling.
_MAX_ROWS = 12
_BAR_WIDTH = 12  # characters on each side of the limit
_NAME_WIDTH = 48
# Choices: a full bar stands for the largest distance, kept within these bounds so that tiny
# distances don't look large and one outlier doesn't flatten the rest.
_MIN_SCALE = 0.05
_MAX_SCALE = 1.0


class _Row(NamedTuple):
    name: str
    verdict: Verdict
    distance: float  # 0.1 is 10% past the limit, and -0.1 is 10% within it
    caption: str


def distance_bars(results: Iterable[CaseResult]) -> str:
    """Charts the cases that are furthest past their limit or nearest to it, if any has one."""
    rows = [row for row in map(_row, results) if row]
    rows = sorted(rows, key=lambda row: -row.distance)[:_MAX_ROWS]
    if not rows:
        return ""
    scale = min(_MAX_SCALE, max(_MIN_SCALE, *(abs(row.distance) for row in rows)))
    width = max(len(row.name) for row in rows)
    lines = [f"  {'':{width}} {'within limit':>{_BAR_WIDTH + 1}}│past it"]
    for row in rows:
        bar = "█" * round(min(1, abs(row.distance) / scale) * _BAR_WIDTH)
        left, right = ("", bar) if row.distance > 0 else (bar, "")
        picture = f"{left:>{_BAR_WIDTH + 1}}│{right:{_BAR_WIDTH}}"
        lines.append(f"{_diff_mark(row)} {row.name:{width}} {picture} {row.caption}")
    return "\n".join(lines)


def _row(result: CaseResult) -> _Row | None:
    standing = result.standing
    if not (standing and standing.target and standing.ratio > 0):
        return None
    return _Row(
        name=shortened(printable(result.id).replace("\n", " "), _NAME_WIDTH),
        verdict=result.verdict,
        distance=standing.ratio / standing.target - 1,
        caption=f"{standing.ratio:.3f}x {standing.against}'s time, limit {standing.target:.2f}x",
    )


def _diff_mark(row: _Row) -> str:
    if row.verdict is Verdict.FAIL:
        fails_for_another_reason = row.distance <= 0
        return " " if fails_for_another_reason else "-"
    return "+" if row.verdict is Verdict.PASS else "!"
