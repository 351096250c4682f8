"""Says why a run of a user's command failed, with the end of its output."""

from ...protocol.watching import Outcome
from ...records import Failure, Status
from ...units import some
from .events import Observed
from .process import ScriptRun

# The exit codes of pytest and unittest when tests have failed, and when there were none.
_TESTS_FAILED = 1
_NO_TESTS = 5
_TAIL_LINES = 20  # a choice: room for a traceback
_REMEDY = "Run the command by hand, as the top of its log has it."


class RunFailedError(Exception):
    def __init__(self, status: Status, cause: str, remedy: str = _REMEDY, output: str = "") -> None:
        self.failure = Failure(status, cause, remedy=remedy)
        self.output = output  # its last lines
        self.is_on_base = False


def check(run: ScriptRun, observed: Observed, root: str, *, is_optional: bool) -> None:
    """Raises unless a run succeeded, or failed only by what its tests' reports say.

    `root` is the scratch folder that it ran in, which no message should show.
    """
    if not run.failure or _is_explained_by_tests(run, observed):
        return
    cause = _cause(run, observed).replace(f"{root}/", "")
    lines = f"{run.stdout.strip()}\n{run.stderr.strip()}".strip().split("\n")
    output = "\n".join(lines[-_TAIL_LINES:]).replace(f"{root}/", "")
    if run.timed_out:
        remedy = "If it is slow rather than stuck, raise its `timeout`."
        raise RunFailedError(Status.TIMEOUT, cause, remedy, output)
    # These are the supervisor's words. On an optional device, this status would skip the case.
    if run.stderr.startswith("can't start") and not is_optional:
        remedy = "Check the command, and that its program is installed."
        raise RunFailedError(Status.UNAVAILABLE, run.stderr.strip(), remedy)
    raise RunFailedError(Status.FAIL_TO_RUN, cause, output=output)


def _is_explained_by_tests(run: ScriptRun, observed: Observed) -> bool:
    if not observed.has_finished or observed.uncollected or run.timed_out:
        return False
    has_failed_tests = Outcome.FAILED in map(observed.outcome, observed.reports)
    return run.exit_code == _NO_TESTS or (run.exit_code == _TESTS_FAILED and has_failed_tests)


def _cause(run: ScriptRun, observed: Observed) -> str:
    for file, error in observed.uncollected.items():
        return f"pytest can't collect `{file}`: {error}"
    cause = str(run.failure)
    if not run.stderr.strip() and not run.timed_out:  # pytest tells all on its standard output
        last_line = run.stdout.strip().rpartition("\n")[2].strip("= ")
        cause = f"{cause}: {last_line}".removesuffix(": ")
    return f"{cause}, in {some(observed.running)}" if observed.running else cause
