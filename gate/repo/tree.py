"""Writes the base commit's files to a scratch folder, with the data they need from outside git.

`head` is the root of the user's working tree, and `tree` is the root of the base's.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ..protocol import Sources
from ..records import ACCEPTED_FOLDER
from ..system.modules import module_name, top_level_file
from . import compiled, pointers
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
    """Writes a commit to `tree`, and returns how the working tree differs from it.

    `untracked` are the data paths that the spec declares, and `ours` the folders that a run writes.
    """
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
    changed = [name for name in changed if _is_part_of_change(name, head, aside)]

    libraries = compiled.built_libraries(repository)
    sources = compiled.changed_sources(tree, head, changed)
    if sources:  # then the base has to build its own
        withheld |= set(libraries)
    moved = pointers.moved_data(tree, head, changed)
    places = [head / data.path for data in moved]
    replaced = [file for file in files if any(map(file.is_relative_to, places))]
    shared = dict.fromkeys([*files, *libraries]).keys() - withheld - set(replaced)
    _share(sorted(shared), head, tree, copier)
    gaps = {data.path: pointers.restore(data, commit, tree, head, copier) for data in moved}

    changed += [str(file.relative_to(head)) for file in replaced]
    lacking = {path: gap for path, gap in gaps.items() if gap}
    packages = _packages(head, changed)
    return Sources(str(tree), str(head), tuple(changed), packages, tuple(sources), lacking)


def counterpart(path: Path, head: Path, tree: Path) -> Path:
    """Returns the base's path for one in the working tree. A path outside that stays the same."""
    path = path.parent.resolve() / path.name
    return tree / path.relative_to(head) if path.is_relative_to(head) else path


def _is_part_of_change(name: str, head: Path, aside: Sequence[Path]) -> bool:
    if {"site-packages", "__pycache__", ACCEPTED_FOLDER} & set(name.split("/")):
        return False
    return not any((head / name).is_relative_to(path) for path in aside)


def _repoint_links(head: Path, tree: Path) -> None:
    """Points each link that leaves the repository at what it means from the working tree."""
    for parent, folders, files in os.walk(tree):
        for name in folders + files:
            link = Path(parent, name)
            if not link.is_symlink():
                continue
            folder_in_head = head / link.parent.relative_to(tree)
            target = Path(os.path.normpath(folder_in_head / link.readlink()))
            # git-annex points to its data with a link into git's folder, where it is read-only.
            if not target.is_relative_to(head) or target.is_relative_to(head / ".git/annex"):
                link.unlink()
                link.symlink_to(target)


def _share(files: Sequence[Path], head: Path, tree: Path, copier: Copier) -> None:
    """Gives the base copies of data files, and links to folders, where it has none of its own."""
    targets = {}
    for file in files:
        if not file.is_relative_to(head) or not os.access(file, os.R_OK):
            continue
        target = tree / file.relative_to(head)
        if not _is_free(target):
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
    """Maps each changed file's top-level module to the file that importing it runs."""
    files = [file for name in changed if (file := top_level_file(head, PurePosixPath(name)))]
    files.sort(key=_is_package)  # last, so that a package wins over a module of its name
    return {module_name(file): str(file) for file in files}


def _is_package(file: PurePosixPath) -> bool:
    return file.name == "__init__.py"
