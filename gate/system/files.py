"""Reads files within limits, replaces them atomically, and makes locked and scratch folders."""

import errno
import fcntl
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import BusyError, DiskFullError, FileAccessError

_SLUG_NAME_LENGTH = 100  # a choice: with its digest and a suffix, it fits a name's usual 255 bytes
_SLUG_DIGEST_LENGTH = 8  # a choice: it only separates ids whose readable parts are equal
ANY_SLUG = "*-" + "[0-9a-f]" * _SLUG_DIGEST_LENGTH  # a glob for whatever `slug` returns
_IGNORE_ALL = "*\n"  # as a .gitignore, it hides its whole folder
_SCRATCH_MARK = ".torchgate-scratch"  # the file that marks a scratch folder as ours to remove
_MIB = 2**20


@contextmanager
def access(path: Path, verb: str) -> Iterator[None]:
    """Turns an OSError in the block into an error that says "can't `verb`" of `path`."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskFullError(
                f"{path}: can't {verb} it, as the disk is full. Free some space, and try again."
            ) from error
        raise FileAccessError(
            f"{path}: can't {verb} it: {error.strerror or error}. "
            "Check the path and its permissions."
        ) from error


@contextmanager
def locked(folder: Path, *, wait: bool = False) -> Iterator[bool]:
    """Keeps other torchgates out of a folder, and yields whether its file system has locks.

    The lock leaves no file, and ends with this process.
    """
    operation = fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB
    with access(folder, "write"):
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, operation)
            is_locked = True
        except BlockingIOError:
            cause = "another torchgate is using it. Wait for that, or give another --out."
            raise BusyError(f"{folder}: {cause}") from None
        except OSError:  # some network file systems have no locks
            is_locked = False
        yield is_locked
    finally:
        os.close(descriptor)


def make_ignored_folder(folder: Path) -> None:
    """Makes a folder that git ignores. An existing one is the user's, and is left as it is."""
    with access(folder, "write"), suppress(FileExistsError):
        folder.mkdir(parents=True)
        (folder / ".gitignore").write_text(_IGNORE_ALL)


def is_ignored_folder(folder: Path) -> bool:
    """Returns whether a folder has the .gitignore that `make_ignored_folder` writes."""
    mark = folder / ".gitignore"
    return mark.is_file() and mark.read_bytes() == _IGNORE_ALL.encode()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yields a temporary folder, and removes those that killed runs have left.

    Each is locked while in use, so one that can be locked was abandoned.
    """
    with access(Path(os.environ.get("TMPDIR", "/tmp")), "write"):
        temporary = tempfile.TemporaryDirectory(prefix="torchgate-", ignore_cleanup_errors=True)
        folder = Path(temporary.name).resolve()
    with locked(folder) as is_locked, temporary:
        if is_locked:
            _remove_abandoned(folder.parent)
            write_bytes(folder / _SCRATCH_MARK, b"")
        yield folder


def _remove_abandoned(parent: Path) -> None:
    with suppress(OSError):
        for mark in list(parent.glob(f"torchgate-*/{_SCRATCH_MARK}")):
            with suppress(BusyError, FileAccessError), locked(mark.parent):
                shutil.rmtree(mark.parent, ignore_errors=True)


def digest(*parts: object) -> str:
    """Returns a SHA-256 of the values' `repr`."""
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()


def read_bytes(path: Path, most: int) -> bytes:
    """Returns a file's content, and refuses one of over `most` bytes."""
    with access(path, "read"), path.open("rb") as file:
        is_too_large = path.stat().st_size > most
        # In pieces, because a pipe has no size, and may have no end.
        data = bytearray()
        while not is_too_large and (piece := file.read(_MIB)):
            data += piece
            is_too_large = len(data) > most
    if is_too_large:
        raise FileAccessError(f"{path}: it is over the limit of {most // _MIB} MiB. Split it.")
    return bytes(data)


def slug(case_id: str) -> str:
    """Returns a file name for a case. Its digest separates ids that differ only in punctuation."""
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", case_id).strip("-")
    id_digest = hashlib.sha256(case_id.encode()).hexdigest()
    return f"{readable[:_SLUG_NAME_LENGTH]}-{id_digest[:_SLUG_DIGEST_LENGTH]}"


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_bytes(path: Path, data: bytes) -> None:
    """Replaces a file atomically, so that a crash leaves the whole new one or the whole old one."""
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
