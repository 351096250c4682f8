"""Signatures of changed results, as the baseline stores them, and whether one covers a change.

A signature is `2:EXACT:GIVEN:ERRORS:NUMBERS`, from the fields of a `Signature`. No two machines
agree to the last bit, so the numbers only have to be near. Baselines may also hold the first form,
`BREACHES:GIVEN:LOSS:NUMBERS`.
"""

import math

from ..records import Results, ResultsChange
from ..system.files import digest

_PREFIX = "2:"
# Another processor rounds the last bit of random weights otherwise, and a model amplifies that. A
# choice: about 1,000 float32 roundings for all tensors together, and a tenth of that for each.
_ON_OTHER_WEIGHTS = 1e-4
# By which the same code's rounding error may differ between machines. A choice: half the factor
# of 8 at which lost precision blocks.
_ERROR_FACTOR = 4
_HARMLESS_ERROR = 1e-4  # the default tolerance in float32


def is_first_form(signature: str) -> bool:
    return not signature.startswith(_PREFIX)


def signature_of(change: ResultsChange) -> str:
    own = change.signature
    if not own:  # from a `results.json` of format 1
        numbers = "/".join(f"{number:.9g}" for number in change.sketch)
        return (
            f"{digest(change.breaches)[:6]}:{change.given}:{_lost_precision(change):.3g}:{numbers}"
        )
    numbers = "/".join(f"{number:.10g}" for number in own.numbers)
    errors = f"{own.error:.2g}/{own.module_error:.2g}"
    return f"{_PREFIX}{own.exact}:{own.given}:{errors}:{numbers}"


def covers(signature: str, change: ResultsChange) -> bool:
    try:
        if is_first_form(signature):
            return _covers_in_first_form(signature, change)
        return _covers(signature, change)
    except ValueError:  # a cell that was damaged by hand accepts nothing
        return False


def _covers(signature: str, change: ResultsChange) -> bool:
    exact, given, errors, numbers = signature.removeprefix(_PREFIX).split(":")
    own = change.signature
    if not own or exact != own.exact:
        return False
    for now, accepted in zip((own.error, own.module_error), _numbers(errors), strict=True):
        if not now <= max(_ERROR_FACTOR * accepted, _HARMLESS_ERROR):
            return False
    per_tensor = own.resolution
    if given != own.given:
        per_tensor = max(per_tensor, _ON_OTHER_WEIGHTS / 10)
    return math.dist(_numbers(numbers), own.numbers) <= per_tensor * math.sqrt(own.tensors)


def _covers_in_first_form(signature: str, change: ResultsChange) -> bool:
    breaches, given, lost_precision, numbers = signature.split(":")
    if breaches != digest(change.breaches[: change.sketched_breaches])[:6]:
        return False
    if float(lost_precision) and _lost_precision(change) > 2 * float(lost_precision):
        return False
    tolerance = change.resolution
    if given != change.given:
        tolerance = max(tolerance, _ON_OTHER_WEIGHTS)
    return math.dist(_numbers(numbers), change.sketch) <= tolerance


def _lost_precision(change: ResultsChange) -> float:
    """Returns the factor by which the rounding error rose, or 0 for any other kind of change."""
    return change.size if change.answer is Results.LESS_PRECISE and change.size else 0.0


def _numbers(text: str) -> list[float]:
    return [float(number) for number in text.split("/")]
