"""`torchgate run`."""

import signal
from pathlib import Path

import click

from ..errors import ExitCode, FileAccessError, NothingSelectedError
from ..flow.run import run_gate, stored_baseline
from ..records import Invocation, Verdict
from ..report.console import Console
from ..report.escaping import for_log
from ..report.results import append_step_summary
from ..spec import load_spec
from . import options

_EXIT_CODES = {
    Verdict.PASS: ExitCode.PASSED,
    Verdict.FAIL: ExitCode.FAILED,
    Verdict.ERROR: ExitCode.NO_EVIDENCE,
}


@click.command()
@options.spec
@options.out
@options.only
@click.option("--dry-run", is_flag=True, help="Check the spec and list its cases, but run nothing.")
def run(spec: str, out: str, only: tuple[str, ...], dry_run: bool) -> ExitCode:
    """Check and measure the models in SPEC.

    SPEC defaults to torchgate.yaml.
    """
    if dry_run:
        return _list_cases(Path(spec), only)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a cancelled job ends as on Ctrl-C
    result = run_gate(Invocation(spec, out, only), Console())
    try:
        append_step_summary(result)
    except FileAccessError as error:  # the verdict stands all the same
        click.echo(for_log(f"Warning: GITHUB_STEP_SUMMARY: {error}"), err=True)
    return _EXIT_CODES[result.verdict]


def _list_cases(path: Path, only: tuple[str, ...]) -> ExitCode:
    spec = load_spec(path)
    stored_baseline(spec)  # a damaged one would stop the real run
    if not (cases := spec.select(only)):
        raise NothingSelectedError(spec.why_nothing_selected(only))
    for case in cases:
        click.echo(for_log(case.id + (f"  (skipped: {case.skip})" if case.skip else "")))
    return ExitCode.PASSED
