"""Findings from comparing a case's results with the base's."""

import math
from collections.abc import Iterator
from contextlib import suppress

from ...records import Demand, Effect, Finding, Kind, Results, ResultsChange
from ...system.files import digest
from ...units import lines
from ..evidence import Evidence
from . import quality

_REMEDY = "Fix it, or accept it if it is intended. Accepting covers this change and no other."
# Another processor rounds the last bit of random weights otherwise, and a model amplifies that.
_ON_OTHER_WEIGHTS = 1e-4
_ERROR_FACTOR = 4  # by which the same code's rounding error may differ between machines
_LEAST_ERROR = 1e-4
_VERSION = "2"


def findings(evidence: Evidence) -> Iterator[Finding]:
    duel, case = evidence.measurement.duel, evidence.case
    if not duel or not (change := duel.results):
        return
    signature = next((s for s in evidence.accepted if covers(s, change)), signature_of(change))

    was_another_accepted = signature not in evidence.accepted and any(
        accepted.startswith("results:") for accepted in evidence.accepted
    )

    def blocking(kind: Kind, message: str, detail: str = "", is_sized: bool = False) -> Finding:
        return Finding(
            kind,
            Effect.BLOCKS,
            message + ". This is not the change that was accepted" * was_another_accepted,
            *((change.size, change.allowed) if is_sized else (None, None)),
            detail=lines(detail, change.caveat),
            remedy=_REMEDY,
            acceptable=True,
            signature=signature,
            since=1 if case.results is Demand.IDENTICAL else 2,
        )

    breaches = change.breaches if case.contract else ()
    yield from (blocking(Kind.CONTRACT, breach) for breach in breaches)
    if case.results is Demand.IGNORE:
        return
    where = f", first in {change.culprit}" if change.culprit else ""
    if change.answer in (Results.CHANGED, Results.LESS_PRECISE):
        message = f"results changed{_size(change)}{where}"
        if change.causes:
            message = f"results changed{_size(change)}, as {change.causes[0]}"
        if change.answer is Results.LESS_PRECISE:
            message = (
                f"less precise: its error against float64 is {change.size:.3g} times the"
                f" base's{where}"
            )
        if quality.stands_in_for_results(evidence):
            yield Finding(Kind.RESULTS, Effect.INFORMS, f"{message}. Its `quality` judges that")
        elif change.causes or change.difference not in ("", *breaches) or not breaches:
            why = duel.unscored or "the base's examples are others"
            unscored = case.results is Demand.QUALITY and f"No score can judge it: {why}."
            further = (f"Also, {cause}." for cause in change.causes[1:])
            stated = change.difference or ("" if change.causes else lines(*change.breaches))
            yield blocking(Kind.RESULTS, message, lines(*further, stated, unscored or ""), True)
    elif case.results is Demand.IDENTICAL and not change.is_bitwise:
        message = (
            f"results differ by rounding{where}, but `results: identical` asks for the same bits"
        )
        yield blocking(Kind.RESULTS, message, change.difference)
    elif change.caveat:
        yield Finding(Kind.RESULTS, Effect.INFORMS, f"results: {change.answer}. {change.caveat}")
    if change.no_backward:
        message = (
            f"its gradients were not compared, as no backward pass ran: {change.no_backward:.200}"
        )
        yield Finding(Kind.RESULTS, Effect.INFORMS, message)


def have_changed(evidence: Evidence) -> bool:
    duel, stored = evidence.measurement.duel, evidence.measurement.stored_outputs
    change = duel.results if duel else None
    is_worse = change and (
        change.breaches or change.answer in (Results.CHANGED, Results.LESS_PRECISE)
    )
    return bool(is_worse or (stored and stored.change))


def _size(change: ResultsChange) -> str:
    if change.size is None:
        return ""
    if change.size >= 10:
        return f" by {change.size:.2g} times their size"
    return f" by {change.size:.0%}" if change.size >= 0.1 else f" by {100 * change.size:.2g}%"


def is_first_signature(text: str) -> bool:
    return text.startswith("results:") and not text.startswith(f"results:{_VERSION}:")


def signature_of(change: ResultsChange) -> str:
    if not (own := change.signature):  # results that an earlier release wrote
        numbers = "/".join(f"{number:.9g}" for number in change.sketch)
        return f"results:{digest(change.breaches)[:6]}:{change.given}:{_loss(change):.3g}:{numbers}"
    numbers = "/".join(f"{number:.10g}" for number in own.numbers)
    errors = f"{own.error:.2g}/{own.module_error:.2g}"
    return f"results:{_VERSION}:{own.exact}:{own.given}:{errors}:{numbers}"


def covers(accepted: str, change: ResultsChange) -> bool:
    """No two machines agree to the last bit, so the numbers only have to be near."""
    with suppress(ValueError):
        if is_first_signature(accepted):
            return _covers_in_first_form(accepted, change)
        _, _, exact, given, errors, numbers = accepted.split(":")
        if not (own := change.signature) or exact != own.exact:
            return False
        each = max(own.resolution, 0 if given == own.given else _ON_OTHER_WEIGHTS / 10)
        is_as_precise = all(
            now <= max(_ERROR_FACTOR * then, _LEAST_ERROR)
            for now, then in zip((own.error, own.module_error), _numbers(errors), strict=True)
        )
        gap = math.dist(_numbers(numbers), own.numbers)
        return is_as_precise and gap <= each * math.sqrt(own.tensors)
    return False


def _covers_in_first_form(accepted: str, change: ResultsChange) -> bool:
    _, breaches, given, loss, numbers = accepted.split(":")
    room = max(change.resolution, 0 if given == change.given else _ON_OTHER_WEIGHTS)
    return (
        breaches == digest(change.breaches[: change.sketched_breaches])[:6]
        and math.dist(_numbers(numbers), change.sketch) <= room
        and (not float(loss) or _loss(change) <= 2 * float(loss))
    )


def _loss(change: ResultsChange) -> float:
    return change.size or 0.0 if change.answer is Results.LESS_PRECISE else 0.0


def _numbers(text: str) -> list[float]:
    return list(map(float, text.split("/")))
