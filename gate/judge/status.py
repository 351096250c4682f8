"""Findings about what happened to a case."""

from collections.abc import Iterator

from ..records import Effect, Finding, Kind, Status, Verdict
from ..units import from_target
from .evidence import Evidence
from .metrics import defect

_REMEDIES = {
    Status.FAIL_ACCURACY: "A wrong result can't be accepted. Fix it, or `skip` the model.",
    Status.FAIL_TO_RUN: "The model runs in eager, so look for the cause in the backend's error.",
    Status.EAGER_FAIL_TO_RUN: "Check that the model runs on its samples, in this mode and dtype.",
    Status.MODEL_FAIL_TO_LOAD: "Fix the factory, or install what it needs in the workers' Python.",
    Status.EAGER_TWO_RUNS_DIFFER: (
        "The model disagrees with itself. Seed its randomness, and keep its state off globals."
    ),
    Status.OOM: "Use a smaller batch, or allow more memory.",
    Status.TIMEOUT: "If the model is slow rather than stuck, raise its `timeout`.",
    Status.NOT_COMPILED: "Let the model compile, or gate it with the `eager` backend.",
    Status.UNAVAILABLE: "To skip a device where it is absent, give it `optional: true`.",
}


def verdict_by_status(evidence: Evidence) -> Verdict:
    match evidence.measurement.status:
        case Status.PASS:
            return Verdict.PASS
        case Status.SKIPPED:
            return Verdict.SKIPPED
        case Status.UNAVAILABLE if evidence.case.device.optional:
            return Verdict.SKIPPED
        case Status.UNAVAILABLE | Status.EAGER_TWO_RUNS_DIFFER | Status.NOT_RUN:
            return Verdict.ERROR
    return Verdict.FAIL


def status_findings(evidence: Evidence) -> Iterator[Finding]:
    if failure := evidence.measurement.failure:
        skipped = verdict_by_status(evidence) is Verdict.SKIPPED
        message = f"{failure.status}: {failure.cause}"
        if failure.error and failure.allowed:
            distance = from_target(failure.error, failure.allowed)
            message += f": error {failure.error:.2g} (> {failure.allowed:.2g}; {distance})"
        yield Finding(
            Kind.ACCURACY if failure.status is Status.FAIL_ACCURACY else Kind.STATUS,
            Effect.INFORMS if skipped else Effect.BLOCKS,
            message,
            failure.error,
            failure.allowed,
            detail="It passed in the baseline." if evidence.stored_status is Status.PASS else "",
            remedy="" if skipped else failure.remedy or _REMEDIES.get(failure.status, ""),
        )
    elif problem := defect(evidence.measurement):
        remedy = "Check whether the model's code patches `time.perf_counter`."
        yield Finding(Kind.MEASUREMENT, Effect.BLOCKS, problem, remedy=remedy)
    elif evidence.stored_status not in (None, Status.PASS):
        message = f"passes, and was {evidence.stored_status} in the baseline"
        yield Finding(Kind.STATUS, Effect.IMPROVES, message, acceptable=True)
