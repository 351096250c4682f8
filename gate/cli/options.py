"""The arguments that several commands share."""

import functools
from collections.abc import Callable
from typing import Any

import click

from ..records import DEFAULT_OUT, DEFAULT_SPEC, TAG, FailOn, Shard
from ..units import parse_seconds

Command = Callable[..., Any]


class _Parsed(click.ParamType):  # type: ignore[type-arg]  # it is generic in newer clicks only
    """Makes a click type of a function that parses text or raises ValueError."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(
        self, value: object, param: click.Parameter | None, ctx: click.Context | None
    ) -> Any:
        try:
            return self._parse(str(value))
        except ValueError as error:
            self.fail(str(error), param, ctx)


DURATION = _Parsed("time", parse_seconds)
SHARD = _Parsed("i/n", Shard.parse)

spec = click.argument("spec", default=DEFAULT_SPEC)
out = click.option(
    "--out", default=DEFAULT_OUT, show_default=True, metavar="DIR", help="The run's folder."
)
baseline = click.option("--baseline", metavar="CSV", help="In place of the spec's baseline.")
python = click.option(
    "--python", metavar="PATH", help="The workers' Python, where the spec names none."
)
base_python = click.option("--base-python", metavar="PATH", help="The same, for the base's side.")
shard = click.option("--shard", type=SHARD, help="Run this part of the work, counting from 1.")
steps = click.option(
    "--steps", type=click.IntRange(1), help="Stop a training script after so many optimizer steps."
)
fail_on = click.option(
    "--fail-on",
    multiple=True,
    type=click.Choice([word.value for word in FailOn]),
    callback=lambda context, parameter, words: tuple(map(FailOn, words)),
    help="Make this a failure too. Repeatable.",
)


def only(command: Command) -> Command:
    """Adds `--only` and `--tag`. The command gets `--tag NAME` as `tag:NAME` in its `only`."""

    @click.option(
        "--only",
        multiple=True,
        metavar="GLOB",
        help="The models or case ids that match. * and ? are the wildcards. Repeatable.",
    )
    @click.option("--tag", multiple=True, metavar="NAME", help="Those with this tag. Repeatable.")
    @functools.wraps(command)
    def with_tags(only: tuple[str, ...], tag: tuple[str, ...], **arguments: Any) -> Any:
        return command(only=(*only, *(TAG + name for name in tag)), **arguments)

    return with_tags


def one_case(command: Command) -> Command:
    """Adds the argument CASE, and the options `--spec`, `--out` and `--python`."""
    case = click.argument("case")
    spec_option = click.option("--spec", default=DEFAULT_SPEC, show_default=True, help="The spec.")
    for add in (python, out, spec_option, case):  # the last to be added is listed first
        command = add(command)
    return command
