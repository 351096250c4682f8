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

ROOM = COMMENT_BYTES - MARKER_BYTES
_RELAYED = "This comes from the pull request's own run. Its check is what counts."


def comment_on_own_run(
    text: str, verdict: Verdict, inputs: Inputs, event: Event, token: str
) -> None:
    if not event.pull_request or not _is_wanted(inputs, token):
        return
    key = inputs.comment_key or "\n".join(
        [
            event.job,
            inputs.matrix,
            inputs.spec,
            *inputs.only,
            *inputs.csv,
            *[inputs.check] * bool(inputs.csv),
        ]
    )
    stamp, commit = Stamp(event.run_id, event.attempt), event.field("pull_request.head.sha")
    with _explaining_failure(event):
        api = Api(event.api, token)
        thread = Thread(api, event.repository, event.pull_request, key)
        print(thread.publish(text, stamp, commit, may_start=_may_start(inputs, verdict)))


def comment_on_finished_run(inputs: Inputs, event: Event, token: str) -> None:
    """For forks. It runs none of their code, and takes nothing but data from their results."""
    if event.name != "workflow_run" or not isinstance(event.field("workflow_run.id"), int):
        raise ActionError("Commenting from results needs the `workflow_run` event. See the recipe.")
    stamp = Stamp(event.field("workflow_run.id"), event.field("workflow_run.run_attempt") or 1)
    commit = str(event.field("workflow_run.head_sha"))
    ci = CiRun(event.server, event.repository, stamp.run_id, inputs.artifact, commit)
    # A run's own name may be anything that `run-name` makes of it.
    workflow = event.field("workflow.name") or event.field("workflow_run.workflow_id")
    key = inputs.comment_key or str(workflow or event.field("workflow_run.name"))

    def publish(text: str, may_start: bool) -> None:
        if not _is_wanted(inputs, token):
            return
        with _explaining_failure(event):
            api = Api(event.api, token)
            if not (numbers := pull_requests_of(api, event)):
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
    publish(render_comment(run, ROOM), _may_start(inputs, run.verdict))


def _distrust(run: Run, ci: CiRun) -> Run:
    """The link is ours, and the verdict has to follow from the cases."""
    lacks_a_file = run.invocation.check and run.gaps  # which fails, as in PyTorch's scripts
    if run.verdict is not (Verdict.FAIL if lacks_a_file else verdict_of(run)):
        raise NotAcceptableError(
            "These results contradict their own verdict, so they get no comment."
        )
    invocation = replace(run.invocation, ci=ci)
    return replace(
        run, cases=worst_first(run.cases), invocation=invocation, notes=(_RELAYED, *run.notes)
    )


def _may_start(inputs: Inputs, verdict: Verdict) -> bool:
    return inputs.comment is CommentPolicy.ALWAYS or verdict is not Verdict.PASS


def _is_wanted(inputs: Inputs, token: str) -> bool:
    if inputs.comment is not CommentPolicy.NEVER and not token:
        commands.warn("No comment: `github-token` is empty.")
    return inputs.comment is not CommentPolicy.NEVER and bool(token)


@contextmanager
def _explaining_failure(event: Event) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        remedy = "The verdict and the summary stand."
        if error.status in (403, 404) and event.is_from_fork:
            remedy = "A fork's token is read-only. The `workflow_run` recipe comments for forks."
        elif error.status in (403, 404):
            remedy = "Give the job the permission `pull-requests: write`."
        commands.warn(f"No comment: {error}. {remedy}")
