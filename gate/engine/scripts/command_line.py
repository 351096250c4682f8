"""Turns a command, as the user typed it, into the words and variables that one side starts."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...protocol import Sources
from ...system.files import write_text

STARTUP = Path(__file__).resolve().parents[2] / "worker/scripts/startup.py"
_PYTEST_PLUGIN = "torchgate.worker.scripts.pytest_hooks"
_MODULES = {"pytest": "pytest", "py.test": "pytest", "torchrun": "torch.distributed.run"}
_PYTHON = re.compile(r"python[0-9.]*")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_MAX_FIRST_LINE = 256  # bytes of a script's `#!` line that Linux reads


def split_off_variables(words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Returns what a leading `NAME=value` or `env NAME=value` sets, and the rest of a command."""
    rest = list(words)
    if rest[0] == "env" and rest[1:] and _ASSIGNMENT.fullmatch(rest[1]):
        del rest[0]
    variables = {}
    while len(rest) > 1 and (assignment := _ASSIGNMENT.fullmatch(rest[0])):
        variables[assignment[1]] = assignment[2]
        del rest[0]
    return variables, rest


def in_own_tree(words: Sequence[str], sources: Sources | None) -> list[str]:
    """Points each absolute path into the working tree at the same place in this side's tree."""
    if not sources:
        return list(words)
    inside_head = re.compile(rf"(?<![^=]){re.escape(sources.head)}(?=/|$)")
    return [inside_head.sub(lambda _: sources.tree, word) for word in words]


def with_watcher(variables: Mapping[str, str], python: str, scratch: Path) -> dict[str, str]:
    """Adds what starts the watcher in every Python, and puts this Python's programs first."""
    site = scratch / "site"
    call = f"runpy.run_path({str(STARTUP)!r})['watch']({str(site)!r})"
    write_text(site / "sitecustomize.py", f"import runpy\n\n{call}\n")
    programs = str(Path(python).parent) if os.sep in python else ""
    lists = {
        "PYTHONPATH": (os.pathsep, str(site)),
        "PATH": (os.pathsep, programs),
        "PYTEST_PLUGINS": (",", _PYTEST_PLUGIN),
    }
    extended = dict(variables)
    for name, (separator, first) in lists.items():
        extended[name] = separator.join(filter(None, (first, variables.get(name))))
    return extended


def with_python(
    words: Sequence[str], python: str, search_path: str, *, is_other: bool
) -> list[str]:
    """Has a command use `python`. If that `is_other` than the user's, so do its programs."""
    program, *arguments = words
    name = Path(program).name if is_other else program
    if _PYTHON.fullmatch(name):
        return [python, *arguments]
    if name in _MODULES:
        return [python, "-m", _MODULES[name], *arguments]
    found = shutil.which(program, path=search_path) if is_other and os.sep not in program else None
    if found and _is_python_script(Path(found)):
        return [python, found, *arguments]
    return list(words)


def _is_python_script(file: Path) -> bool:
    with file.open("rb") as stream:
        first_line = stream.readline(_MAX_FIRST_LINE)
    return first_line.startswith(b"#!") and b"python" in first_line
