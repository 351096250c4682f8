"""`torchgate check-perf` and its siblings judge result CSVs, with PyTorch's scripts' flags."""

import gc
import math
import os
from collections.abc import Callable
from pathlib import Path

import click

from ..compat.checks import check_tables
from ..compat.checks.records import COLUMN_OF, Subject, TableCheck
from ..errors import ExitCode
from ..records import DEFAULT_OUT, DEFAULT_SPEC, Invocation
from ..store.reports import claim, publish
from ..units import snake_case
from .ending import EXIT_CODES, finish
from .options import Command


def _finite(_: click.Context, __: click.Parameter, value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise click.BadParameter("it must be a finite number.")
    return value


def _files(*flags: str) -> Callable[[Command], Command]:
    help_text = "The results. Repeatable."
    return click.option(
        *flags, "files", multiple=True, required=True, metavar="CSV", help=help_text
    )


_more_files = click.argument("more", nargs=-1, metavar="[CSV]...")
_expected = click.option("--expected", required=True, metavar="CSV", help="What they should be.")
_out = click.option("--out", metavar="DIR", help="Write the summary and the other reports there.")
_partial = click.option(
    "--partial", "is_partial", is_flag=True, help="Expected models may be absent, as in a shard."
)
_flaky = click.option(
    "--flaky", multiple=True, metavar="GLOB", help="Models whose failures don't block. Repeatable."
)


@click.command()
@_files("-f", "--file")
@_more_files
@click.option("-t", "--threshold", type=float, callback=_finite, help="Every model's target.")
@click.option(
    "-s",
    "--threshold-scale",
    "scale",
    type=click.FloatRange(0, min_open=True),
    default=1.0,
    callback=_finite,
    help="Multiplies each speedup's target. For a latency, it loosens the target either way.",
)
@click.option(
    "--metric", "column", type=click.Choice(["speedup", "abs_latency"]), default="speedup"
)
@click.option("--fail-on-improvement", is_flag=True, help="Also fail beyond the target / scale.")
@click.option(
    "--baseline",
    "--expected",
    "expected",
    metavar="CSV",
    help="Each model's own target, before -t.",
)
@_partial
@_flaky
@_out
def check_perf(
    *,
    files: tuple[str, ...],
    more: tuple[str, ...],
    threshold: float | None,
    scale: float,
    column: str,
    fail_on_improvement: bool,
    expected: str | None,
    is_partial: bool,
    flaky: tuple[str, ...],
    out: str | None,
) -> ExitCode:
    """Check the speedups in PyTorch-style CSVs."""
    if threshold is None and not expected:
        raise click.UsageError("There is no target. Give `-t THRESHOLD` or `--baseline CSV`.")
    check = TableCheck(
        Subject.PERF,
        files + more,
        column,
        expected,
        threshold,
        scale,
        fail_on_improvement=fail_on_improvement,
        is_partial=is_partial,
        flaky=flaky,
    )
    return _run_check(check, out)


def _against_expected(subject: Subject, what: str) -> click.Command:
    """Builds a command that compares one column with an expected CSV."""

    @click.command(help=f"Check {what} against an expected CSV.")
    @_files("--actual")
    @_more_files
    @_expected
    @_partial
    @_flaky
    @_out
    def command(
        *,
        files: tuple[str, ...],
        more: tuple[str, ...],
        expected: str,
        is_partial: bool,
        flaky: tuple[str, ...],
        out: str | None,
    ) -> ExitCode:
        check = TableCheck(
            subject, files + more, COLUMN_OF[subject], expected, is_partial=is_partial, flaky=flaky
        )
        return _run_check(check, out)

    return command


check_accuracy = _against_expected(Subject.ACCURACY, "accuracy statuses")
check_graph_breaks = _against_expected(Subject.GRAPH_BREAKS, "graph breaks")
check_memory = _against_expected(Subject.MEMORY, "memory compression")


@click.command()
@_files("-f", "--file")
@_more_files
@click.option("--column", default="accuracy", show_default=True, help="The one with the statuses.")
@_flaky
@_out
def check_status(
    files: tuple[str, ...],
    more: tuple[str, ...],
    column: str,
    flaky: tuple[str, ...],
    out: str | None,
) -> ExitCode:
    """Check that every status in a CSV is a pass."""
    check = TableCheck(Subject.STATUS, files + more, snake_case(column), flaky=flaky)
    return _run_check(check, out)


def _run_check(check: TableCheck, out: str | None) -> ExitCode:
    gc.disable()  # rows hold no cycles, and scanning them again and again would double the time
    if out:
        claim(Path(out), [*check.files, check.expected])
    checked = check_tables(check)
    if not out and "GITHUB_STEP_SUMMARY" not in os.environ:
        return EXIT_CODES[checked.verdict]  # no report is wanted, so none is built
    run = checked.as_run(Invocation(DEFAULT_SPEC, out or DEFAULT_OUT))
    if out:
        publish(run, Path(out))
    return finish(run)
