"""Names the function in which a difference starts, from both sides' traced calls.

That is the first edited function whose inputs agree and whose results don't. An edit may also show
only later, as one to a constructor does. Where no edited function ran, any call may be the one.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from ...protocol.watching import Function
from ..changes.projections import Projection, are_near
from .storing import Traced


def find_culprit(
    before: Sequence[Traced], now: Sequence[Traced], edited: Sequence[Function], tolerance: float
) -> Function | None:
    """Both traces are in the order in which their calls ended, up to the one that differs."""
    origins: list[Traced] = []  # their inputs agree, and their results don't
    suspects: list[Function] = []  # edited, and not shown to return what they did before
    for old, new in _paired(before, now):
        function = _edited(new, edited)
        has_same_results = old is not None and _agree(old.results, new.results, tolerance)
        if old and not has_same_results and _agree(old.inputs, new.inputs, tolerance):
            if function:
                return function
            origins.append(new)
        elif function and not (has_same_results and new.results):
            suspects.append(function)
    if suspects:
        return suspects[0]
    for call in origins:
        return Function(call.name, call.file, call.line, call.line, call.line)
    return None


def _paired(
    before: Sequence[Traced], now: Sequence[Traced]
) -> Iterator[tuple[Traced | None, Traced]]:
    """Pairs each function's nth call on the base with its nth call now."""
    earlier: dict[tuple[str, int], Traced] = {}
    counts: Counter[str] = Counter()
    for call in before:
        counts[call.name] += 1
        earlier[call.name, counts[call.name]] = call
    counts.clear()
    for call in now:
        counts[call.name] += 1
        yield earlier.get((call.name, counts[call.name])), call


def _edited(call: Traced, edited: Sequence[Function]) -> Function | None:
    for function in edited:
        if function.file == call.file and function.first <= call.line <= function.last:
            return function
    return None


def _agree(before: list[Projection], now: list[Projection], tolerance: float) -> bool:
    if len(before) != len(now):
        return False
    return all(are_near(old, new, tolerance) for old, new in zip(before, now, strict=True))
