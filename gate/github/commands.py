"""Writes a step's annotations and outputs, in the forms that GitHub's runner reads."""

import os
import secrets
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..system.files import access
from ..system.masking import mask
from ..units import count

# GitHub shows no more annotations of one level for a step.
_MAX_ANNOTATIONS = 10
# GitHub cuts an annotation at 4,096 characters, escapes included. These two choices stay under it.
_MAX_CHARACTERS = 3500
_MAX_TITLE = 200


class Annotation(NamedTuple):
    message: str
    title: str = "torchgate"
    file: Path | None = None
    line: int | None = None
    end_line: int | None = None


def annotate(level: str, annotations: Sequence[Annotation]) -> None:
    """Prints annotations. If there are too many, the last one says how many were left out."""
    if len(annotations) > _MAX_ANNOTATIONS:
        kept = annotations[: _MAX_ANNOTATIONS - 1]
        rest = count(len(annotations) - len(kept), "more annotation")
        annotations = [*kept, Annotation(f"{rest} left out: see the summary.")]
    for annotation in annotations:
        message = _escape_data(mask(annotation.message))[:_MAX_CHARACTERS]
        print(f"::{level} {_properties(annotation)}::{message}")
    sys.stdout.flush()


def warn(message: str) -> None:
    annotate("warning", [Annotation(message)])


def set_outputs(outputs: Mapping[str, str]) -> None:
    """Appends the step's outputs to the file in GITHUB_OUTPUT, if that is set."""
    name = os.environ.get("GITHUB_OUTPUT")
    if not name:
        return
    path = Path(name)
    with access(path, "write"), path.open("a", encoding="utf-8", errors="replace") as file:
        for key, value in outputs.items():
            if value.isprintable():
                file.write(f"{key}={value}\n")
            else:
                fence = f"end-{secrets.token_hex(16)}"  # random, so that no value can end it
                file.write(f"{key}<<{fence}\n{value}\n{fence}\n")


def workspace() -> Path:
    return Path(os.environ.get("GITHUB_WORKSPACE", ".")).resolve()


def in_workspace(path: Path) -> str:
    """Makes a path inside the workspace relative to it, since a container mounts it elsewhere."""
    root = workspace()
    path = path.resolve()
    return str(path.relative_to(root) if path.is_relative_to(root) else path)


def _properties(annotation: Annotation) -> str:
    properties = {
        "file": in_workspace(annotation.file) if annotation.file else None,
        "line": annotation.line,
        "endLine": annotation.end_line,
        "title": annotation.title[:_MAX_TITLE],
    }
    return ",".join(
        f"{name}={_escape_property(str(value))}" for name, value in properties.items() if value
    )


def _escape_data(text: str) -> str:
    text = text.replace("##[", "## [")  # the runner also obeys commands that start so
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _escape_property(text: str) -> str:
    return _escape_data(text).replace(":", "%3A").replace(",", "%2C")
