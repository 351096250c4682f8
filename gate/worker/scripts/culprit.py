"""Names the function in which a difference starts, from both sides' traced calls.

That is the first edited function to end whose inputs agree and whose results or effects don't.
Where no edited function shows it, any call may be the one, as after a change of data.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from enum import IntEnum, auto

from ...protocol.watching import Function
from ..changes.projections import are_near
from .traces import Sketch, Traced


class _Evidence(IntEnum):
    """What a call shows against its function, short of proof. The strongest comes first."""

    NEW = auto()  # it is edited, and the base made no such call
    BUILDS_OTHERWISE = auto()  # it is edited, and leaves a module or function of another kind
    EDITED_AND_DIFFERS = auto()  # but so did its inputs
    STARTS_IT = auto()


def find_culprit(
    before: Sequence[Traced], now: Sequence[Traced], edited: Sequence[Function], tolerance: float
) -> Function | None:
    """Both traces are in the order in which their calls ended, up to the one that differs."""
    suspects: dict[_Evidence, Function] = {}
    for old, new in _paired(before, now):
        function = _edited(new, edited)
        if old is None:
            if function:
                suspects.setdefault(_Evidence.NEW, function)
        elif _ends_otherwise(old, new, tolerance):
            has_same_inputs = _agree(old.inputs, new.inputs, tolerance)
            if function and has_same_inputs:
                return function
            if function:
                suspects.setdefault(_Evidence.EDITED_AND_DIFFERS, function)
            elif has_same_inputs:
                unedited = Function(new.name, new.file, new.line, new.line, new.line)
                suspects.setdefault(_Evidence.STARTS_IT, unedited)
        elif function and _builds_otherwise(old, new):
            suspects.setdefault(_Evidence.BUILDS_OTHERWISE, function)
    return suspects[min(suspects)] if suspects else None


def _paired(
    before: Sequence[Traced], now: Sequence[Traced]
) -> Iterator[tuple[Traced | None, Traced]]:
    """Pairs each function's nth call on the base with its nth call now."""
    earlier = dict(_numbered(before))
    return ((earlier.get(key), call) for key, call in _numbered(now))


def _numbered(calls: Sequence[Traced]) -> Iterator[tuple[tuple[str, str, int], Traced]]:
    counts: Counter[tuple[str, str]] = Counter()
    for call in calls:
        counts[call.file, call.name] += 1
        yield (call.file, call.name, counts[call.file, call.name]), call


def _edited(call: Traced, edited: Sequence[Function]) -> Function | None:
    for function in edited:
        if function.file == call.file and function.first <= call.line <= function.last:
            return function
    return None


def _ends_otherwise(old: Traced, new: Traced, tolerance: float) -> bool:
    before, now = (call.inputs | call.effects | call.results for call in (old, new))
    written = {*old.effects, *new.effects, *old.results, *new.results}
    return not _agree({path: before[path] for path in written & before.keys()}, now, tolerance)


def _builds_otherwise(old: Traced, new: Traced) -> bool:
    return any(old.kinds.get(path, kind) != kind for path, kind in new.kinds.items())


def _agree(before: Sketch, now: Sketch, tolerance: float) -> bool:
    """Compares the paths that both have, since an edit may rearrange an object."""
    return all(
        len(before[path]) == len(now[path]) and are_near(before[path], now[path], tolerance)
        for path in before.keys() & now.keys()
    )
