"""Writes reference.md from its template and the code's declarations. Run by `make docs`."""

import inspect
from pathlib import Path

import click
import jinja2

from torchgate.cli import torchgate
from torchgate.github.inputs import INPUTS, OUTPUTS
from torchgate.spec import keys
from torchgate.spec.keys import backends, correctness, scripts

PAGE = Path(__file__).with_suffix(".md")
TEMPLATE = PAGE.with_suffix(".md.jinja")
SECTIONS = {
    "At the top level": keys.SPEC,
    "Under each model": keys.MODEL,
    "Under each rule in `outputs`": correctness.OUTPUT,
    "Under `training`": correctness.TRAINING,
    "Under `generation`": correctness.GENERATION,
    "Under `quality`": correctness.QUALITY,
    "Under each dimension in `dynamic`": correctness.DIMENSION,
    "Under each of `known_failures`": correctness.KNOWN_FAILURE,
    "Under each script": keys.SCRIPT,
    "Under each of a script's `metrics`": scripts.METRIC,
    "Under each device": keys.DEVICE,
    "Under each backend": backends.BACKEND,
    "Under `thresholds`": keys.SPEC_THRESHOLDS,
}


def key_default(key):
    if key.required:
        return "required"
    if key.default is None:
        return ""
    values = key.default if isinstance(key.default, tuple) else [key.default]
    spelled = (f"{v:g}" if isinstance(v, float) else str(v).lower() for v in values)
    return f"`{', '.join(spelled)}`"


def flag_row(option):
    """The option as it is typed, and what it does."""
    usage = ", ".join(option.opts)
    if not option.is_flag:
        usage += f" {option.metavar or option.type.name.split()[0].upper()}"
    sentences = [option.help] if option.help else []
    has_choices = isinstance(option.type, click.Choice)
    if has_choices:
        sentences.append(f"One of {', '.join(f'`{word}`' for word in option.type.choices)}.")
    if option.required:
        sentences.append("Required.")
    elif (option.show_default or has_choices) and isinstance(option.default, str):
        sentences.append(f"By default, `{option.default}`.")
    return usage, " ".join(sentences)


def commands():
    root = click.Context(torchgate)
    for name in torchgate.list_commands(root):
        command = torchgate.get_command(root, name)
        arguments = command.collect_usage_pieces(click.Context(command))[1:]
        options = [option for option in command.params if isinstance(option, click.Option)]
        yield {
            "usage": " ".join(["torchgate", name, *arguments]),
            "help": " ".join(inspect.cleandoc(command.help).split()),
            "flags": [flag_row(option) for option in options],
        }


def page():
    template = jinja2.Template(
        TEMPLATE.read_text(),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    return template.render(
        sections=SECTIONS,
        key_default=key_default,
        commands=commands(),
        inputs=INPUTS,
        outputs=OUTPUTS,
    )


if __name__ == "__main__":
    PAGE.write_text(page())
