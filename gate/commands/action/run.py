"""Runs the gate as a workflow's step: picks the event's base commit, runs, and shows the result."""

import glob
import json
import os
from dataclasses import replace
from pathlib import Path

from ...compat.checks import check_tables
from ...compat.checks.records import COLUMN_OF, Subject, TableCheck
from ...engine.environments.indexes import as_pip_variables
from ...engine.workers.install import install
from ...errors import ActionError, GateError, GitError
from ...github import commands
from ...github.event import Event
from ...github.inputs import Inputs
from ...records import PREVIOUS_TAG, Gap, Invocation, Run, Verdict
from ...repo.git import Repository
from ...report.console import Console
from ...report.markdown import render_comment, render_error
from ...spec import Spec
from ...store.project import Project
from ...store.reports import claim, publish
from ..matrix import plan_shards
from ..merge import merge_runs
from ..run import open_project, run_gate
from .comment import ROOM, comment_on_own_run
from .step import report_error, report_run

_NATIVE = "TORCHGATE_NATIVE"  # set by the composite action


def run_action(inputs: Inputs, event: Event, token: str, console: Console) -> Run:
    """Does what the inputs ask, and reports the result or the error in the step and a comment."""

    def comment(text: str, verdict: Verdict) -> None:
        if not inputs.shard:
            comment_on_own_run(text, verdict, inputs, event, token)

    try:
        run = _perform(inputs, event, console)
    except Exception as error:  # or the last push's green comment would stay
        shown = error if isinstance(error, GateError) else GateError("torchgate itself crashed.")
        report_error(shown)
        comment(render_error(str(shown)), Verdict.ERROR)
        raise
    report_run(run)
    if not run.was_interrupted:  # such a job has seconds left, and a newer run as a rule
        comment(render_comment(run, ROOM), run.verdict)
    return run


def output_shards(inputs: Inputs, budget: float) -> None:
    """Sets the step's output `shards`, for a matrix of jobs that each fit `budget` seconds."""
    shards, _ = plan_shards(Project.load(inputs.spec, inputs.baseline), inputs.only, budget)
    commands.set_outputs({"shards": json.dumps(list(map(str, shards)))})


def _perform(inputs: Inputs, event: Event, console: Console) -> Run:
    """Merges shards, checks CSV files or runs the gate, whichever the inputs ask for."""
    if event.name == "pull_request_target":
        raise ActionError(
            "`pull_request_target` would run a fork's models with this repository's secrets. "
            "Use `pull_request`, and the `workflow_run` recipe for comments."
        )
    if inputs.merge:
        folders = []
        for pattern in inputs.merge:
            matches = sorted(glob.glob(pattern))  # noqa: PTH207
            folders += matches or [pattern]  # which is then reported as a missing shard
        ci = event.ci_run(inputs.artifact)
        return merge_runs(folders, inputs.out, console, ci, report_only=inputs.report_only)
    if inputs.csv:
        claim(Path(inputs.out), [*inputs.csv, inputs.baseline])
        run = check_tables(_table_check(inputs)).as_run(_invocation(inputs, event, None))
        publish(run, Path(inputs.out))
        return run
    spec = open_project(_invocation(inputs, event, None)).spec
    base, gaps = _choose_base(inputs, event, spec)
    _install(inputs, spec, console)
    return run_gate(_invocation(inputs, event, base), console, gaps)


def _table_check(inputs: Inputs) -> TableCheck:
    """Translates the inputs into a check of CSV files that another program wrote."""
    is_of_latency = inputs.check == "latency"
    subject = Subject.PERF if is_of_latency else Subject(inputs.check)
    has_threshold = subject is Subject.PERF and inputs.threshold
    if subject is not Subject.STATUS and not inputs.baseline and not has_threshold:
        wanted = "`threshold` or `baseline`" if subject is Subject.PERF else "`baseline`"
        raise ActionError(f"The check `{inputs.check}` has no target. Give the input {wanted}.")
    column = "abs_latency" if is_of_latency else COLUMN_OF[subject]
    expected = inputs.baseline if inputs.baseline and subject is not Subject.STATUS else None
    check = TableCheck(
        subject, inputs.csv, column, expected, is_partial=inputs.partial, flaky=inputs.flaky
    )
    if subject is not Subject.PERF:
        return check
    return replace(check, threshold=inputs.threshold, scale=inputs.threshold_scale)


def _choose_base(inputs: Inputs, event: Event, spec: Spec) -> tuple[str | None, list[Gap]]:
    """Returns the ref to compare with, if any, and a gap if the event's base can't be had."""
    if inputs.base == "none":
        return None, []
    if inputs.base != "auto":
        return inputs.base, []
    if not event.is_release and not event.has_base:
        return None, []
    try:
        repository = Repository.around(spec.folder)
        if event.is_release:
            return PREVIOUS_TAG, []
        return event.base(repository), []
    except GitError as error:
        if inputs.fail_on or inputs.base_baseline:  # these rest on a base
            raise
        return None, [Gap(f"No duel was run, since {error}")]


def _invocation(inputs: Inputs, event: Event, base: str | None) -> Invocation:
    return Invocation(
        inputs.spec,
        inputs.out,
        inputs.only,
        baseline=inputs.baseline or None,
        base=base,
        base_baseline=inputs.base_baseline,
        fail_on=inputs.fail_on,
        python=inputs.python or None,
        base_python=inputs.base_python or None,
        report_only=inputs.report_only,
        ci=event.ci_run(inputs.artifact),
        changed=inputs.changed,
        shard=inputs.shard,
        jobs=inputs.jobs,
        time_limit=inputs.time_limit,
        compile_cache=inputs.compile_cache or None,
        release_tags=inputs.release_tags,
        command=inputs.command,
        steps=inputs.steps,
    )


def _install(inputs: Inputs, spec: Spec, console: Console) -> None:
    if inputs.install and os.environ.get(_NATIVE):
        raise ActionError(
            "The native action changes none of your packages, so it has no use for `install`. "
            "Install them in an earlier step."
        )
    if inputs.install:
        devices = {case.device for case in spec.select(inputs.only)}
        install(inputs.install, devices, inputs.python or None, console.relay)
        os.environ.update(as_pip_variables(inputs.install))  # the base's packages are there too
