"""Two operator profiles, next to each other."""

from collections.abc import Iterator, Sequence

from ..records import Operator

_ROWS, _NAME_WIDTH = 15, 44


def side_by_side(
    names: tuple[str, str], before: Sequence[Operator], now: Sequence[Operator]
) -> Iterator[str]:
    """What changed most comes first."""
    sides = [{operator.name: operator for operator in side} for side in (before, now)]
    pairs = [[side.get(name, Operator(name, 0)) for side in sides] for name in sides[0] | sides[1]]
    pairs.sort(key=lambda pair: -abs(pair[1].milliseconds - pair[0].milliseconds))
    totals = [
        Operator("total", sum(op.calls for op in side), 1, sum(op.milliseconds for op in side))
        for side in (before, now)
    ]
    yield f"{'':{_NAME_WIDTH}} {names[0]:>17} {names[1]:>17}"
    units = f"{'calls':>7} {'ms':>9}"
    yield f"{'operator':{_NAME_WIDTH}} {units} {units} {'change':>9}"
    for old, new in (*pairs[:_ROWS], totals):
        cells = (f"{op.calls or '':>7} {op.milliseconds:9.3f}" for op in (old, new))
        change = new.milliseconds - old.milliseconds
        yield f"{old.name:{_NAME_WIDTH}.{_NAME_WIDTH}} {' '.join(cells)} {change:+9.3f}"
