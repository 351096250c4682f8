"""`torchgate check-perf` and its siblings, with the flags of PyTorch's scripts."""

import gc
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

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
def check_perf(**arguments: Any) -> ExitCode:
    """Check the speedups in PyTorch-style CSVs."""
    if arguments["threshold"] is None and not arguments["expected"]:
        raise click.UsageError("There is no target. Give `-t THRESHOLD` or `--baseline CSV`.")
    return _check(Subject.PERF, **arguments)


def _against_expected(subject: Subject, what: str) -> click.Command:
    @click.command(help=f"Check {what} against an expected CSV.")
    @_files("--actual")
    @_more_files
    @_expected
    @_partial
    @_flaky
    @_out
    def command(**arguments: Any) -> ExitCode:
        return _check(subject, column=COLUMN_OF[subject], **arguments)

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
def check_status(column: str, **arguments: Any) -> ExitCode:
    """Check that every status in a CSV is a pass."""
    return _check(Subject.STATUS, column=snake_case(column), **arguments)


def _check(
    subject: Subject,
    files: tuple[str, ...],
    more: tuple[str, ...],
    out: str | None,
    **settings: Any,
) -> ExitCode:
    gc.disable()  # rows hold no cycles, and scanning them again and again would double the time
    check = TableCheck(subject, files + more, **settings)
    if out:
        claim(Path(out), [*check.files, check.expected])
    checked = check_tables(check)
    if not out and "GITHUB_STEP_SUMMARY" not in os.environ:
        return EXIT_CODES[checked.verdict]
    run = checked.as_run(Invocation(DEFAULT_SPEC, out or DEFAULT_OUT))
    if out:
        publish(run, Path(out))
    return finish(run)
