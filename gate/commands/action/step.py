"""What a workflow's step shows: its summary, outputs and annotations."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...errors import FileAccessError, GateError, InvalidFileError
from ...github import commands
from ...github.commands import Annotation
from ...records import Run, Verdict
from ...repo.git import Repository
from ...report import coverage, groups, wording
from ...report.escaping import printable
from ...report.markdown import render_error, render_summary
from ...spec import load_spec
from ...store import results


def report_run(run: Run) -> None:
    _report(lambda room: render_summary(run, room), _outputs(run))
    level = "warning" if run.invocation.report_only else "error"
    commands.annotate(level, list(_annotations(run)))
    # These have a level of their own, so that they take none of the few places for problems.
    commands.annotate("notice", list(_missed_lines(run)))


def report_error(error: GateError) -> None:
    _report(lambda _: render_error(str(error)), {"verdict": Verdict.ERROR.value, "regressed": "[]"})
    annotations = [Annotation(printable(str(error)))]
    if isinstance(error, InvalidFileError):
        annotations = [
            Annotation(printable(f.cause), file=error.path, line=f.line) for f in error.faults
        ]
    commands.annotate("error", annotations)


def _report(summary: Callable[[int], str], outputs: dict[str, str]) -> None:
    """Writes the summary and the outputs. `summary` renders it to fit a number of bytes."""
    with _warning_on_failure():
        results.append_step_summary(summary)
    with _warning_on_failure():
        commands.set_outputs(outputs)


@contextmanager
def _warning_on_failure() -> Iterator[None]:
    try:
        yield
    except FileAccessError as error:
        commands.warn(str(error))


def _outputs(run: Run) -> dict[str, str]:
    out = Path(run.invocation.out)
    return {
        "verdict": run.verdict.value,
        "regressed": json.dumps(wording.regressed_models(run)),
        "out": commands.in_workspace(out),
        "results-json": commands.in_workspace(out / results.JSON),
        "results-csv": commands.in_workspace(out / results.CSV),
        "summary": commands.in_workspace(out / results.SUMMARY),
    }


def _root(run: Run) -> Path:
    with suppress(GateError):  # a job that merges need have no checkout
        return Repository.around(Path(run.invocation.spec).parent).root
    return commands.workspace()


def _missed_lines(run: Run) -> Iterator[Annotation]:
    """Yields an annotation on each stretch of changed lines that did not run."""
    root = _root(run)
    message = "This changed code did not run while results were compared with the base's."
    for file, first, last in coverage.missed_stretches(run):
        yield Annotation(message, "torchgate: not checked", root / printable(file), first, last)


def _annotations(run: Run) -> Iterator[Annotation]:
    """Yields an annotation for each cause, worst first, and then the run's own.

    It is on the line of the edit, or where that isn't known, on the model's line in the spec.
    """
    spec = None
    line_numbers = {}
    with suppress(GateError):  # a job that merges or checks CSVs need have none
        if run.invocation.has_spec and not run.invocation.check:
            line_numbers = load_spec(Path(run.invocation.spec)).lines
            spec = Path(run.invocation.spec)
    for group in groups.problems(run):
        message = printable("\n".join(f"{group.title}: {f.message}" for f in group.findings))
        title = printable(f"torchgate: {', '.join(group.models)}")
        if (cause := group.cause) and cause.file:
            yield Annotation(message, title, _root(run) / printable(cause.file), cause.line)
        else:
            yield Annotation(message, title, spec, line_numbers.get(group.worst.name))
    for problem in wording.problems_of_run(run):
        yield Annotation(printable(problem))
