"""`torchgate init` writes the first spec and workflow for a model, and runs the gate."""

import json
import re
from typing import Any

import click

from ..commands.init import Wish, initialise
from ..errors import ExitCode
from ..report.console import Console
from ..report.starter import DEFAULT_ACTION
from . import options
from .container import container_duties
from .ending import EXIT_CODES, end_on_signals

_JSON_OF_PYTHON_WORD = {"True": "true", "False": "false", "None": "null"}
_SHAPE = re.compile(r"(?P<sizes>[0-9]+(?:[x,][0-9]+)*)(?::(?P<id_limit>[1-9][0-9]*))?")


@click.command()
@click.argument("model", default="")
@click.option(
    "--param", "params", multiple=True, metavar="NAME=VALUE", help="An argument of MODEL."
)
@click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="SHAPE",
    help="Such as 8x3x64x64, or 8x16:1000 for ids below 1000. By default, they are guessed.",
)
@click.option("--command", help="Gate this command, such as a part of the tests or a training.")
@options.steps
@click.option("--action", default=DEFAULT_ACTION, show_default=True, help="For the workflow.")
@options.python
def init(model: str, params: tuple[str, ...], inputs: tuple[str, ...], **settings: Any) -> ExitCode:
    """Write a spec, a factory and a workflow for MODEL, or add it to those there, and run it.

    MODEL is a module's class or a factory, as file.py:Name or package.module:Name, or the id of a
    Hugging Face model. Without one, the project's tests are gated, or --command.
    """
    wish = Wish(model, dict(map(_param, params)), list(map(_input, inputs)), **settings)
    with container_duties():
        end_on_signals()
        run = initialise(wish, Console())
    return EXIT_CODES[run.verdict] if run else ExitCode.PASSED


def _param(text: str) -> tuple[str, Any]:
    """Parses NAME=VALUE. The value is JSON or a Python constant where it can be, and else text."""
    name, has_value, value = text.partition("=")
    if not has_value or not name.isidentifier():
        raise click.BadParameter("write it as NAME=VALUE.", param_hint="--param")
    try:
        return name, json.loads(_JSON_OF_PYTHON_WORD.get(value, value))
    except ValueError:
        return name, value


def _input(text: str) -> tuple[list[int], int | None]:
    """Parses a shape such as 8x16:1000 into its sizes, and the limit of its ids if it has one."""
    match = _SHAPE.fullmatch(text)
    if not match:
        raise click.BadParameter("write a shape, such as 8x3x64x64.", param_hint="--input")
    sizes = [int(size) for size in re.split("[x,]", match["sizes"])]
    id_limit = int(match["id_limit"]) if match["id_limit"] else None
    return sizes, id_limit
