"""Writes the spec that `torchgate compare -- COMMAND` stands for."""

import shlex
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import yaml

from ..records import Invocation


def spec_of_command(invocation: Invocation) -> str:
    """Returns a spec with one script, or "" if the invocation has a spec of its own."""
    if not invocation.command:
        return ""
    entry: dict[str, Any] = {"command": shlex.join(invocation.command)}
    options = {
        "steps": invocation.steps,
        "timeout": invocation.timeout,
        "checks": sorted({check.value for check in invocation.checks}),
    }
    entry |= {key: value for key, value in options.items() if value}
    return yaml.safe_dump({"scripts": {name_of_command(invocation.command): entry}})


def name_of_command(words: Sequence[str]) -> str:
    """Names a command after its test runner or its script."""
    names = [PurePath(word).name for word in words]
    if "pytest" in names or "unittest" in names:
        return "tests"
    scripts = [name.removesuffix(".py") for name in names if name.endswith(".py")]
    return next(filter(str.isidentifier, scripts), "command")
