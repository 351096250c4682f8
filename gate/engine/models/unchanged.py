"""Finds out whether a change leaves a model untouched, by tracing what one eager run uses."""

from dataclasses import replace

from ...protocol import Task
from ...records import Failure, Measurement, Status
from ..plan import Plan
from ..provenance import with_usage
from ..workers.launch import Launch
from ..workers.worker import Report


async def measure_if_unchanged(plan: Plan, head: Launch, base: Launch | None) -> Measurement | None:
    """Returns a measurement that says `unchanged`, or None if the case has to run in full."""
    case = plan.head.case
    changes = plan.changes
    if not changes or not changes.may_skip(case):
        return None
    report = await _trace(head)
    found = with_usage(report.measurement, head.tree, report.usage)
    if found.failure or found.gaps or not report.usage:
        return None
    if not changes.is_untouched(case, found, report.usage):
        return None
    if changes.changes_prose:
        # Native code reads files unseen, so only equal results show that no changed text matters.
        if not base:
            return None
        base_report = await _trace(base)
        if base_report.measurement.fingerprint != found.fingerprint:
            return None
    failure = Failure(Status.UNCHANGED, "nothing that it uses differs from the base")
    return replace(found, failure=failure)


async def _trace(launch: Launch) -> Report:
    # A trace imports no backend, so it needs other libraries than the rest of its family.
    in_eager = replace(launch, family=f"{launch.family} in eager")
    return await in_eager.doing(Task.TRACE).run_async()
