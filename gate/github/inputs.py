"""The actions' inputs and outputs, declared once. `make docs` writes each `action.yml`."""

import ctypes
import math
import os
import shlex
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from ..compat.checks.records import Subject
from ..errors import ActionError
from ..records import DEFAULT_OUT, DEFAULT_SPEC, FailOn, Shard, Word
from ..units import parse_seconds

T = TypeVar("T")


class CommentPolicy(Word):
    ALWAYS = "always"
    ON_FAILURE = "on-failure"
    NEVER = "never"


class Input(NamedTuple):
    default: str
    description: str


INPUTS = {
    "spec": Input(DEFAULT_SPEC, "The spec's path."),
    "baseline": Input("", "A baseline CSV, in place of the spec's."),
    "only": Input("", "Globs of model names or case ids, or `tag:NAME`, one on each line."),
    "out": Input(DEFAULT_OUT, "The folder for the results."),
    "base": Input(
        "auto",
        "What to duel: `auto` for the event's base, `previous-tag`, `baseline` for the commit that "
        "last changed the baseline, `none`, or a git ref.",
    ),
    "base-baseline": Input("false", "Judge against the base's baseline, as a release does."),
    "release-tags": Input("*", "A glob of the tags that count as releases."),
    "fail-on": Input("", "Any of `inconclusive`, `skipped` and `loosened`, to make them failures."),
    "changed": Input("false", "Skip the cases that are provably as on the base."),
    "time-limit": Input("", "Such as `10m`. The run then ends with a report of what didn't run."),
    "compile-cache": Input("", "A folder for built kernels, to carry over with `actions/cache`."),
    "jobs": Input("", "How many cases prepare at once. By default, as many as there are cores."),
    "shard-budget": Input("", "Such as `10m`: run nothing, and output the `shards` that it takes."),
    "shard": Input(
        "", "Such as `1/4`: run that part of the cases, and leave the comment to `merge`."
    ),
    "merge": Input(
        "", "Globs of the shards' folders, one on each line, to join in place of a run."
    ),
    "csv": Input("", "Result CSVs to check in place of a spec, one on each line."),
    "check": Input(
        "perf",
        "For `csv`: `perf`, `latency`, `status`, or against `baseline`: `accuracy`, `graph-breaks` "
        "or `memory`.",
    ),
    "threshold": Input(
        "", "For `perf` and `latency`: the target of models without a `baseline` row."
    ),
    "threshold-scale": Input("1", "Relaxes each of those targets."),
    "partial": Input("false", "For `csv`: expected models may be absent, as in one shard's file."),
    "flaky": Input("", "For `csv`: globs of models whose failures don't block, one on each line."),
    "report-only": Input("false", "Report everything, but let the step succeed on any verdict."),
    "comment": Input(
        "always", "When to comment on a pull request: `always`, `on-failure`, `never`."
    ),
    "comment-key": Input(
        "",
        "Tells one job's comment from another's. By default, its workflow, name, matrix and spec.",
    ),
    "matrix": Input(
        "${{ toJSON(matrix) }}", "Submodule of that default. There is no need to set it."
    ),
    "comment-from": Input(
        "", "On `workflow_run`: run nothing, and comment from the results in this folder."
    ),
    "artifact": Input(
        DEFAULT_OUT, "The name that you upload `out` under, for the reports' commands."
    ),
    "github-token": Input("${{ github.token }}", "Used for the comment, and for nothing else."),
    "install": Input(
        "", "Container only: arguments for `pip install`, such as `-r requirements.txt` or `-e .`."
    ),
    "python": Input(
        "", "The workers' Python. By default the image's, or for `native` that on PATH."
    ),
    "base-python": Input("", "The Python of the duel's base. By default, the same."),
}

OUTPUTS = {
    "verdict": "`pass`, `fail` or `error`, also with `report-only`.",
    "regressed": "The regressed models as a JSON list, the worst first.",
    "shards": "With `shard-budget`: a JSON list for a matrix.",
    "out": "The folder of the results.",
    "results-json": "The path of `results.json`.",
    "results-csv": "The path of `results.csv`.",
    "summary": "The path of `summary.md`.",
}


@dataclass(frozen=True)
class Inputs:
    spec: str
    baseline: str
    only: tuple[str, ...]
    out: str
    base: str
    base_baseline: bool
    release_tags: str
    fail_on: tuple[FailOn, ...]
    changed: bool
    time_limit: float | None
    compile_cache: str
    jobs: int | None
    shard_budget: float | None
    shard: Shard | None
    merge: tuple[str, ...]
    csv: tuple[str, ...]
    check: str
    threshold: float | None
    threshold_scale: float
    partial: bool
    flaky: tuple[str, ...]
    report_only: bool
    comment: CommentPolicy
    comment_key: str
    matrix: str
    comment_from: str
    artifact: str
    install: tuple[str, ...]
    python: str
    base_python: str


def read_inputs() -> Inputs:
    words = _text("fail-on").replace(",", " ").split()
    return Inputs(
        spec=_text("spec"),
        baseline=_text("baseline"),
        only=_lines("only"),
        out=_text("out"),
        base=_text("base"),
        base_baseline=_boolean("base-baseline"),
        release_tags=_text("release-tags"),
        fail_on=tuple(FailOn(_choice("fail-on", word, FailOn)) for word in words),
        changed=_boolean("changed"),
        time_limit=_parsed("time-limit", parse_seconds),
        compile_cache=_text("compile-cache"),
        jobs=_parsed("jobs", lambda text: math.ceil(_positive(text))),
        shard_budget=_parsed("shard-budget", parse_seconds),
        shard=_parsed("shard", Shard.parse),
        merge=_lines("merge"),
        csv=_lines("csv"),
        check=_choice("check", _text("check"), [*Subject, "latency"]),
        threshold=_parsed("threshold", _positive),
        threshold_scale=_parsed("threshold-scale", _positive) or 1.0,
        partial=_boolean("partial"),
        flaky=_lines("flaky"),
        report_only=_boolean("report-only"),
        comment=CommentPolicy(_choice("comment", _text("comment"), CommentPolicy)),
        comment_key=_text("comment-key"),
        matrix=_text("matrix"),
        comment_from=_text("comment-from"),
        artifact=_text("artifact"),
        install=_arguments("install"),
        python=_text("python"),
        base_python=_text("base-python"),
    )


def take_token(*variables: str) -> str:
    """The token, which no process that we start can find afterwards, under any name."""
    names = (*_variables("github-token"), *variables)
    token = next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")
    for name, value in list(os.environ.items()):
        # A real token is long. A short one could be part of anything, such as PATH.
        if token and (token == value.strip() or (len(token) > 16 and token in value)):
            _erase(name)
    return token


def _erase(name: str) -> None:
    if sys.platform == "linux":  # /proc shows the first environment, whatever is unset later
        getenv = ctypes.CDLL(None).getenv
        getenv.restype = ctypes.c_void_p
        if address := getenv(os.fsencode(name)):
            ctypes.memset(address, 0, len(ctypes.string_at(address)))
    del os.environ[name]


def _variables(name: str) -> tuple[str, str]:
    """As the runner spells it, and as the composite action does, since shells dislike hyphens."""
    return f"INPUT_{name.upper()}", f"INPUT_{name.upper().replace('-', '_')}"


def _text(name: str) -> str:
    given = (os.environ.get(variable, "").strip() for variable in _variables(name))
    return next(filter(None, given), INPUTS[name].default)


def _lines(name: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, _text(name).splitlines())))


def _parsed(name: str, parse: Callable[[str], T]) -> T | None:
    try:
        return parse(_text(name)) if _text(name) else None
    except ValueError as error:
        raise ActionError(f"The input `{name}`: {error}") from error


def _positive(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ValueError(f"`{text}` is not a number above 0. Write one.")


def _choice(name: str, text: str, choices: Iterable[str]) -> str:
    word, valid = "-".join(text.lower().replace("_", " ").split()), list(map(str, choices))
    if word not in valid:
        raise ActionError(f"The input `{name}` has `{text}`. Use one of: {', '.join(valid)}.")
    return word


def _boolean(name: str) -> bool:
    return _choice(name, _text(name), ("true", "false")) == "true"


def _arguments(name: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(_text(name)))
    except ValueError as error:
        raise ActionError(
            f"The input `{name}` can't be split: {error}. Check its quotes."
        ) from error
