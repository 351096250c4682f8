"""Findings from the comparison of a model's results and contract with the base's."""

from collections.abc import Iterator
from dataclasses import replace

from ...records import Acceptance, Demand, Effect, Finding, Kind, Results, ResultsChange, Topic
from ...units import amount, lines, relative_size
from ..evidence import Evidence, ModelEvidence
from ..findings import as_accepted
from ..signatures import covers, signature_of
from . import quality

_REMEDY = "Fix it, or accept it if it is intended. Accepting covers this change and no other."


def findings(evidence: ModelEvidence) -> Iterator[Finding]:
    change = evidence.change
    if not change:
        return
    for finding in _about(change, evidence):
        yield _with_acceptance(finding, change, evidence) if finding.blocking else finding


def have_changed(evidence: Evidence) -> bool:
    """Whether the model computes something else than on the base, or than its stored outputs."""
    change, stored = evidence.change, evidence.measurement.stored_outputs
    if change and (change.breaches or change.is_worse):
        return True
    return stored is not None and stored.change is not None


def _about(change: ResultsChange, evidence: ModelEvidence) -> Iterator[Finding]:
    case = evidence.case
    breaches = change.breaches if case.contract else ()
    for breach in breaches:
        yield Finding(Kind.CONTRACT, Effect.BLOCKS, breach)
    if case.results is Demand.IGNORE:
        return

    if change.is_worse:
        # A breach such as a changed form may be all that there is to say.
        is_told = bool(breaches) and not change.causes and change.difference in ("", *breaches)
        if quality.stands_in_for_results(evidence):
            message = f"{_headline(change)}. Its `quality` judges that"
            yield Finding(Kind.RESULTS, Effect.INFORMS, message)
        elif not is_told:
            detail = _detail(change, evidence)
            yield Finding(
                Kind.RESULTS, Effect.BLOCKS, _headline(change), change.size, change.allowed, detail
            )
    elif case.results is Demand.IDENTICAL and not change.is_bitwise:
        message = (
            f"results differ by rounding{_place(change)}, "
            "but `results: identical` asks for the same bits"
        )
        yield Finding(Kind.RESULTS, Effect.BLOCKS, message, detail=change.difference)
    elif change.caveat:
        yield Finding(Kind.RESULTS, Effect.INFORMS, f"results: {change.answer}. {change.caveat}")

    if change.no_backward:
        lead = "its gradients were not compared, as no backward pass ran"
        yield Finding(Kind.RESULTS, Effect.INFORMS, f"{lead}: {change.no_backward:.200}")


def _with_acceptance(finding: Finding, change: ResultsChange, evidence: Evidence) -> Finding:
    """Makes a blocking finding acceptable, or lets it pass if this very change was accepted."""
    finding = replace(finding, detail=lines(finding.detail, change.caveat))
    accepted = evidence.accepted(Topic.RESULTS)
    for acceptance in accepted:
        if covers(acceptance.value, change):
            return as_accepted(finding, acceptance)
    message = finding.message
    if accepted:
        message += ". This is not the change that was accepted"
    acceptance = Acceptance(Topic.RESULTS, signature_of(change))
    return replace(finding, message=message, remedy=_REMEDY, acceptable=True, acceptance=acceptance)


def _headline(change: ResultsChange) -> str:
    if change.answer is Results.LESS_PRECISE:
        factor = f"{amount(change.size or 0)} times the base's"
        return f"less precise: its error against float64 is {factor}{_place(change)}"
    if change.causes:
        return f"results changed{_by_how_much(change.size)}, as {change.causes[0]}"
    return f"results changed{_by_how_much(change.size)}{_place(change)}"


def _detail(change: ResultsChange, evidence: ModelEvidence) -> str:
    details = [f"Also, {cause}." for cause in change.causes[1:]]
    if change.difference:
        details.append(change.difference)
    elif not change.causes:
        details += change.breaches
    if evidence.case.results is Demand.QUALITY:
        duel = evidence.measurement.duel
        why = (
            duel.no_quality.cause if duel and duel.no_quality else "the base's examples are others"
        )
        details.append(f"No score can judge it: {why}.")
    return lines(*details)


def _place(change: ResultsChange) -> str:
    return f", first in {change.culprit}" if change.culprit else ""


def _by_how_much(size: float | None) -> str:
    return "" if size is None else f" by {relative_size(size)}"
