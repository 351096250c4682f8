"""Keeps secrets out of everything that torchgate prints or writes.

GitHub masks secrets in a job's log alone, and not in comments or artifacts.
"""

import dataclasses
import functools
import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar, cast
from urllib.parse import quote, unquote

from .files import write_bytes

T = TypeVar("T")

MASK = "***"

_SECRET_NAME = re.compile(
    r"(TOKEN|SECRETS?|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|APIKEY)(_|$)"
    r"|(^|_)(KEY|PASS|PAT|AUTH|AUTHORIZATION|WEBHOOK|DSN|CONNECTION_STRING)(_|$)",
    re.IGNORECASE,
)
# These say where a secret is, or whose.
_PUBLIC_NAME = re.compile(r"_(FILE|PATH|DIR|SOCK|NAME|USER|USERNAME|TYPE)$", re.IGNORECASE)
_SHORTEST = 6  # shorter values are settings, such as `1` and `false`
_TELLING_START = 16  # characters, by which a secret that a message has cut short is still found
_URL_CREDENTIALS = re.compile(r"(?<=://)(?!git@)[^\s/?#]+(?=@)")
_URL_PARAMETER = re.compile(
    r"([?&][\w-]*(?:token|key|secret|password|signature|sig|credential)=)[^\s&'\"`)]+",
    re.IGNORECASE,
)
# Hugging Face's and GitHub's tokens, which their libraries also read from files.
_KNOWN_TOKEN = re.compile(r"\b(hf|gh[pousr])_[A-Za-z0-9]{30,}|\bgithub_pat_\w{30,}")


def mask(text: str) -> str:
    """Replaces the values of secret variables, and the credentials in URLs."""
    for secret in _secrets():
        text = _without(secret, text)
    if "://" in text:
        text = _URL_CREDENTIALS.sub(MASK, text)
    if "=" in text:
        text = _URL_PARAMETER.sub(rf"\1{MASK}", text)
    return _KNOWN_TOKEN.sub(MASK, text)


def masked(record: T) -> T:
    """Returns a record with all the text in it masked."""
    return cast(T, _masked(record))


def _masked(value: Any) -> Any:
    if type(value) is str:
        return mask(value)
    if type(value) in (tuple, list):
        return type(value)(map(_masked, value))
    if type(value) is dict:
        return {key: _masked(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value) if field.init]
        return dataclasses.replace(value, **{name: _masked(getattr(value, name)) for name in names})
    return value


@contextmanager
def masked_file(path: Path) -> Iterator[IO[bytes]]:
    """A file for other programs to print to. It has no name, and `path` gets it masked."""
    write_bytes(path, b"")
    with tempfile.TemporaryFile("a+b", buffering=0) as raw:
        try:
            yield raw
        finally:
            raw.seek(0)
            text = raw.read().decode(errors="surrogateescape")
            write_bytes(path, mask(text).encode(errors="surrogateescape"))


def _without(secret: str, text: str) -> str:
    start = secret if "://" in secret else secret[:_TELLING_START]
    pieces, done = [], 0
    while (found := text.find(start, done)) >= 0:
        pieces += [text[done:found], MASK]
        done = found + len(start)
        while done - found < len(secret) and text[done : done + 1] == secret[done - found]:
            done += 1
    return "".join(pieces) + text[done:]


@functools.cache
def _secrets() -> list[str]:
    """Each secret in each spelling that a message may give it, the longest first."""
    spellings = set()
    for value in _secret_values():
        spellings |= {value, *value.splitlines(), unquote(value)}
        spellings |= {
            quote(os.fsencode(value), safe=""),
            json.dumps(value)[1:-1],
            repr(value)[1:-1],
        }
    long_enough = (spelling for spelling in spellings if len(spelling.strip()) >= _SHORTEST)
    return sorted(long_enough, key=len, reverse=True)


def _secret_values() -> Iterator[str]:
    for name, value in os.environ.items():
        is_place = value.startswith("/") and os.path.exists(value)  # noqa: PTH110
        if _SECRET_NAME.search(name) and not _PUBLIC_NAME.search(name) and not is_place:
            yield value.strip()
        for credentials in _URL_CREDENTIALS.findall(value):
            yield credentials.rpartition(":")[2]
