"""`torchgate explain`."""

from typing import Any

import click

from ..diagnose import explain as flow
from ..errors import ExitCode
from ..records import Invocation
from ..report.console import Console
from . import options
from .container import container_duties
from .ending import end_on_signals


@click.command()
@options.one_case
@click.option("--base", metavar="REF", help="Profile against this commit, not against eager.")
def explain(case: str, **arguments: Any) -> ExitCode:
    """Find the cause of CASE's wrong result, or profile it if it has none.

    CASE is an id, or a name or glob that matches one case.
    """
    with container_duties():
        end_on_signals()
        is_right = flow.explain(case, Invocation(**arguments), Console())
    return ExitCode.PASSED if is_right else ExitCode.FAILED
