"""`torchgate accept` records an intended change, or a run's figures."""

from pathlib import Path
from typing import Any

import click

from ..commands import accept as accepting
from ..errors import ExitCode
from ..records import Verdict
from ..report.console import Console
from . import options
from .container import container_duties


@click.command()
@options.spec
@options.out
@options.only
@options.baseline
@click.option(
    "--cause",
    "causes",
    multiple=True,
    metavar="ID",
    help="Only this cause, as a report names it. A comment's long code needs no run. Repeatable.",
)
def accept(out: str, **arguments: Any) -> ExitCode:
    """Accept what the last run found, and write its figures into SPEC's baseline.

    Wrong results and crashes are left out, and make the exit code nonzero.
    """
    # Every other option is named after its field of `Request`.
    with container_duties():
        refused = accepting.accept(accepting.Request(out=Path(out), **arguments), Console())
    if any(result.verdict is Verdict.FAIL for result in refused):
        return ExitCode.FAILED
    return ExitCode.NO_EVIDENCE if refused else ExitCode.PASSED
