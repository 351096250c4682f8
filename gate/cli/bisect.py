"""`torchgate bisect`."""

from typing import Any

import click

from ..diagnose import bisect as flow
from ..errors import ExitCode
from ..records import Invocation
from ..report.console import Console
from . import options
from .container import container_duties
from .ending import end_on_signals


@click.command()
@options.one_case
@click.option("--good", required=True, metavar="REF", help="A commit at which it was fine.")
@click.option("--bad", default="HEAD", show_default=True, metavar="REF", help="One where it isn't.")
def bisect(case: str, good: str, bad: str, **arguments: Any) -> ExitCode:
    """Find the commit that broke or slowed CASE. Your working tree stays as it is."""
    with container_duties():
        end_on_signals()
        flow.bisect(case, good, bad, Invocation(**arguments), Console())
    return ExitCode.PASSED
