"""Formats two profiles of operators as one table."""

from collections.abc import Iterator, Sequence

from ..records import Operator

_ROWS = 15  # a choice: the table fits one screen
_NAME_WIDTH = 44  # a choice: with the figures, a line takes 90 columns


def side_by_side(
    names: tuple[str, str], before: Sequence[Operator], now: Sequence[Operator]
) -> Iterator[str]:
    """Yields the table's lines: the operators whose time changed most, and then the totals."""
    old_by_name = {operator.name: operator for operator in before}
    new_by_name = {operator.name: operator for operator in now}
    pairs = []
    for name in old_by_name | new_by_name:
        absent = Operator(name, 0)
        pairs.append((old_by_name.get(name, absent), new_by_name.get(name, absent)))
    pairs.sort(key=lambda pair: abs(pair[1].milliseconds - pair[0].milliseconds), reverse=True)

    units = f"{'calls':>7} {'ms':>9}"
    yield f"{'':{_NAME_WIDTH}} {names[0]:>{len(units)}} {names[1]:>{len(units)}}"
    yield f"{'operator':{_NAME_WIDTH}} {units} {units} {'change':>9}"
    for old, new in pairs[:_ROWS]:
        yield _row(old, new)
    yield _row(_total(before), _total(now))


def _total(operators: Sequence[Operator]) -> Operator:
    calls = sum(operator.calls for operator in operators)
    milliseconds = sum(operator.milliseconds for operator in operators)
    return Operator("total", calls, 1, milliseconds)


def _row(old: Operator, new: Operator) -> str:
    change = new.milliseconds - old.milliseconds
    return f"{old.name:{_NAME_WIDTH}.{_NAME_WIDTH}} {_cells(old)} {_cells(new)} {change:+9.3f}"


def _cells(operator: Operator) -> str:
    return f"{operator.calls or '':>7} {operator.milliseconds:9.3f}"
