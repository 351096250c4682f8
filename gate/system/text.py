"""Reads a user's file as text, in any documented encoding. Our own files are always UTF-8."""

import math
import sys
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer

from ..errors import FileAccessError
from .files import read_bytes

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# Python's name for each encoding, and ours. UTF-16 and UTF-32 need their byte order mark.
_ENCODINGS = {"utf_8": "UTF-8", "utf_16": "UTF-16", "utf_32": "UTF-32", "cp1252": "Windows-1252"}


class Text(NamedTuple):
    content: str  # with no byte order mark, and with `\n` ending each line
    notes: tuple[str, ...]  # warnings for the user


def parse_toml(text: str) -> dict[str, Any]:
    """Returns a TOML document's tables, or raises ValueError."""
    return tomllib.loads(text)


def read_text(path: Path, most: int) -> Text:
    """Reads a file of at most `most` bytes, with a note if it isn't UTF-8."""
    # The library scores how much a sample looks like prose, which misreads short specs and tables.
    # With a sample of one character and no thresholds, what counts is which encodings are valid.
    match = charset_normalizer.from_bytes(
        read_bytes(path, most),
        cp_isolation=list(_ENCODINGS),
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        language_threshold=1,
        preemptive_behaviour=False,  # an `encoding:` in a spec is a parameter of the user's
    ).best()
    if match is None or "\0" in str(match):
        raise FileAccessError(f"{path}: it is not a text file that can be read. Save it as UTF-8.")

    content = str(match).lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if match.encoding == "utf_8":
        return Text(content, notes=())
    note = (
        f"`{path}` is not UTF-8, so it was read as {_ENCODINGS[match.encoding]}. "
        "If any of its text looks wrong, save it as UTF-8."
    )
    return Text(content, notes=(note,))
