"""What a run was made from, so that results of other code are never mixed into it."""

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
_PIECE, _MAX_PIECES = 2**20, 64


class Code(NamedTuple):
    commit: str | None
    digest: str  # of what differs from that commit


def identify(spec: Spec, out: Path) -> Code:
    """Of the files outside git, only those that look like inputs count: the rest may be logs."""
    commit, root, files = None, spec.folder, None
    with suppress(GitError):
        repository = Repository.around(spec.folder)
        if commit := repository.head():
            root, changed = repository.root, repository.changed_since(commit)
            others = {name for name in repository.untracked() if not _is_input(name)}
            files = {root / name for name in changed if name not in others}
    files = set(_inputs_under(root)) if files is None else files
    if not spec.folder.is_relative_to(out := out.resolve()):
        files = {file for file in files if not file.is_relative_to(out)}
    named = {name for case in spec.cases for name in case.data_files}
    files |= {spec.folder / name for name in (*named, *spec.untracked)}
    files |= {file for name in spec.untracked for file in _inputs_under(spec.folder / name)}
    return Code(commit, digest(sorted((os.path.relpath(f, root), _content(f)) for f in files)))


def data_outside_git(spec: Spec, out: Path) -> str:
    """A digest of the weights that no commit vouches for."""
    files = set(_inputs_under(import_roots(spec.folder)[-1]))
    files |= {file for name in spec.untracked for file in _inputs_under(spec.folder / name)}
    files |= {spec.folder / name for name in spec.untracked}
    with suppress(GitError):
        repository = Repository.around(spec.folder)
        changed = repository.changed_since("HEAD")
        files -= {repository.root / name for name in {*repository.files()} - {*changed}}
    outputs = out.resolve() / "outputs", out.resolve() / "artifacts"
    weights = [f for f in files if f.suffix in _WEIGHTS and not any(map(f.is_relative_to, outputs))]
    return digest(sorted((os.path.relpath(f, spec.folder), file_state(f)) for f in weights))


def file_state(file: Path) -> str:
    """Changes with the content. For a large file, it also changes when that is only rewritten."""
    with suppress(OSError):
        facts = file.stat()
        if facts.st_size > _PIECE:
            return f"{facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns}"
        return hashlib.sha256(file.read_bytes()).hexdigest()[:16]
    return "absent"


def _is_input(name: str) -> bool:
    return name.endswith(_SOURCES + _WEIGHTS) and "/site-packages/" not in name


def _inputs_under(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        is_foreign = "pyvenv.cfg" in files or Path(parent, "journal/origin.json").exists()
        is_foreign &= parent != str(folder)
        folders[:] = [] if is_foreign else [n for n in folders if n[0] != "."]
        yield from (Path(parent, name) for name in files if _is_input(name))


def _content(file: Path) -> str:
    content = hashlib.sha256()
    with suppress(OSError), file.open("rb") as stream:  # a deleted file differs too
        size = file.stat().st_size
        for start in range(0, size, max(_PIECE, size // _MAX_PIECES)):  # weights are only sampled
            stream.seek(start)
            content.update(stream.read(_PIECE))
        content.update(str(size).encode())
    return content.hexdigest()
