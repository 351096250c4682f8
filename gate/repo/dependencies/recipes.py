"""Notices a moved version in a recipe: a file that makes an environment by other means than pip."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath

from ...globs import is_selected
from .declared import is_aside

_COMMENT = re.compile(r"(^|\s)#.*", re.MULTILINE)
# A Dockerfile's instructions that choose an image, install something, or set a version for those.
_INSTALLING = re.compile(
    r"FROM\s|RUN\s.*\b(install|sync|add|conda|mamba|micromamba)\b|(ARG|ENV)\s.*\d\.\d",
    re.IGNORECASE,
)


def _of_dockerfile(text: str) -> set[str]:
    instructions = (" ".join(line.split()) for line in re.sub(r"\\\s*\n", " ", text).splitlines())
    # A line without an instruction belongs to a here-document.
    return {line for line in instructions if _INSTALLING.match(line) or "==" in line}


def _of_list(text: str) -> set[str]:
    """Returns the lines that say what to install, whatever their order and layout."""
    lines = {"".join(line.split()) for line in text.splitlines()}
    return {line for line in lines if line and not line.startswith(("name:", "prefix:"))}


_READERS: dict[tuple[str, ...], Callable[[str], set[str]]] = {
    ("Dockerfile*", "*.Dockerfile", "*.dockerfile", "Containerfile*"): _of_dockerfile,
    ("environment*.y*ml", "conda*.y*ml", "*env.y*ml"): (
        lambda text: _of_list(text) if re.search(r"^(dependencies|package):", text, re.M) else set()
    ),
    ("pixi.lock", "conda*.lock"): _of_list,
    (".python-version",): _of_list,
}


def changed_recipes(
    tree: Path, head: Path, changed: Iterable[str], spec_folder: PurePosixPath
) -> list[str]:
    """Lists the recipes that ask for other things in the two trees.

    A kind of recipe that only one tree has moves no version.
    """
    files = [file for file in map(PurePosixPath, changed) if not is_aside(file, spec_folder)]
    found = []
    for globs, reader in _READERS.items():
        names = [str(file) for file in files if is_selected(globs, file.name)]
        before = {name: _read(tree / name, reader) for name in names}
        after = {name: _read(head / name, reader) for name in names}
        kept = [name for name in names if before[name] and after[name]]
        found += [name for name in kept if before[name] != after[name]]
        removed = {frozenset(before[name]) for name in names if before[name] and not after[name]}
        added = [name for name in names if after[name] and not before[name]]
        found += [name for name in added if removed and after[name] not in removed]  # renamed
    return found


def _read(file: Path, reader: Callable[[str], set[str]]) -> set[str]:
    if not file.is_file() or file.suffix in (".md", ".dockerignore"):
        return set()
    return reader(_COMMENT.sub("", file.read_text(encoding="utf-8", errors="replace")))
