"""Lays a commit's files out beside the user's tree, with what they need from outside git."""

import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ..globs import is_selected
from ..protocol import Sources
from ..system.modules import module_name, top_level_file
from .git import Repository

# An ignored file like these is code, or was made from it. Sharing it would hide the change.
_CODE = (
    *("*.py", "*.pyc", "*.so", "*.so.*", "*.dylib", "*.o", "*.a"),
    *("*.onnx", "*.pt2", "*.engine", "*.plan", "*.jit", "*.torchscript", "*.ts", "*.log"),
)
_TOOLING = (".*", "__pycache__", "site-packages", "node_modules", "*.egg-info", "build", "dist")
_MAX_SHARED = 10_000  # files in one ignored folder


def lay_out(
    repository: Repository, commit: str, tree: Path, untracked: Sequence[Path], ours: Sequence[Path]
) -> Sources:
    """`ours` are the folders that a run writes to."""
    head = repository.root
    repository.export(commit, tree)
    (tree / ".git").mkdir()  # marks the project's root, as the real one does
    _repoint_links(head, tree)
    changed = repository.changed_since(commit)
    # Files that git sees, but that are no part of the change.
    aside = [path for path in untracked if _link(path, counterpart(path, head, tree))]
    aside += [(head / name).parent for name in changed if name.endswith("/pyvenv.cfg")]
    aside += ours
    for name in repository.ignored():
        files = list(itertools.islice(_data_files(head / name, aside), _MAX_SHARED + 1))
        for file in files if len(files) <= _MAX_SHARED else ():
            _link(file, tree / file.relative_to(head))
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


def _data_files(path: Path, aside: Sequence[Path]) -> Iterator[Path]:
    if path.is_symlink() or not path.is_dir():
        yield from () if is_selected(_CODE, path.name) or _is_code(path) else [path]
    elif not (is_selected(_TOOLING, path.name) or path in aside or _is_code(path)):
        for child in path.iterdir():
            yield from _data_files(child, aside)


def _is_code(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("pyvenv.cfg", "conda-meta", "__init__.py"))


def _link(source: Path, link: Path) -> bool:
    """What git tracks stays the base's own, also inside a shared folder."""
    if source.is_dir() and link.is_dir() and source != link and not link.is_symlink():
        for child in source.iterdir():
            _link(child, link / child.name)
    elif source.exists() and not os.path.lexists(link):
        with suppress(NotADirectoryError, FileExistsError):  # the base has a file in the way
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(source)
            return True
    return False


def _packages(head: Path, changed: Sequence[str]) -> dict[str, str]:
    """The top-level module of each changed file, by name, with the file that importing it runs."""
    files = (top_level_file(head, PurePosixPath(name)) for name in changed)
    return {module_name(file): str(file) for file in sorted(filter(None, files), key=_is_package)}


def _is_package(file: PurePosixPath) -> bool:
    return file.name == "__init__.py"
