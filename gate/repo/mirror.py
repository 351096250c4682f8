"""A scratch copy of a tree, in which a user's command runs and which is reset after each run.

So no run finds what another left, and the user's own tree, with its checkpoints, is only read.
"""

import itertools
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ..errors import GitError
from ..system.files import access
from .copying import LARGE_BYTES, Copier
from .git import Repository

# An ignored folder with more files is linked, not copied. A choice: that is a data set.
_MAX_FILES = 10_000
# So is one whose small files, which can't wait until they are used, hold more. A choice: a second.
_MAX_BYTES = 2**30
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_BYTECODE = "__pycache__"


class _Stamp(NamedTuple):
    modified: int
    size: int

    @classmethod
    def of(cls, file: Path) -> "_Stamp":
        facts = file.lstat()
        return cls(facts.st_mtime_ns, facts.st_size)


class Mirror:
    def __init__(
        self,
        source: Path,
        root: Path,
        links: dict[Path, Path],
        left_out: Collection[Path],
        copier: Copier,
    ) -> None:
        self.source = source
        self.root = root
        self.links = links  # the folders that are not copied, by their paths in the tree
        self._copier = copier
        self._left_out = left_out
        self._is_used = False
        self._stamps: dict[Path, _Stamp | None] = {}  # of all that belongs here. A folder has none

    @classmethod
    @contextmanager
    def of(
        cls, source: Path, root: Path, links: dict[Path, Path], left_out: Collection[Path] = ()
    ) -> Iterator["Mirror"]:
        """Copies `source` to `root`, but for `left_out`. Large files wait until they are used.

        `links` lead to the working tree's large folders. Another tree keeps any that it has itself.
        """
        links = {
            name: to
            for name, to in links.items()
            if to == source / name or not (source / name).exists()
        }
        with closing(Copier()) as copier:
            mirror = cls(source, root, links, left_out, copier)
            mirror._reset()
            yield mirror

    def prepare(self) -> None:
        """Makes the copy ready for a run, as if there had been none before."""
        if self._is_used:
            self._reset()
        self._is_used = True

    def _reset(self) -> None:
        """Removes what a run has added or changed, and copies what is then missing."""
        with access(self.root, "write"):
            self.root.mkdir(parents=True, exist_ok=True)
            self._remove_changes(self.root)
            files: dict[Path, Path] = {}
            self._lay_out(Path(), files)
            self._copier.copy(files)
            self._stamps |= {target: _Stamp.of(target) for target in files.values()}

    def lend_history(self, repository: Repository, commit: str) -> None:
        """Lets git read the user's commits here, since scripts often log which one they run."""
        own = self.root / ".git"
        for folder in ("objects/info", "refs"):
            (own / folder).mkdir(parents=True, exist_ok=True)
        (own / "HEAD").write_text(f"{commit}\n")
        (own / "objects/info/alternates").write_text(
            f"{repository.own_file('objects').resolve()}\n"
        )
        for name in ("shallow", "packed-refs"):
            with suppress(FileNotFoundError):
                shutil.copyfile(repository.own_file(name), own / name)

    def borrow_bytecode(self, other: "Mirror", changed: Collection[str]) -> None:
        """Takes the other's compiled modules for the files that are the same, to start sooner."""
        for file in list(self._stamps):
            name = file.relative_to(self.root)
            twin = other.root / name
            if file.suffix != ".py" or str(name) in changed or not other._is_intact(twin):
                continue
            for compiled in twin.parent.glob(f"{_BYTECODE}/{twin.stem}.*.pyc"):
                if "pytest" not in compiled.name:  # whose own would keep the other tree's path
                    (file.parent / _BYTECODE).mkdir(exist_ok=True)
                    shutil.copyfile(compiled, file.parent / _BYTECODE / compiled.name)
                    shutil.copystat(twin, file)  # Python knows its cache by the file's time
                    self._stamps[file] = _Stamp.of(file)

    def _is_intact(self, file: Path) -> bool:
        return os.path.lexists(file) and self._stamps.get(file) == _Stamp.of(file)

    def _remove_changes(self, folder: Path) -> None:
        for path in folder.iterdir():
            if path.name == _BYTECODE or path == self.root / ".git":
                continue
            if path.is_symlink() or not path.is_dir():
                if not self._is_intact(path):
                    path.unlink()
            elif path in self._stamps and self._stamps[path] is None:
                self._remove_changes(path)
            else:
                shutil.rmtree(path)

    def _lay_out(self, folder: Path, files: dict[Path, Path]) -> None:
        """Makes a folder's missing folders and links, and adds its missing files to `files`."""
        names = {folder / path.name for path in (self.source / folder).iterdir()}
        names |= {name for name in self.links if name.parent == folder}
        for name in names:
            source, target = self.source / name, self.root / name
            if name.name == ".git" or source in self._left_out or self._is_intact(target):
                continue
            if name in self.links or source.is_symlink():
                target.symlink_to(self.links.get(name) or self._link_target(source))
                self._stamps[target] = _Stamp.of(target)
            elif source.is_dir() and os.access(source, os.R_OK | os.X_OK):
                target.mkdir(exist_ok=True)
                self._stamps[target] = None
                self._lay_out(name, files)
            elif _is_worth_copying(source) and not target.exists():
                files[source] = target

    def _link_target(self, link: Path) -> Path:
        """Returns where a copy of a link points: into this tree, if the link stays in its own."""
        target = Path(os.path.normpath(link.parent / link.readlink()))
        if target.is_relative_to(self.source):
            return self.root / target.relative_to(self.source)
        return target


def folders_to_link(root: Path) -> dict[Path, Path]:
    """Finds the folders outside git that are too large to copy: environments and data sets."""
    try:
        repository = Repository.around(root)
        candidates = {root / name for name in repository.ignored()}
        candidates |= {(root / name).parent for name in repository.untracked() if _is_mark(name)}
    except GitError:
        candidates = set(root.iterdir())
    return {folder.relative_to(root): folder for folder in candidates if _is_too_large(folder)}


def _is_too_large(folder: Path) -> bool:
    if folder.is_symlink() or not folder.is_dir():
        return False
    if any((folder / mark).exists() for mark in _ENVIRONMENT_MARKS):
        return True
    files = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    sizes = [file.lstat().st_size for file in itertools.islice(files, _MAX_FILES + 1)]
    return len(sizes) > _MAX_FILES or sum(size for size in sizes if size < LARGE_BYTES) > _MAX_BYTES


def _is_mark(name: str) -> bool:
    return name.endswith("/pyvenv.cfg")


def _is_worth_copying(file: Path) -> bool:
    """Leaves out a test as pytest compiled it, which holds the path of its source."""
    is_compiled_test = file.suffix == ".pyc" and "pytest" in file.name
    return file.is_file() and os.access(file, os.R_OK) and not is_compiled_test
