"""The data files that git ignores, and which of them the project's code wrote during a run.

The base must not read a cache that newer code has written, in this run or an earlier one. So each
run notes the files that changed while it ran, in a file beside git's own.
"""

import itertools
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..errors import GateError
from ..globs import is_selected
from ..records import codec
from ..system.files import write_text
from .git import Repository

_MAX_FILES = 10_000  # in one ignored folder. More are a data set, which no run should walk

# An ignored file like these is code, or was made from it. Sharing it would hide the change.
_CODE = (
    *("*.py", "*.pyc", "*.so", "*.so.*", "*.dylib", "*.o", "*.a"),
    *("*.onnx", "*.pt2", "*.engine", "*.plan", "*.jit", "*.torchscript", "*.ts", "*.log"),
)
_TOOLING = (".*", "__pycache__", "site-packages", "node_modules", "*.egg-info", "build", "dist")
_NOTES = "torchgate-written.json"


@dataclass(frozen=True)
class _Write:
    modified: int  # the file's time, in nanoseconds
    commit: str | None  # whose code wrote it, unless that had uncommitted changes


@dataclass(frozen=True)
class _Notes:
    files: dict[str, _Write] = field(default_factory=dict)
    running_since: int | None = None  # still set after a run that was killed


def data_files(
    repository: Repository, untracked: Sequence[Path], aside: Sequence[Path]
) -> Iterator[Path]:
    """The ignored ones, and all under `untracked`. A link to too many files is listed itself."""
    ignored = [repository.root / name for name in repository.ignored()]
    places = [
        (path, _data_under(path, aside))
        for path in ignored
        if not any(map(path.is_relative_to, aside))
    ]
    places += [(path, _files_under(path)) for path in untracked]
    for path, found in places:
        files = list(itertools.islice(found, _MAX_FILES + 1))
        if len(files) <= _MAX_FILES:
            yield from files
        elif path.is_symlink():
            yield path
        elif path in untracked:
            yield from itertools.chain(files, found)


def written_after(commit: str, repository: Repository, files: Sequence[Path]) -> set[Path]:
    """Those of `files` that a run wrote with code that `commit` doesn't have."""
    notes = _with_writes(_read_notes(repository), repository, files, None)
    is_older = {
        writer: repository.is_ancestor(writer, commit)
        for writer in {write.commit for write in notes.files.values()}
        if writer
    }
    return {
        file
        for name, write in notes.files.items()
        if _modified(file := repository.root / name) == write.modified
        if not (write.commit and is_older[write.commit])
    }


@contextmanager
def noting_writes(folder: Path, untracked: Sequence[Path], ours: Sequence[Path]) -> Iterator[None]:
    """`ours` are the folders that torchgate writes to."""

    def save(notes: _Notes, commit: str | None, running_since: int | None) -> None:
        if notes.running_since:
            files = list(data_files(repository, untracked, ours))
            notes = _with_writes(notes, repository, files, commit)
        notes = replace(notes, running_since=running_since)
        if notes == _Notes():
            repository.own_file(_NOTES).unlink(missing_ok=True)
        else:
            write_text(repository.own_file(_NOTES), codec.dumps(notes))

    start = None
    with suppress(GateError, OSError):  # no repository, or one that can only be read
        repository = Repository.around(folder)
        head = repository.head()
        commit = head if head and not repository.changed_since(head) else None
        save(_read_notes(repository), None, now := time.time_ns())
        start = now
    try:
        yield
    finally:
        if start:
            with suppress(GateError, OSError):
                save(replace(_read_notes(repository), running_since=start), commit, None)


def _files_under(path: Path) -> Iterator[Path]:
    """Through links too, unless one leads back to where it is."""
    if path.is_file():
        yield path
    elif _can_enter(path):
        for child in path.iterdir():
            yield from _files_under(child)


def _data_under(path: Path, aside: Sequence[Path]) -> Iterator[Path]:
    if path.is_file():
        if not is_selected(_CODE, path.name):
            yield path
    elif _can_enter(path) and not (
        is_selected(_TOOLING, path.name) or path in aside or _is_code(path)
    ):
        for child in path.iterdir():
            yield from _data_under(child, aside)


def _can_enter(path: Path) -> bool:
    if not path.is_dir() or not os.access(path, os.R_OK | os.X_OK):
        return False
    return not path.is_symlink() or path.resolve() not in map(Path.resolve, path.parents)


def _is_code(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("pyvenv.cfg", "conda-meta", "__init__.py"))


def _read_notes(repository: Repository) -> _Notes:
    with suppress(OSError, ValueError):
        return codec.loads(_Notes, repository.own_file(_NOTES).read_bytes())
    return _Notes()


def _with_writes(
    notes: _Notes, repository: Repository, files: Sequence[Path], commit: str | None
) -> _Notes:
    """Adds the files that changed since the run began, and drops those that changed otherwise."""
    root = repository.root
    kept = {n: write for n, write in notes.files.items() if _modified(root / n) == write.modified}
    for file in files if notes.running_since else ():
        modified = _modified(file)
        if file.is_relative_to(root) and (notes.running_since or 0) <= modified <= time.time_ns():
            kept[str(file.relative_to(root))] = _Write(modified, commit)
    return replace(notes, files=kept)


def _modified(file: Path) -> int:
    with suppress(OSError):
        return file.stat().st_mtime_ns
    return 0
