"""`torchgate accept` writes the last run into the baseline."""

from pathlib import Path

import click

from ..commands.accept import accept_run
from ..errors import ExitCode
from ..records import Verdict
from ..report.console import Console
from ..store.project import Project
from . import options
from .container import container_duties


@click.command()
@options.spec
@options.out
@options.only
@options.baseline
def accept(spec: str, out: str, only: tuple[str, ...], baseline: str | None) -> ExitCode:
    """Write the last run into SPEC's baseline.

    Wrong results and crashes are left out, and make the exit code nonzero.
    """
    with container_duties():
        refused = accept_run(Project.load(spec, baseline), Path(out), only, Console())
    if any(result.verdict is Verdict.FAIL for result in refused):
        return ExitCode.FAILED
    return ExitCode.NO_EVIDENCE if refused else ExitCode.PASSED
