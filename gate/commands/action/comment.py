"""Comments on a pull request. Whatever goes wrong here, the verdict stands."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ...errors import ActionError, GateError, NotAcceptableError
from ...github import commands
from ...github.api import Api, ApiError
from ...github.comment import MARKER_BYTES, Stamp, Thread, pull_requests_of
from ...github.event import Event
from ...github.inputs import CommentPolicy, Inputs
from ...judge import worst_first
from ...judge.suite import verdict_of
from ...records import CiRun, Run, Verdict
from ...report.markdown import COMMENT_BYTES, render_comment, render_error
from ...store.results import read_results

ROOM = COMMENT_BYTES - MARKER_BYTES  # what is left for the text, beside our hidden marker
_REFUSED = (403, 404)  # the statuses that GitHub gives a token without the permission
_RELAYED = "This comes from the pull request's own run. Its check is what counts."


def comment_on_own_run(
    text: str, verdict: Verdict, inputs: Inputs, event: Event, token: str
) -> None:
    """Writes or updates this job's comment on the pull request that started it."""
    if not event.pull_request or not _is_wanted(inputs, token):
        return
    key = inputs.comment_key or _default_key(inputs, event)
    stamp = Stamp(event.run_id, event.attempt)
    commit = event.field("pull_request.head.sha")
    with _explaining_failure(event):
        api = Api(event.api, token)
        thread = Thread(api, event.repository, event.pull_request, key)
        print(thread.publish(text, stamp, commit, may_start=_may_start(inputs, verdict)))


def comment_on_finished_run(inputs: Inputs, event: Event, token: str) -> None:
    """Comments on behalf of another workflow's run, such as a fork's, whose token can't.

    It runs none of that run's code, and takes nothing but data from its results.
    """
    if event.name != "workflow_run" or not isinstance(event.field("workflow_run.id"), int):
        raise ActionError("Commenting from results needs the `workflow_run` event. See the recipe.")
    stamp = Stamp(event.field("workflow_run.id"), event.field("workflow_run.run_attempt") or 1)
    commit = str(event.field("workflow_run.head_sha"))
    ci = CiRun(event.server, event.repository, stamp.run_id, inputs.artifact, commit)
    # A run's own name may be anything that `run-name` makes of it.
    workflow = event.field("workflow.name") or event.field("workflow_run.workflow_id")
    key = inputs.comment_key or str(workflow or event.field("workflow_run.name"))

    def publish(text: str, *, may_start: bool) -> None:
        if not _is_wanted(inputs, token):
            return
        with _explaining_failure(event):
            api = Api(event.api, token)
            numbers = pull_requests_of(api, event)
            if not numbers:
                print("No comment: no open pull request has that run's commit as its head.")
            for number in numbers:
                thread = Thread(api, event.repository, number, key)
                print(thread.publish(text, stamp, commit, may_start=may_start))

    try:
        run = _distrust(read_results(Path(inputs.comment_from)), ci)
    except GateError:  # or an earlier push's comment would stay
        cause = "The pull request's run left no results that can be used, as after a broken spec."
        publish(f"{render_error(cause)}\nSee [its log]({ci.url}).\n", may_start=False)
        raise
    publish(render_comment(run, ROOM), may_start=_may_start(inputs, run.verdict))


def _distrust(run: Run, ci: CiRun) -> Run:
    """Checks that untrusted results follow from their cases, and gives them our own link."""
    # A check of CSV files fails when one is missing, as in PyTorch's scripts.
    is_file_missing = run.invocation.check and run.gaps
    expected = Verdict.FAIL if is_file_missing else verdict_of(run)
    if run.verdict is not expected:
        raise NotAcceptableError(
            "These results contradict their own verdict, so they get no comment."
        )
    invocation = replace(run.invocation, ci=ci)
    return replace(
        run, cases=worst_first(run.cases), invocation=invocation, notes=(_RELAYED, *run.notes)
    )


def _default_key(inputs: Inputs, event: Event) -> str:
    """Returns what tells this job's comment from those of other jobs on the pull request."""
    parts = [event.job, inputs.matrix, inputs.spec, *inputs.only, *inputs.command]
    if inputs.csv:
        parts += [*inputs.csv, inputs.check]
    return "\n".join(parts)


def _may_start(inputs: Inputs, verdict: Verdict) -> bool:
    """Returns whether to write a new comment, where there is none to update."""
    return inputs.comment is CommentPolicy.ALWAYS or verdict in (Verdict.FAIL, Verdict.ERROR)


def _is_wanted(inputs: Inputs, token: str) -> bool:
    """Returns whether to comment at all, and warns if only the token is missing."""
    if inputs.comment is CommentPolicy.NEVER:
        return False
    if not token:
        commands.warn("No comment: `github-token` is empty.")
        return False
    return True


@contextmanager
def _explaining_failure(event: Event) -> Iterator[None]:
    """Turns an error of GitHub's API into a warning with a remedy."""
    try:
        yield
    except ApiError as error:
        remedy = "The verdict and the summary stand."
        if error.status in _REFUSED and event.is_from_fork:
            remedy = "A fork's token is read-only. The `workflow_run` recipe comments for forks."
        elif error.status in _REFUSED:
            remedy = "Give the job the permission `pull-requests: write`."
        commands.warn(f"No comment: {error}. {remedy}")
