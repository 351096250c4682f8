"""`torchgate bisect` finds the commit that broke or slowed a case."""

from pathlib import Path

import click

from ..diagnose.bisect import bisect_case
from ..engine.plan import Options
from ..errors import ExitCode
from ..report.console import Console
from ..store.project import Project
from . import options
from .container import container_duties
from .ending import end_on_signals


@click.command()
@options.one_case
@click.option("--good", required=True, metavar="REF", help="A commit at which it was fine.")
@click.option("--bad", default="HEAD", show_default=True, metavar="REF", help="One where it isn't.")
def bisect(case: str, good: str, bad: str, spec: str, out: str, python: str | None) -> ExitCode:
    """Find the commit that broke or slowed CASE. Your working tree stays as it is."""
    with container_duties():
        end_on_signals()
        bisect_case(case, good, bad, Project.load(spec), Options(Path(out), python), Console())
    return ExitCode.PASSED
