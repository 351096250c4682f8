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

# The names of environment variables that hold a secret.
_SECRET_NAME = re.compile(
    r"(TOKEN|SECRETS?|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|APIKEY)(_|$)"
    r"|(^|_)(KEY|PASS|PAT|AUTH|AUTHORIZATION|WEBHOOK|DSN|CONNECTION_STRING)(_|$)",
    re.IGNORECASE,
)
# Variables with these endings only say where a secret is, or whose.
_PUBLIC_NAME = re.compile(r"_(FILE|PATH|DIR|SOCK|NAME|USER|USERNAME|TYPE)$", re.IGNORECASE)
_MIN_SECRET_LENGTH = 6  # a choice: shorter values are settings, such as `1` and `false`
# A secret is found by this many of its first characters, since a message may cut it short.
# A choice: fewer would also match ordinary text.
_PREFIX_LENGTH = 16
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
        text = _mask_secret(secret, text)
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
    """Yields a nameless file for another program to print to, then saves it masked at `path`."""
    write_bytes(path, b"")
    with tempfile.TemporaryFile("a+b", buffering=0) as raw:
        try:
            yield raw
        finally:
            raw.seek(0)
            text = raw.read().decode(errors="surrogateescape")
            write_bytes(path, mask(text).encode(errors="surrogateescape"))


def _mask_secret(secret: str, text: str) -> str:
    """Masks each place where the secret's prefix occurs, as far as the text goes on to match."""
    # A URL's first characters are common to harmless URLs, so it has to match whole.
    prefix = secret if "://" in secret else secret[:_PREFIX_LENGTH]
    pieces = []
    position = 0
    while (start := text.find(prefix, position)) >= 0:
        pieces += [text[position:start], MASK]
        position = start + len(prefix)
        for character in secret[len(prefix) :]:
            if not text.startswith(character, position):
                break
            position += 1
    return "".join(pieces) + text[position:]


@functools.cache
def _secrets() -> list[str]:
    """Returns each secret in each spelling that a message may give it, the longest first."""
    spellings = set()
    for value in _secret_values():
        spellings |= {value, *value.splitlines(), unquote(value)}
        spellings |= {
            quote(os.fsencode(value), safe=""),
            json.dumps(value)[1:-1],
            repr(value)[1:-1],
        }
    long_enough = [text for text in spellings if len(text.strip()) >= _MIN_SECRET_LENGTH]
    return sorted(long_enough, key=len, reverse=True)


def _secret_values() -> Iterator[str]:
    """Yields the values of secret variables, and the passwords of URLs in any variable."""
    for name, value in os.environ.items():
        is_path = value.startswith("/") and os.path.exists(value)  # noqa: PTH110
        if _SECRET_NAME.search(name) and not _PUBLIC_NAME.search(name) and not is_path:
            yield value.strip()
        for credentials in _URL_CREDENTIALS.findall(value):
            yield credentials.rpartition(":")[2]
