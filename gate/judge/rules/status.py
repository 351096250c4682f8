"""Findings about a case's status: whether it ran, and agreed with the eager reference."""

from collections.abc import Iterator

from ...records import Effect, Failure, Finding, Kind, ModelCase, Status, Verdict
from ..estimates import clock_fault
from ..evidence import Evidence
from .known import excuse, why_not_excused

_MAX_OTHERS = 3  # further causes to show. A choice: `results.json` has them all
_REMEDIES = {
    Status.FAIL_ACCURACY: "Fix it, or list it under the model's `known_failures`.",
    Status.FAIL_TO_RUN: "The model runs in eager, so look for the cause in the backend's error.",
    Status.EAGER_FAIL_TO_RUN: "Check that the model runs on its samples, in this mode and dtype.",
    Status.MODEL_FAIL_TO_LOAD: "Fix the factory, or install what it needs in the workers' Python.",
    Status.EAGER_TWO_RUNS_DIFFER: (
        "The model disagrees with itself. Seed its randomness, and keep its state off globals."
    ),
    Status.OOM: "Use a smaller batch, or allow more memory.",
    Status.TIMEOUT: "If the model is slow rather than stuck, raise its `timeout`.",
    Status.NOT_COMPILED: (
        'TORCH_LOGS="graph_breaks" shows what stops Dynamo. A model that isn\'t meant to compile '
        "belongs on the `eager` backend."
    ),
    Status.UNAVAILABLE: "To skip a device or backend where it is absent, give it `optional: true`.",
}


def verdict_by_status(evidence: Evidence) -> Verdict:
    match evidence.measurement.status:
        case Status.PASS:
            return Verdict.PASS
        case Status.SKIPPED | Status.UNCHANGED:
            return Verdict.SKIPPED
        case Status.UNAVAILABLE if evidence.case.is_optional:
            return Verdict.SKIPPED
        case _ if excuse(evidence):
            return Verdict.KNOWN
        case Status.UNAVAILABLE | Status.EAGER_TWO_RUNS_DIFFER | Status.NOT_RUN:
            return Verdict.ERROR
    return Verdict.FAIL


def status_findings(evidence: Evidence) -> Iterator[Finding]:
    measurement = evidence.measurement
    if measurement.status is Status.UNCHANGED:
        return
    if measurement.failure:
        yield _for_failure(measurement.failure, evidence)
    elif fault := clock_fault(measurement):
        remedy = "Check whether the model's code patches `time.perf_counter`."
        yield Finding(Kind.MEASUREMENT, Effect.BLOCKS, fault, remedy=remedy)
    elif evidence.stored_status not in (None, Status.PASS):
        message = f"passes, and was {evidence.stored_status} in the baseline"
        yield Finding(Kind.STATUS, Effect.IMPROVES, message, acceptable=True)


def _for_failure(failure: Failure, evidence: Evidence) -> Finding:
    message = f"{failure.status}: {with_distance(failure)}"
    if known := excuse(evidence):
        message = f"known failure ({known.reason}): {message}"
    blocks = verdict_by_status(evidence) in (Verdict.FAIL, Verdict.ERROR)
    return Finding(
        Kind.ACCURACY if failure.status is Status.FAIL_ACCURACY else Kind.STATUS,
        Effect.BLOCKS if blocks else Effect.INFORMS,
        message,
        failure.error,
        failure.allowed,
        detail="\n".join(_details(evidence, failure)),
        remedy=_remedy(failure, evidence) if blocks else "",
    )


def _remedy(failure: Failure, evidence: Evidence) -> str:
    if failure.remedy:
        return failure.remedy
    is_named_by_id = isinstance(evidence.case, ModelCase) and evidence.case.hub is not None
    if is_named_by_id and failure.status is Status.EAGER_FAIL_TO_RUN:
        return "Its inputs were guessed from its settings. Write a `factory` that gives its own."
    if is_named_by_id and failure.status is Status.MODEL_FAIL_TO_LOAD:
        return "Check the id, and install what the model needs. Otherwise, write a `factory`."
    return _REMEDIES.get(failure.status, "")


def with_distance(failure: Failure) -> str:
    """Returns the failure's cause, with its error and what was allowed where it has those."""
    if not failure.error or not failure.allowed:
        return failure.cause
    return f"{failure.cause}: error {failure.error:.2g} (> {failure.allowed:.2g} allowed)"


def _details(evidence: Evidence, failure: Failure) -> Iterator[str]:
    if culprit := evidence.measurement.culprit:
        yield f"The stage that introduces it: {culprit}."
    yield from (f"Also {cause}." for cause in failure.others[:_MAX_OTHERS])
    if len(failure.others) > _MAX_OTHERS:
        yield f"And {len(failure.others) - _MAX_OTHERS} more, in results.json."
    if artifact := evidence.measurement.artifact:
        yield f"The exported model is in `{artifact}`, in the run's folder."
    yield from why_not_excused(evidence)
    if evidence.stored_status is Status.PASS:
        yield "It passed in the baseline."
