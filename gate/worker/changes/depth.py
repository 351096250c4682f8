"""Estimates how far each submodule's output is from the base's, to show where a change starts.

It needs no run of its own: the traces that find the culprit hold a projection of each output.
"""

import math
from collections.abc import Sequence

from ...records import LayerError, Results
from ..correctness.trace import Call, matching_calls
from .projections import DIRECTIONS, Projection, norm_of
from .proofs import CULPRIT_FINENESS
from .sides import Sides

_MAX_POINTS = 200  # a choice: about two pixels for each in the report's chart
_DIGITS = 2  # so few directions give no more


def errors_by_depth(sides: Sides, answer: Results) -> tuple[LayerError, ...]:
    """Returns the error of each call in the order in which they end, or nothing if none differs."""
    if not sides.handover.takes_inputs:
        return ()
    # Lost precision only shows in the case's own dtype. Any other change is clearer in float64.
    if answer is Results.CHANGED and sides.wide and sides.base.wide:
        before, now = sides.base.wide.calls, sides.wide.calls
        noise = sides.resolution / CULPRIT_FINENESS
    else:
        before, now, noise = sides.base.native.calls, sides.calls, 0.0
    errors = [_error_of(old, new, noise) for old, new in matching_calls(list(before), now)]
    start = next((index for index, layer in enumerate(errors) if layer.error), None)
    if start is None:
        return ()
    shown = _pass_around(start, errors)
    step = math.ceil(len(shown) / _MAX_POINTS)
    return tuple(errors[index] for index in sorted({*shown[::step], start, shown[-1]}))


def _pass_around(index: int, errors: Sequence[LayerError]) -> range:
    """Returns the indexes of one call of the whole model, which may have been called often."""
    ends = [at for at, layer in enumerate(errors) if not layer.path]
    first = max((end + 1 for end in ends if end < index), default=0)
    last = min((end for end in ends if end >= index), default=len(errors) - 1)
    return range(first, last + 1)


def _error_of(old: Call, new: Call, noise: float) -> LayerError:
    """Takes the worst of the base's outputs, each against the nearest one of this tree's."""
    distances = [
        min((_distance(wanted, found) for found in new["outputs"]), default=1.0)
        for wanted in old["outputs"]
    ]
    error = max(distances, default=0.0)
    return LayerError(new["path"], float(f"{error:.{_DIGITS}g}") if error > noise else 0.0)


def _distance(one: Projection, other: Projection) -> float:
    size = norm_of(one) or norm_of(other)
    distance = math.dist(one[:DIRECTIONS], other[:DIRECTIONS]) / math.sqrt(DIRECTIONS)
    return distance / size if size and math.isfinite(distance / size) else 0.0
