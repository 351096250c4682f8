"""`torchgate matrix` splits a spec into shards that fit a time budget."""

import json

import click

from ..commands.matrix import plan_shards
from ..errors import ExitCode
from ..store.project import Project
from ..units import count
from . import options


@click.command()
@options.spec
@click.option("--budget", type=options.DURATION, required=True, help="For each shard, such as 10m.")
@options.only
@options.baseline
def matrix(spec: str, budget: float, only: tuple[str, ...], baseline: str | None) -> ExitCode:
    """Print the job matrix that fits SPEC into a time budget."""
    shards, seconds = plan_shards(Project.load(spec, baseline), only, budget)
    click.echo(json.dumps({"shard": list(map(str, shards))}))
    caveat = ", which is over the budget: a case can't be split" if seconds > budget else ""
    click.echo(f"{count(len(shards), 'shard')}, the longest of {seconds:.0f} s{caveat}.", err=True)
    return ExitCode.PASSED
