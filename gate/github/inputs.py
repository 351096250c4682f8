"""Declares the actions' inputs and outputs, and reads the inputs from the environment.

`make docs` writes each `action.yml` from these declarations. The token is kept out of `Inputs`,
and is erased from the environment when it is read, since the user's models run in our children.
"""

import ctypes
import math
import os
import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, get_args

from ..compat.checks.records import Subject
from ..errors import ActionError
from ..records import BASELINE_REF, DEFAULT_OUT, DEFAULT_SPEC, FailOn, Shard, Word
from ..spec.keys.scripts import split_command
from ..units import parse_seconds

# A choice: real tokens are longer, and a shorter text could be part of anything, such as PATH.
_SHORT_TOKEN_CHARACTERS = 16


class CommentPolicy(Word):
    ALWAYS = "always"
    ON_FAILURE = "on-failure"
    NEVER = "never"


class Input(NamedTuple):
    default: str
    description: str


def _input(description: str, default: str = "", parse: Callable[[str], object] = str) -> Any:
    """Declares a field of `Inputs`. `parse` turns its text into a value, or raises ValueError."""
    return field(metadata={"input": Input(default, description), "parse": parse})


def _lines(text: str) -> tuple[str, ...]:
    return tuple(line.strip() for line in text.splitlines() if line.strip())


def _positive(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ValueError(f"`{text}` is not a number above 0. Write one.")


def _count(text: str) -> int:
    return math.ceil(_positive(text))


def _choice(*choices: str) -> Callable[[str], str]:
    """Returns a parser for one of `choices`, in any case, with spaces or _ for hyphens."""

    def parse(text: str) -> str:
        word = "-".join(text.lower().replace("_", " ").split())
        if word not in choices:
            raise ValueError(f"`{text}` is not valid. Use one of: {', '.join(choices)}.")
        return choices[choices.index(word)]  # the enum's member, where choices are those

    return parse


def _boolean(text: str) -> bool:
    return _choice("true", "false")(text) == "true"


def _fail_on(text: str) -> tuple[str, ...]:
    parse = _choice(*FailOn)
    return tuple(parse(word) for word in text.replace(",", " ").split())


def _command(text: str) -> tuple[str, ...]:
    return split_command(text) if text else ()


def _arguments(text: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise ValueError(f"it can't be split: {error}. Check its quotes.") from error


@dataclass(frozen=True)
class Inputs:
    """Each field is an input. One whose type allows None is None when the input is empty."""

    spec: str = _input("The spec's path.", DEFAULT_SPEC)
    command: tuple[str, ...] = _input(
        "In place of a spec: tests, a script or a training to compare with the base, such as "
        "`pytest tests/models`. It is split as a shell would, but runs without one.",
        parse=_command,
    )
    steps: int | None = _input(
        "With `command`: stops a training after so many optimizer steps.", parse=_count
    )
    baseline: str = _input("A baseline CSV, in place of the spec's.")
    only: tuple[str, ...] = _input(
        "Globs of model names or case ids, or `tag:NAME`, one on each line.", parse=_lines
    )
    out: str = _input("The folder for the results.", DEFAULT_OUT)
    base: str = _input(
        "What to duel: `auto` for the event's base, `previous-tag`, `baseline` for the commit "
        "that last changed each case's row, `none`, or a git ref.",
        "auto",
    )
    base_baseline: bool = _input(
        "Judge against the base's baseline, as a release does.", "false", _boolean
    )
    release_tags: str = _input("A glob of the tags that count as releases.", "*")
    fail_on: tuple[FailOn, ...] = _input(
        "Any of `inconclusive`, `skipped` and `loosened`, to make them failures.", parse=_fail_on
    )
    changed: bool = _input("Skip the cases that are provably as on the base.", "false", _boolean)
    time_limit: float | None = _input(
        "Such as `10m`. The run then ends with a report of what didn't run.", parse=parse_seconds
    )
    compile_cache: str = _input("A folder for built kernels, to carry over with `actions/cache`.")
    jobs: int | None = _input(
        "How many cases prepare at once. By default, as many as there are cores.", parse=_count
    )
    shard_budget: float | None = _input(
        "Such as `10m`: run nothing, and output the `shards` that it takes.", parse=parse_seconds
    )
    shard: Shard | None = _input(
        "Such as `1/4`: run that part of the cases, and leave the comment to `merge`.",
        parse=Shard.parse,
    )
    merge: tuple[str, ...] = _input(
        "Globs of the shards' folders, one on each line, to join in place of a run.", parse=_lines
    )
    csv: tuple[str, ...] = _input(
        "Result CSVs to check in place of a spec, one on each line.", parse=_lines
    )
    check: str = _input(
        "For `csv`: `perf`, `latency`, `status`, or against `baseline`: `accuracy`, `graph-"
        "breaks` or `memory`.",
        "perf",
        _choice(*Subject, "latency"),
    )
    threshold: float | None = _input(
        "For `perf` and `latency`: the target of models without a `baseline` row.", parse=_positive
    )
    threshold_scale: float = _input("Relaxes each of those targets.", "1", _positive)
    partial: bool = _input(
        "For `csv`: expected models may be absent, as in one shard's file.", "false", _boolean
    )
    flaky: tuple[str, ...] = _input(
        "For `csv`: globs of models whose failures don't block, one on each line.", parse=_lines
    )
    report_only: bool = _input(
        "Report everything, but let the step succeed on any verdict.", "false", _boolean
    )
    comment: CommentPolicy = _input(
        "When to comment on a pull request: `always`, `on-failure`, `never`.",
        "always",
        _choice(*CommentPolicy),
    )
    comment_key: str = _input(
        "Tells one job's comment from another's. By default, its workflow, name, matrix, and "
        "spec or command."
    )
    matrix: str = _input(
        "Part of that default. There is no need to set it.", "${{ toJSON(matrix) }}"
    )
    comment_from: str = _input(
        "On `workflow_run`: run nothing, and comment from the results in this folder."
    )
    artifact: str = _input(
        "The name that you upload `out` under, for the reports' commands.", DEFAULT_OUT
    )
    install: tuple[str, ...] = _input(
        "Container only: arguments for `pip install`, such as `-r requirements.txt` or `-e .`.",
        parse=_arguments,
    )
    python: str = _input(
        "The workers' Python. By default the image's, or for `native` that on PATH."
    )
    base_python: str = _input(
        "The Python of the duel's base. By default, what its commit asks for."
    )


INPUTS: dict[str, Input] = {
    **{item.name.replace("_", "-"): item.metadata["input"] for item in fields(Inputs)},
    "github-token": Input("${{ github.token }}", "Used for the comment, and for nothing else."),
}

OUTPUTS = {
    "verdict": "`pass`, `inconclusive`, `fail` or `error`, also with `report-only`.",
    "regressed": "The regressed models as a JSON list, the worst first.",
    "shards": "With `shard-budget`: a JSON list for a matrix.",
    "out": "The folder of the results.",
    "results-json": "The path of `results.json`.",
    "results-csv": "The path of `results.csv`.",
    "summary": "The path of `summary.md`.",
}


def read_inputs() -> Inputs:
    values = {}
    for item in fields(Inputs):
        name = item.name.replace("_", "-")
        text = _first_set(_variables(name)) or INPUTS[name].default
        try:
            is_absent = not text and type(None) in get_args(item.type)
            values[item.name] = None if is_absent else item.metadata["parse"](text)
        except ValueError as error:
            raise ActionError(f"The input `{name}`: {error}") from error
    inputs = Inputs(**values)  # type: ignore[arg-type]
    _check_command(inputs)
    return inputs


def _check_command(inputs: Inputs) -> None:
    """Refuses the inputs that `command` would silently leave without effect."""
    if not inputs.command:
        if inputs.steps:
            raise ActionError("The input `steps` needs `command`. A spec has its own `steps`.")
        return
    if inputs.base in ("none", BASELINE_REF):
        raise ActionError(
            f"`command` is compared with a commit, which `base: {inputs.base}` doesn't give it. "
            "Remove `base`, or name a git ref."
        )
    if inputs.shard_budget:
        raise ActionError(
            "`shard-budget` needs a baseline's durations, which `command` doesn't have. "
            "List the shards yourself, as in `matrix: {shard: [1/2, 2/2]}`."
        )
    for_a_spec = {
        "spec": inputs.spec != DEFAULT_SPEC,
        "baseline": inputs.baseline,
        "base-baseline": inputs.base_baseline,
        "only": inputs.only,
        "changed": inputs.changed,
        "csv": inputs.csv,
    }
    for name, is_given in for_a_spec.items():
        if is_given:
            raise ActionError(
                f"The inputs `command` and `{name}` don't go together. Use two steps, or put the "
                "command under `scripts` in a spec."
            )


def take_token(*variables: str) -> str:
    """Returns the token, and erases every variable that holds it, so that no child finds it.

    The token is the input `github-token`, or else the first of `variables` that is set.
    """
    token = _first_set((*_variables("github-token"), *variables))
    if not token:
        return ""
    is_long = len(token) > _SHORT_TOKEN_CHARACTERS
    for name, value in list(os.environ.items()):
        if token == value.strip() or (is_long and token in value):
            _erase(name)
    return token


def _first_set(variables: tuple[str, ...]) -> str:
    """Returns the first of the variables' values that is not blank, or an empty string."""
    for variable in variables:
        if value := os.environ.get(variable, "").strip():
            return value
    return ""


def _erase(name: str) -> None:
    """Unsets a variable, after overwriting its value in this process's memory."""
    if sys.platform == "linux":  # /proc shows the first environment, whatever is unset later
        getenv = ctypes.CDLL(None).getenv
        getenv.restype = ctypes.c_void_p
        if address := getenv(os.fsencode(name)):
            ctypes.memset(address, 0, len(ctypes.string_at(address)))
    del os.environ[name]


def _variables(name: str) -> tuple[str, str]:
    """Returns an input's variable as the runner spells it, and as the composite action does.

    They differ since a shell's variables can't have hyphens.
    """
    return f"INPUT_{name.upper()}", f"INPUT_{name.upper().replace('-', '_')}"
