"""Distance from target, drawn in text that GitHub colours."""

from collections.abc import Iterable

from ..records import CaseResult, Standing, Verdict
from .escaping import printable, shortened

_ROWS, _HALF_WIDTH, _NAME_WIDTH = 12, 12, 48
_MARKS = {Verdict.FAIL: "-", Verdict.PASS: "+"}  # red and green, in a diff


def distance_bars(results: Iterable[CaseResult]) -> str:
    """The cases nearest to their target, or furthest past it. Empty if none has one."""
    found = [
        (result.standing.ratio / result.standing.target - 1, result)
        for result in results
        if result.standing and result.standing.target and result.standing.ratio > 0
    ]
    if not (shown := sorted(found, key=lambda pair: -pair[0])[:_ROWS]):
        return ""
    scale = min(1.0, max(0.05, *(abs(distance) for distance, _ in shown)))
    names = [shortened(printable(r.id).replace("\n", " "), _NAME_WIDTH) for _, r in shown]
    width = max(map(len, names))
    lines = [f"  {'':{width}} {'within limit':>{_HALF_WIDTH + 1}}│past it"]
    for name, (distance, result) in zip(names, shown, strict=True):
        bar = "█" * round(min(1, abs(distance) / scale) * _HALF_WIDTH)
        left, right = ("", bar) if distance > 0 else (bar, "")
        picture = f"{left:>{_HALF_WIDTH + 1}}│{right:{_HALF_WIDTH}}"
        fails_otherwise = result.verdict is Verdict.FAIL and distance <= 0
        mark = " " if fails_otherwise else _MARKS.get(result.verdict, "!")
        lines.append(f"{mark} {name:{width}} {picture} {_caption(result.standing)}")
    return "\n".join(lines)


def _caption(standing: Standing | None) -> str:
    assert standing
    return f"{standing.ratio:.3f}x {standing.against}'s time, limit {standing.target:.2f}x"
