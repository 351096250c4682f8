"""`torchgate explain` looks for the cause of one case's wrong or slow result."""

from pathlib import Path

import click

from ..diagnose.explain import explain_case
from ..engine.plan import Options
from ..errors import ExitCode
from ..report.console import Console
from ..store.project import Project
from . import options
from .container import container_duties
from .ending import end_on_signals


@click.command()
@options.one_case
@click.option("--base", metavar="REF", help="Profile against this commit, not against eager.")
def explain(case: str, base: str | None, spec: str, out: str, python: str | None) -> ExitCode:
    """Find the cause of CASE's wrong result, or profile it if it has none.

    CASE is an id, or a name or glob that matches one case.
    """
    with container_duties():
        end_on_signals()
        is_right = explain_case(
            case, Project.load(spec), base, Options(Path(out), python), Console()
        )
    return ExitCode.PASSED if is_right else ExitCode.FAILED
