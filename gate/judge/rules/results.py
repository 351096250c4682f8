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


def findings(evidence: Evidence) -> Iterator[Finding]:
    duel, case = evidence.measurement.duel, evidence.case
    if not duel or not (change := duel.results):
        return
    own = _signature(change)
    signature = next((s for s in evidence.accepted if _is_same_change(s, own, change)), own)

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
        if change.answer is Results.LESS_PRECISE:
            message = (
                f"less precise: its error against float64 is {change.size:.3g} times the"
                f" base's{where}"
            )
        if quality.stands_in_for_results(evidence):
            yield Finding(Kind.RESULTS, Effect.INFORMS, f"{message}. Its `quality` judges that")
        elif change.difference not in breaches:
            why = duel.unscored or "the base's examples are others"
            unscored = case.results is Demand.QUALITY and f"No score can judge it: {why}."
            yield blocking(Kind.RESULTS, message, lines(change.difference, unscored or ""), True)
    elif case.results is Demand.IDENTICAL and not change.is_bitwise:
        message = (
            f"results differ by rounding{where}, but `results: identical` asks for the same bits"
        )
        yield blocking(Kind.RESULTS, message, change.difference)
    elif change.caveat:
        yield Finding(Kind.RESULTS, Effect.INFORMS, f"results: {change.answer}. {change.caveat}")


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


def _signature(change: ResultsChange) -> str:
    loss = change.size if change.answer is Results.LESS_PRECISE else 0
    numbers = "/".join(f"{number:.9g}" for number in change.sketch)
    return f"results:{digest(change.breaches)[:6]}:{change.given}:{loss:.3g}:{numbers}"


def _is_same_change(accepted: str, own: str, change: ResultsChange) -> bool:
    """No two machines agree to the last bit, so the numbers only have to be near."""
    with suppress(ValueError):
        kind, breaches, given, loss, numbers = accepted.split(":")
        _, own_breaches, _, own_loss, _ = own.split(":")
        room = max(change.resolution, 0 if given == change.given else _ON_OTHER_WEIGHTS)
        gap = math.dist(list(map(float, numbers.split("/"))), change.sketch)
        is_as_precise = float(own_loss) <= 2 * float(loss)
        return (kind, breaches) == ("results", own_breaches) and gap <= room and is_as_precise
    return False
