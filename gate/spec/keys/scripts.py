"""Declares the keys of a script: a user's own command, gated by its results or its metrics."""

import shlex
from typing import Any

from yaml import MappingNode, Node, ScalarNode

from ...catalog.metrics import DATA_WAIT_MS, PEAK_MEMORY_MB, RUN_SECONDS, STEP_MS
from ...records import Check, Demand, MetricRule, Thresholds
from ...units import snake_case
from ..syntax import scalars
from ..syntax.containers import Key, Named, OneOrMore, Section, Settings
from ..syntax.document import Document, items_of
from ..syntax.scalars import Refused, Schema, choice

_BARE_PROGRAMS = {("python",), ("python3",), ("pytest",), ("torchrun",), ("pip",)}
_SHELL_OPERATORS = {"&&", "||", "|", ";", ">", ">>", "<", "2>&1", "&"}


class Commands:
    """A command line, or a list of them. Each is read as its words."""

    summary = "a command, or a list of them"

    @property
    def schema(self) -> Schema:
        several = {"type": "array", "items": scalars.TEXT.schema, "minItems": 1}
        return {"anyOf": [scalars.TEXT.schema, several]}

    def read(self, node: Node, where: str, document: Document) -> Any:
        items = items_of(node)
        if isinstance(node, MappingNode) or not items:
            raise Refused
        commands = []
        for item in items:
            if not isinstance(item, ScalarNode) or not item.value.strip():
                raise Refused
            try:
                commands.append(split_command(item.value))
            except ValueError as error:
                document.report(item, f"{where}: {error}")
        is_split_up = len(commands) > 1 and all(len(words) == 1 for words in commands[:2])
        if is_split_up and commands[0] in _BARE_PROGRAMS:  # as Docker would have it
            line = shlex.join(word for command in commands for word in command)
            document.report(node, f"{where}: a list is several commands. For one, write `{line}`.")
        return tuple(commands)


def split_command(line: str) -> tuple[str, ...]:
    """Splits a command as a shell would. Raises ValueError for what only a shell could run."""
    try:
        words = tuple(shlex.split(line.replace("\\\n", " ")))
        unquoted = shlex.split(line, posix=False)
    except ValueError as error:
        raise ValueError(f"{str(error).lower()}. Check its quotes.") from None
    if operators := _SHELL_OPERATORS.intersection(unquoted):
        raise ValueError(
            f"`{min(operators)}` needs a shell, and commands run without one. "
            "Give a list of commands, or put them in a script."
        )
    if _has_several_lines(line):
        raise ValueError(
            "it has several lines, but is one command. End each line but the last with `\\`, or "
            "give a spec a list of commands."
        )
    return words


def _has_several_lines(command: str) -> bool:
    """Tells whether a line ends outside quotes, where a shell would start another command."""
    joined = command.replace("\\\n", " ").strip()
    lexer = shlex.shlex(joined, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    lexer.whitespace = lexer.whitespace.replace("\n", "")
    return list(lexer) != shlex.split(joined)


METRIC = Section(
    {
        "better": Key(choice(["higher", "lower"]), "Which way is an improvement.", required=True),
        "target": Key(scalars.NUMBER, "The worst value that passes, on any machine."),
        "change": Key(
            scalars.FRACTION,
            "By how much it may be worse than on the base or in the baseline. By default, the "
            "`slowdown` threshold, unless there is a `target`.",
        ),
    }
)

SCRIPT_KEYS = {
    "command": Key(
        Commands(),
        "Split as a shell would, but run without one. A list runs in order. `python`, `pytest` and "
        "`torchrun` are those of the device's Python. Or the next key.",
    ),
    "script": Key(scalars.SCRIPT, "A file or module for Python to run."),
    "results": Key(
        choice([Demand.IDENTICAL, Demand.EQUIVALENT, Demand.IGNORE]),
        "What they must be, against the base's: `equivalent`, or with `metrics` `ignore`.",
    ),
    "steps": Key(scalars.COUNT, "Stops it after so many optimizer steps."),
    "same_as": Key(scalars.TEXT, "Another entry, which it must train like. It needs no base."),
    "checks": Key(
        OneOrMore(choice(Check)),
        "`performance` adds a duel of its time and peak memory.",
        (Check.CORRECTNESS,),
    ),
    "metrics": Key(Named(METRIC), "What it must print, as `:name,value;`."),
}


def timing_rules(steps: int | None, thresholds: Thresholds) -> tuple[MetricRule, ...]:
    """Returns the rules for what we measure of a script. Waiting for data is only shown."""
    memory = MetricRule(PEAK_MEMORY_MB, higher_is_better=False, change=thresholds.memory)
    if not steps:
        return MetricRule(RUN_SECONDS, higher_is_better=False, change=thresholds.slowdown), memory
    step = MetricRule(STEP_MS, higher_is_better=False, change=thresholds.slowdown)
    return step, MetricRule(DATA_WAIT_MS, higher_is_better=False), memory


def metric_rules(
    script: Settings, slowdown: float, where: str, document: Document
) -> tuple[MetricRule, ...]:
    """Returns a rule for each metric. One with no `target` or `change` may worsen by `slowdown`."""
    rules: dict[str, MetricRule] = {}
    for name, metric in (script["metrics"] or {}).items():
        if snake_case(name) in rules or set(name) & set(":,;"):
            cause = f"`{name}` has `:`, `,` or `;`, or is too like another name. Rename it."
            document.report(script.entries["metrics"].value, f"{where}.metrics: {cause}")
        default_change = slowdown if metric["target"] is None else None
        change = metric.given.get("change", default_change)
        is_higher = metric["better"] == "higher"
        rules[snake_case(name)] = MetricRule(name, is_higher, metric["target"], change)
    return tuple(rules.values())
