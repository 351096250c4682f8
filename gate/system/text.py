"""A user's file as text. Our own files, and GitHub's, are UTF-8."""

from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from ..errors import FileAccessError
from .files import read_bytes

# In the order of preference, among those that can decode a file.
_ENCODINGS = {
    "utf_8": "UTF-8",
    "utf_32": "UTF-32",
    "utf_16": "UTF-16",
    "cp1252": "Windows-1252",
    "utf_16_le": "UTF-16",
    "utf_16_be": "UTF-16",
}


class Text(NamedTuple):
    content: str  # with no byte order mark, and with `\n` ending each line
    notes: tuple[str, ...]


def read_text(path: Path, most: int) -> Text:
    matches = charset_normalizer.from_bytes(
        read_bytes(path, most), cp_isolation=list(_ENCODINGS), threshold=1e9, language_threshold=1
    )
    texts = {name: str(match) for match in matches for name in match.could_be_from_charset}
    if not (readable := [name for name in _ENCODINGS if "\0" not in texts.get(name, "\0")]):
        raise FileAccessError(f"{path}: it is not a text file that can be read. Save it as UTF-8.")
    encoding = max(readable, key=lambda name: "\n" in texts[name])  # the wrong byte order has none
    note = (
        f"`{path}` is not UTF-8, so it was read as {_ENCODINGS[encoding]}. "
        "If any of its text looks wrong, save it as UTF-8."
    )
    content = texts[encoding].lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return Text(content, () if encoding == "utf_8" else (note,))
