"""What a tree's files declare: its dependencies, and where those come from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

# What these folders declare is for another environment than the models', unless the spec is there.
_SIDE_FOLDERS = {"doc", "docs", "example", "examples", "third_party", "vendor", ".devcontainer"}


@dataclass(frozen=True)
class Dependency:
    """One requirement of one file. Paths are relative to the tree's root."""

    requirement: Requirement
    file: str = ""
    group: str = ""  # the extra or group, which a user may well not install
    is_constraint: bool = False  # it gives a version, but doesn't ask for the package
    is_main: bool = False  # every install of the project follows it
    index: str = ""  # where a lock file found it

    @property
    def name(self) -> str:
        return canonicalize_name(self.requirement.name)

    @property
    def pin(self) -> str | None:
        """The one version that it allows, if there is only one."""
        for clause in self.requirement.specifier:
            if clause.operator in ("==", "===") and "*" not in clause.version:
                return clause.version
        return None

    @property
    def text(self) -> str:
        """The requirement in one spelling, without its marker."""
        requirement = self.requirement
        extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
        version = f" @ {requirement.url}" if requirement.url else requirement.specifier
        return f"{self.name}{extras}{version}"


@dataclass(frozen=True)
class Include:
    """Another file or project that counts as part of the one that names it."""

    path: str  # relative to that file's folder
    is_constraint: bool = False


@dataclass(frozen=True)
class IndexOption:
    """One of pip's options for finding packages, such as `index-url`."""

    name: str
    value: str


@dataclass(frozen=True)
class Unreadable:
    """A part of a file that may decide a version, but that we can only compare as text."""

    text: str


Entry = Dependency | Include | IndexOption | Unreadable


@dataclass(frozen=True)
class Declared:
    dependencies: tuple[Dependency, ...]
    index_options: dict[str, tuple[IndexOption, ...]]  # by file
    unreadable: dict[str, frozenset[str]]  # by file


def parse_all(
    texts: Iterable[str], group: str = "", *, is_constraint: bool = False
) -> Iterator[Entry]:
    """Yields an entry for each requirement in the standard form."""
    for text in texts:
        try:
            yield Dependency(Requirement(text), group=group, is_constraint=is_constraint)
        except InvalidRequirement:
            yield Unreadable(text)


def is_aside(file: PurePosixPath, spec_folder: PurePosixPath) -> bool:
    """Tells whether a file belongs to the docs, an example or other people's code."""
    return any(
        folder.name in _SIDE_FOLDERS and not spec_folder.is_relative_to(folder)
        for folder in file.parents
    )
