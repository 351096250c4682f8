"""`torchgate merge` joins the results of a run's shards."""

import click

from ..commands.merge import merge_runs
from ..errors import ExitCode
from ..report.console import Console
from . import options
from .container import container_duties
from .ending import finish


@click.command()
@click.argument("folders", nargs=-1, required=True, metavar="DIR...")
@options.out
def merge(folders: tuple[str, ...], out: str) -> ExitCode:
    """Join the --out folders of a run's shards into one verdict."""
    with container_duties():
        run = merge_runs(folders, out, Console())
    return finish(run)
