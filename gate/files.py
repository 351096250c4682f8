"""Reading text however it was saved, and replacing files atomically."""

import codecs
import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import FileAccessError

ANY_SLUG = "*-" + "[0-9a-f]" * 8

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@contextmanager
def access(path: Path, verb: str) -> Iterator[None]:
    """Turns the system's refusal into an error for the user."""
    try:
        yield
    except OSError as error:
        raise FileAccessError(
            f"{path}: can't {verb} it: {error.strerror or error}. "
            "Check the path, its permissions and the free space."
        ) from error


def read_text(path: Path) -> str:
    """The file's text, with no byte order mark, and with `\\n` ending each line."""
    with access(path, "read"):
        data = path.read_bytes()
    for encoding in _likely_encodings(data):
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    raise FileAccessError(f"{path}: this is not a text file that can be read. Save it as UTF-8.")


def _likely_encodings(data: bytes) -> list[str]:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if data.startswith(mark):
            return [encoding]
    if b"\0" in data[:2]:
        return ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    return ["utf-8", "cp1252"]


def slug(case_id: str) -> str:
    """A file's name for a case. The digest separates ids that differ only in punctuation."""
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", case_id).strip("-")[:100]
    return f"{readable}-{hashlib.sha256(case_id.encode()).hexdigest()[:8]}"


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_bytes(path: Path, data: bytes) -> None:
    """Leaves either the whole new file or the whole old one."""
    target = path.resolve()  # through a symbolic link, not over it
    draft = target.with_name(f".{target.name}.{os.getpid()}.tmp")
    with access(path, "write"):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
