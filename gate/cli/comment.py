"""`torchgate comment` comments on a pull request from a finished run's results."""

from dataclasses import replace

import click

from ..commands.action.comment import comment_on_finished_run
from ..errors import ExitCode
from ..github.event import Event
from ..github.inputs import read_inputs, take_token


@click.command()
@click.argument("folder", metavar="DIR")
@click.option("--key", default="", help="Tells this comment from others. By default, the workflow.")
def comment(folder: str, key: str) -> ExitCode:
    """Comment on a pull request from the untrusted results in DIR.

    For the workflow_run event. The token comes from GITHUB_TOKEN.
    """
    inputs = replace(read_inputs(), comment_from=folder, comment_key=key)
    comment_on_finished_run(inputs, Event.current(), take_token("GITHUB_TOKEN"))
    return ExitCode.PASSED
