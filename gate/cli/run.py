"""`torchgate run` checks and measures a spec's models."""

from typing import Any

import click

from ..commands.run import run_gate, select_cases
from ..errors import ExitCode, NoEvidenceError
from ..records import Invocation
from ..report.console import Console
from ..report.escaping import for_log
from ..store.project import Project
from . import options
from .container import container_duties
from .ending import end_on_signals, finish


@click.command()
@options.spec
@options.out
@options.only
@options.baseline
@click.option(
    "--base",
    metavar="REF",
    help="Compare each case with this git commit. For the main branch, that is the merge base. "
    "`baseline` is the one that last changed the case's row, and `previous-tag` the last release.",
)
@click.option("--release-tags", default="*", metavar="GLOB", help="For `--base previous-tag`.")
@click.option("--base-baseline", is_flag=True, help="Judge against the base's baseline.")
@options.fail_on
@options.python
@options.base_python
@click.option("--changed", is_flag=True, help="Skip the cases that are provably as on the base.")
@options.shard
@click.option("--resume", is_flag=True, help="Keep the cases that the last run finished.")
@click.option(
    "--jobs", type=click.IntRange(1), help="Cases that prepare at once. Default: by cores."
)
@click.option("--time-limit", type=options.DURATION, help="For the whole run, such as 10m.")
@click.option("--compile-cache", metavar="DIR", help="Keep built kernels there between runs.")
@click.option("--dry-run", is_flag=True, help="Check the spec and list its cases, but run nothing.")
def run(*, dry_run: bool, **arguments: Any) -> ExitCode:
    """Check and measure the models in SPEC.

    SPEC defaults to torchgate.yaml.
    """
    # Every other option is named after its field of `Invocation`.
    invocation = Invocation(**arguments)
    if (invocation.base_baseline or invocation.changed) and invocation.base is None:
        flag = "--changed" if invocation.changed else "--base-baseline"
        raise click.UsageError(f"`{flag}` needs a `--base`.")
    return _list_cases(invocation) if dry_run else run_invocation(invocation)


def run_invocation(invocation: Invocation) -> ExitCode:
    if invocation.base == "":  # an unset variable must not switch the comparison off
        raise click.BadParameter("it is empty. Name a commit.", param_hint="--base")
    with container_duties():
        end_on_signals()
        result = run_gate(invocation, Console())
    return finish(result)


def _list_cases(invocation: Invocation) -> ExitCode:
    # The baseline is loaded too, since a damaged one would stop the real run.
    project = Project.load(invocation.spec, invocation.baseline)
    spec = project.spec
    if not spec.select(invocation.only):
        raise NoEvidenceError(spec.why_nothing_selected(invocation.only))
    cases, _ = select_cases(project, invocation.only, invocation.shard)
    for case in cases:
        line = f"{case.id}  (skipped: {case.skip})" if case.skip else case.id
        click.echo(for_log(line))
    for note in (*project.notes, *map(str, spec.gaps)):
        click.echo(for_log(note), err=True)
    return ExitCode.PASSED
