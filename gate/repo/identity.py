"""Digests the code and data that a run was made from, so that `merge` and `--resume` can refuse
results of other code.

Of the files that git doesn't track, only "inputs" count: those named like source code or weights.
Any other may be a log that the run itself writes. `identify` must agree between machines, and so
reads content. `data_outside_git` serves one machine's journal, and so can use times of change.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..errors import GitError
from ..spec import Spec
from ..system.files import digest
from ..system.modules import import_roots
from .git import Repository

_SOURCES = (".py", ".yaml", ".yml", ".toml", ".cpp", ".cu", ".so")
_WEIGHTS = (".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".onnx", ".npy", ".npz")
# A choice of how much to read: hashing all of a model's weights would delay every run.
_PIECE_BYTES = 2**20
_MAX_PIECES = 64  # a larger file is sampled at about this many places
_STATE_DIGITS = 16  # a choice: it only has to tell one file's versions apart


class _Uncommitted(NamedTuple):
    commit: str | None
    root: Path
    files: set[Path]


class Code(NamedTuple):
    commit: str | None
    digest: str  # of what differs from that commit


def identify(spec: Spec, out: Path) -> Code:
    """Returns the current commit, with a digest of the uncommitted changes and the spec's data."""
    commit, root, files = _uncommitted_files(spec.folder)
    out = out.resolve()
    if not spec.folder.is_relative_to(out):
        files = {file for file in files if not file.is_relative_to(out)}
    for case in spec.cases:
        files.update(spec.folder / name for name in case.data_files)
    files |= _declared_untracked(spec)
    contents = [(os.path.relpath(file, root), content_digest(file)) for file in files]
    return Code(commit, digest(sorted(contents)))


def data_outside_git(spec: Spec, out: Path) -> str:
    """Returns a digest of the project's weight files that are untracked or changed."""
    project_root = import_roots(spec.folder)[-1]
    files = set(_inputs_under(project_root)) | _declared_untracked(spec)
    with suppress(GitError):
        repository = Repository.around(spec.folder)
        changed = set(repository.changed_since("HEAD"))
        committed = set(repository.files()) - changed
        files -= {repository.root / name for name in committed}
    ours = [out.resolve() / "outputs", out.resolve() / "artifacts"]
    states = [
        (os.path.relpath(file, spec.folder), file_state(file))
        for file in files
        if file.suffix in _WEIGHTS and not any(file.is_relative_to(folder) for folder in ours)
    ]
    return digest(sorted(states))


def file_state(file: Path) -> str:
    """Returns text that changes with a file's content. For a large file, any rewrite changes it."""
    with suppress(OSError):
        facts = file.stat()
        if facts.st_size > _PIECE_BYTES:
            return f"{facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns}"
        return hashlib.sha256(file.read_bytes()).hexdigest()[:_STATE_DIGITS]
    return "absent"


def _uncommitted_files(folder: Path) -> _Uncommitted:
    """Finds the changed files and new inputs. Without a commit, those are all of the inputs."""
    commit = None
    root = folder
    with suppress(GitError):
        repository = Repository.around(folder)
        commit = repository.head()
        if commit:
            changed = repository.changed_since(commit)
            root = repository.root
            others = {name for name in repository.untracked() if not _is_input(name)}
            files = {root / name for name in changed if name not in others}
            return _Uncommitted(commit, root, files)
    return _Uncommitted(commit, root, set(_inputs_under(root)))


def _declared_untracked(spec: Spec) -> set[Path]:
    """Returns the paths in the spec's `untracked`, and the inputs under them."""
    files = set()
    for name in spec.untracked:
        files.add(spec.folder / name)
        files.update(_inputs_under(spec.folder / name))
    return files


def _is_input(name: str) -> bool:
    return name.endswith(_SOURCES + _WEIGHTS) and "/site-packages/" not in name


def _inputs_under(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        is_environment = "pyvenv.cfg" in files or "conda-meta" in folders
        is_run_output = Path(parent, "journal/origin.json").exists()  # an `--out` folder
        if (is_environment or is_run_output) and parent != str(folder):
            folders.clear()
        else:
            folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (Path(parent, name) for name in files if _is_input(name))


def content_digest(file: Path) -> str:
    """Hashes a file's size and content, of which a large file gives evenly spaced pieces."""
    content = hashlib.sha256()
    with suppress(OSError), file.open("rb") as stream:  # a deleted file differs too
        size = file.stat().st_size
        stride = max(_PIECE_BYTES, size // _MAX_PIECES)
        for start in range(0, size, stride):
            stream.seek(start)
            content.update(stream.read(_PIECE_BYTES))
        content.update(str(size).encode())
    return content.hexdigest()
