"""`torchgate schema` prints the spec's JSON Schema."""

import json

import click

from ..errors import ExitCode
from ..spec import json_schema


@click.command()
def schema() -> ExitCode:
    """Print the spec's JSON Schema, for editors."""
    click.echo(json.dumps(json_schema(), indent=2))
    return ExitCode.PASSED
