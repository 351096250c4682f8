"""Lays a commit's files out beside the user's tree, with what they need from outside git."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ..protocol import Sources
from ..system.modules import module_name, top_level_file
from .copying import Copier
from .git import Repository
from .ignored import data_files, written_after


def lay_out(
    repository: Repository,
    commit: str,
    tree: Path,
    untracked: Sequence[Path],
    ours: Sequence[Path],
    copier: Copier,
) -> Sources:
    """`ours` are the folders that a run writes to."""
    head = repository.root
    repository.export(commit, tree)
    (tree / ".git").mkdir()  # marks the project's root, as the real one does
    _repoint_links(head, tree)
    changed = repository.changed_since(commit)
    # Files that git sees, but that are no part of the change.
    aside = [
        path for path in untracked if path.exists() and _is_free(counterpart(path, head, tree))
    ]
    aside += [(head / name).parent for name in changed if name.endswith("/pyvenv.cfg")]
    aside += ours
    files = list(data_files(repository, untracked, aside))
    withheld = written_after(commit, repository, files) - set(untracked)
    _share([file for file in files if file not in withheld], head, tree, copier)
    changed = [
        name
        for name in changed
        if not {"site-packages", "__pycache__"} & set(name.split("/"))
        and not any(map((head / name).is_relative_to, aside))
    ]
    return Sources(str(tree), str(head), tuple(changed), _packages(head, changed))


def counterpart(path: Path, head: Path, tree: Path) -> Path:
    path = path.parent.resolve() / path.name
    return tree / path.relative_to(head) if path.is_relative_to(head) else path


def _repoint_links(head: Path, tree: Path) -> None:
    """A relative link that leaves the repository means a place beside the user's tree."""
    for parent, folders, files in os.walk(tree):
        for link in filter(Path.is_symlink, (Path(parent, name) for name in folders + files)):
            place = head / link.parent.relative_to(tree)
            if not (target := Path(os.path.normpath(place / link.readlink()))).is_relative_to(head):
                link.unlink()
                link.symlink_to(target)


def _share(files: Sequence[Path], head: Path, tree: Path, copier: Copier) -> None:
    """What git tracks stays the base's own, also inside a shared folder."""
    targets = {}
    for file in files:
        if not file.is_relative_to(head) or not os.access(file, os.R_OK):
            continue
        if not _is_free(target := tree / file.relative_to(head)):
            continue
        with suppress(NotADirectoryError, FileExistsError):  # the base has a file in the way
            target.parent.mkdir(parents=True, exist_ok=True)
            if file.is_dir():
                target.symlink_to(file.resolve())
            else:
                targets[file] = target
    copier.copy(targets)


def _is_free(path: Path) -> bool:
    return not os.path.lexists(path)


def _packages(head: Path, changed: Sequence[str]) -> dict[str, str]:
    """The top-level module of each changed file, by name, with the file that importing it runs."""
    files = (top_level_file(head, PurePosixPath(name)) for name in changed)
    return {module_name(file): str(file) for file in sorted(filter(None, files), key=_is_package)}


def _is_package(file: PurePosixPath) -> bool:
    return file.name == "__init__.py"
