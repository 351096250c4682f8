"""Reads and writes the folder of accepted changes, which has a file for each.

Files are only added and removed, and each has a name of its own. So any two branches merge.
"""

import json
import re
import secrets
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from .. import limits
from ..errors import Fault, GateError, InvalidFileError
from ..records import ACCEPTED_FOLDER, AcceptedChange, codec
from ..system.files import access, write_text
from ..system.text import read_text

_SUFFIX = ".json"
_NAME_LENGTH = 40  # of a file's readable part. A choice: enough to tell causes apart
_MARK_BYTES = 4  # a choice: a mark only has to differ from the others of one cause
_FILLER_NOTE = "Random, so that git never takes this file for a renamed one: "


def file_of(folder: Path, mark: str) -> Path:
    """Returns the file of an accepted change. `folder` is the spec's, as everywhere here."""
    return folder / ACCEPTED_FOLDER / f"{mark}{_SUFFIX}"


def read_changes(folder: Path) -> tuple[AcceptedChange, ...]:
    return in_order(map(_read, _files(folder)))


def in_order(changes: Iterable[AcceptedChange]) -> tuple[AcceptedChange, ...]:
    """Sorts changes as they were accepted, with the latest last."""
    return tuple(sorted(changes, key=lambda change: (change.sequence, change.mark)))


def marks_in(folder: Path) -> set[str]:
    """Returns the marks that a tree has or is known to have had, even if a file is damaged."""
    marks = set()
    for file in _files(folder):
        marks.add(file.stem)
        with suppress(GateError):
            marks.update(_read(file).removed)
    return marks


def parse_change(text: str, path: Path) -> AcceptedChange:
    try:
        change = codec.loads(AcceptedChange, text)
    except (ValueError, RecursionError) as error:
        line = error.lineno if isinstance(error, json.JSONDecodeError) else 1
        remedy = "Restore the file, or delete it and accept again."
        raise InvalidFileError(path, [Fault(line, f"it is damaged: {error}. {remedy}")]) from error
    return replace(change, mark=path.stem)


def new_mark(cause: str) -> str:
    readable = "-".join(re.findall("[a-z0-9]+", cause.lower()))[:_NAME_LENGTH].rstrip("-")
    return f"{readable or 'change'}-{secrets.token_hex(_MARK_BYTES)}"


def write_change(folder: Path, change: AcceptedChange) -> None:
    """Writes a change's file, of which over half is random.

    Git takes a new file for a removed one if they are half alike. Two branches that each removed a
    lapsed file would then seem to have renamed it in two ways, which is a conflict.
    """
    fields = codec.encode(change)
    size = len(json.dumps(fields, indent=2)) + len(_FILLER_NOTE)
    fields["filler"] = _FILLER_NOTE + secrets.token_hex(size * 2 // 3)  # two digits for each byte
    write_text(file_of(folder, change.mark), json.dumps(fields, indent=2) + "\n")


def remove_change(folder: Path, change: AcceptedChange) -> None:
    file = file_of(folder, change.mark)
    with access(file, "remove"):
        file.unlink(missing_ok=True)


def _files(folder: Path) -> list[Path]:
    return sorted((folder / ACCEPTED_FOLDER).glob(f"[!.]*{_SUFFIX}"))


def _read(file: Path) -> AcceptedChange:
    return parse_change(read_text(file, limits.ACCEPTED_BYTES).content, file)
