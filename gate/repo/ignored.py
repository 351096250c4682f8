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

MAX_FILES = 10_000  # in one ignored folder. A choice: more are a data set, too slow to walk

# An ignored file like these is code, or was made from it. Sharing it would hide the change.
_CODE = (
    *("*.py", "*.pyc", "*.so", "*.so.*", "*.dylib", "*.o", "*.a"),
    *("*.onnx", "*.pt2", "*.engine", "*.plan", "*.jit", "*.torchscript", "*.ts", "*.log"),
)
# But a build writes these, as setuptools-scm does, and a package may not import without its own.
_VERSION_FILES = ("_version.py", "version.py", "__version__.py")
# Folders like these belong to tools, and hold no data of the project's.
_TOOLING = (".*", "__pycache__", "site-packages", "node_modules", "*.egg-info", "build", "dist")
_NOTES = "torchgate-written.json"


@dataclass(frozen=True)
class _Write:
    modified: int  # the file's time, in nanoseconds
    commit: str | None  # whose code wrote it, unless that had uncommitted changes


@dataclass(frozen=True)
class _Notes:
    files: dict[str, _Write] = field(default_factory=dict)
    running_since: int | None = None  # in nanoseconds. It is still set after a killed run


def data_files(
    repository: Repository, untracked: Sequence[Path], aside: Sequence[Path]
) -> Iterator[Path]:
    """Yields the ignored data files that aren't under `aside`, and all files under `untracked`.

    `untracked` are the paths that the spec declares. A link to too many files is yielded itself.
    """
    ignored = [repository.root / name for name in repository.ignored()]
    places = [
        (path, _data_under(path, aside))
        for path in ignored
        if not any(path.is_relative_to(folder) for folder in aside)
    ]
    places += [(path, _files_under(path)) for path in untracked]
    for path, found in places:
        files = list(itertools.islice(found, MAX_FILES + 1))
        if len(files) <= MAX_FILES:
            yield from files
        elif path.is_symlink():
            yield path
        elif path in untracked:
            yield from itertools.chain(files, found)


def written_after(commit: str, repository: Repository, files: Sequence[Path]) -> set[Path]:
    """Returns the files that a run wrote with code that `commit` doesn't have.

    `files` are searched for what a run that is under way, or was killed, has not yet noted.
    """
    notes = _with_writes(_read_notes(repository), repository, files, None)
    writers = {write.commit for write in notes.files.values() if write.commit}
    older_writers = {writer for writer in writers if repository.is_ancestor(writer, commit)}
    written = set()
    for name, write in notes.files.items():
        file = repository.root / name
        if _modified(file) == write.modified and write.commit not in older_writers:
            written.add(file)
    return written


@contextmanager
def noting_writes(folder: Path, untracked: Sequence[Path], ours: Sequence[Path]) -> Iterator[None]:
    """Notes which data files change during the block, outside torchgate's folders, `ours`."""

    def add_writes(notes: _Notes, commit: str | None) -> _Notes:
        files = list(data_files(repository, untracked, ours))
        return _with_writes(notes, repository, files, commit)

    start = None
    with suppress(GateError, OSError):  # no repository, or one that can only be read
        repository = Repository.around(folder)
        head = repository.head()
        commit = head if head and not repository.changed_since(head) else None
        notes = _read_notes(repository)
        now = time.time_ns()
        if notes.running_since:  # the last run was killed, and its commit is unknown
            notes = add_writes(notes, commit=None)
        _save_notes(repository, replace(notes, running_since=now))
        start = now
    try:
        yield
    finally:
        if start:
            with suppress(GateError, OSError):
                notes = add_writes(replace(_read_notes(repository), running_since=start), commit)
                _save_notes(repository, replace(notes, running_since=None))


def _files_under(path: Path) -> Iterator[Path]:
    """Yields every file under a path, through links too, unless one leads in a circle."""
    if path.is_file():
        yield path
    elif _can_enter(path):
        for child in path.iterdir():
            yield from _files_under(child)


def _data_under(path: Path, aside: Sequence[Path]) -> Iterator[Path]:
    """Yields the files under a path that are neither code nor a tool's."""
    if path.is_file():
        if not is_selected(_CODE, path.name) or path.name in _VERSION_FILES:
            yield path
        return
    if not _can_enter(path) or is_selected(_TOOLING, path.name) or path in aside or _is_code(path):
        return
    for child in path.iterdir():
        yield from _data_under(child, aside)


def _can_enter(path: Path) -> bool:
    if not path.is_dir() or not os.access(path, os.R_OK | os.X_OK):
        return False
    is_circular = path.is_symlink() and path.resolve() in map(Path.resolve, path.parents)
    return not is_circular


def _is_code(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("pyvenv.cfg", "conda-meta", "__init__.py"))


def _read_notes(repository: Repository) -> _Notes:
    with suppress(OSError, ValueError):
        return codec.loads(_Notes, repository.own_file(_NOTES).read_bytes())
    return _Notes()


def _save_notes(repository: Repository, notes: _Notes) -> None:
    path = repository.own_file(_NOTES)
    if notes == _Notes():
        path.unlink(missing_ok=True)
    else:
        write_text(path, codec.dumps(notes))


def _with_writes(
    notes: _Notes, repository: Repository, files: Sequence[Path], commit: str | None
) -> _Notes:
    """Adds the files that changed since the run began, and drops those that changed otherwise."""
    root = repository.root
    writes = {
        name: write
        for name, write in notes.files.items()
        if _modified(root / name) == write.modified
    }
    if notes.running_since:
        for file in files:
            modified = _modified(file)
            if file.is_relative_to(root) and notes.running_since <= modified <= time.time_ns():
                writes[str(file.relative_to(root))] = _Write(modified, commit)
    return replace(notes, files=writes)


def _modified(file: Path) -> int:
    with suppress(OSError):
        return file.stat().st_mtime_ns
    return 0
