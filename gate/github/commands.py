"""What a step says to the runner: annotations and outputs."""

import os
import secrets
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..system.files import access
from ..system.masking import mask
from ..units import count

# A step shows no more of one level, and cuts each at 4,096 characters, which escapes count towards.
_MAX_ANNOTATIONS, _MAX_CHARACTERS, _MAX_TITLE = 10, 3500, 200


class Annotation(NamedTuple):
    message: str
    title: str = "torchgate"
    file: Path | None = None
    line: int | None = None


def annotate(level: str, annotations: Sequence[Annotation]) -> None:
    """The first are kept, and if there are too many the last place says so."""
    if len(annotations) > _MAX_ANNOTATIONS:
        rest = count(len(annotations) - _MAX_ANNOTATIONS + 1, "more annotation")
        annotations = [
            *annotations[: _MAX_ANNOTATIONS - 1],
            Annotation(f"{rest} left out: see the summary."),
        ]
    for message, title, file, line in annotations:
        properties = {
            "file": file and in_workspace(file),
            "line": line,
            "title": title[:_MAX_TITLE],
        }
        spelled = ",".join(f"{k}={_property(str(v))}" for k, v in properties.items() if v)
        print(f"::{level} {spelled}::{_data(mask(message))[:_MAX_CHARACTERS]}")
    sys.stdout.flush()


def warn(message: str) -> None:
    annotate("warning", [Annotation(message)])


def set_outputs(outputs: Mapping[str, str]) -> None:
    if name := os.environ.get("GITHUB_OUTPUT"):
        path = Path(name)
        with access(path, "write"), path.open("a", encoding="utf-8", errors="replace") as file:
            for key, value in outputs.items():
                fence = f"end-{secrets.token_hex(16)}"
                is_one_line = value.isprintable()
                file.write(
                    f"{key}={value}\n" if is_one_line else f"{key}<<{fence}\n{value}\n{fence}\n"
                )


def in_workspace(path: Path) -> str:
    """Relative where it can be, since a container has the workspace at another place."""
    workspace = Path(os.environ.get("GITHUB_WORKSPACE", ".")).resolve()
    path = path.resolve()
    return str(path.relative_to(workspace) if path.is_relative_to(workspace) else path)


def _data(text: str) -> str:
    text = text.replace("##[", "## [")
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
