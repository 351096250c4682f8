"""Adds what helps to understand a failure: the log's end, the exported model, the faulty stage."""

import asyncio
import shutil
from dataclasses import replace
from pathlib import Path

from ...judge import judge_case
from ...protocol import Job, artifact_folder
from ...records import Check, Measurement, Verdict
from ...system.files import access, slug
from ..plan import Plan
from ..workers.launch import Launch
from ..workers.logs import tail
from .stages import find_culprit_async, is_backends_fault


async def with_causes(found: Measurement, plan: Plan, head: Launch) -> Measurement:
    case = head.job.case
    failure = found.failure
    if failure or case.backend.options.get("keep"):
        log_tail = tail(head.log) if failure else ""
        found = replace(found, artifact=_keep_artifact(head.job), log_tail=log_tail)
    if not failure or not _is_worth_a_search(found, plan, head):
        return found
    try:
        culprit = await find_culprit_async(head, failure, case.timing_budget)
    except asyncio.CancelledError:
        # The run is ending, but the failure stands without its stage. The cancellation is put off
        # to the task's next wait, before which the measurement gets recorded.
        task = asyncio.current_task()
        assert task
        task.cancel()
        return found
    return replace(found, culprit=culprit)


def _is_worth_a_search(found: Measurement, plan: Plan, head: Launch) -> bool:
    """Tells whether the failure is a backend's and blocks, since the search takes further runs."""
    if not plan.finds_stage or Check.CORRECTNESS not in head.job.case.checks:
        return False
    if not is_backends_fault(found.failure):
        return False
    return judge_case(replace(plan.evidence, measurement=found)).verdict is Verdict.FAIL


def _keep_artifact(job: Job) -> str | None:
    """Copies the case's exported model into `--out` and returns its path there, if it has one."""
    source = artifact_folder(job.cache)
    if not any(source.glob("*")):
        return None
    name = f"artifacts/{slug(job.case.id)}"
    target = Path(job.out, name)
    with access(target, "write"):
        shutil.copytree(source, target, dirs_exist_ok=True)
    return name
