"""Works out which of a project's Python files import which, from their text alone.

A `tree` is the project's root folder, and each `file` is relative to it.
"""

import ast
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_PROJECT_MARKS = ("pyproject.toml", "setup.py", ".git")


def import_roots(folder: Path) -> list[Path]:
    """Returns where a spec in `folder` imports from, in order. The project's root is last."""
    project = _project_around(folder)
    return [folder / "src", folder, project / "src", project]


def _project_around(folder: Path) -> Path:
    for parent in (folder, *folder.parents):
        if any((parent / mark).exists() for mark in _PROJECT_MARKS):
            return parent
    return folder


def module_names(tree: Path, file: Path) -> Iterator[str]:
    """Yields every name that could import a file, from any folder that is not a package."""
    if file.suffix == ".py":
        for root in file.parents:
            if not (tree / root / "__init__.py").exists():
                name = ".".join(file.relative_to(root).with_suffix("").parts)
                yield name.removesuffix(".__init__")


def top_level_file(tree: Path, file: PurePosixPath) -> PurePosixPath | None:
    """Returns the `__init__.py` of the outermost package around a file, or else the module."""
    packages = [folder for folder in file.parents[:-1] if (tree / folder / "__init__.py").exists()]
    if packages:
        return packages[-1] / "__init__.py"
    return file if file.suffix == ".py" else None


def module_name(file: PurePosixPath) -> str:
    return file.parent.name if file.name == "__init__.py" else file.stem


def always_imported(tree: Path, modules: set[str]) -> set[str]:
    """Returns those of the top-level modules that a tree imports outside any `try` and `if`."""
    names = "|".join(re.escape(name) for name in modules if name.isidentifier())
    mention = re.compile(rf"\b(import|from)\b.*\b({names})\b".encode())
    found = set()
    for file in tree.rglob("*.py"):
        with suppress(OSError, SyntaxError, ValueError, RecursionError):
            text = file.read_bytes()
            pending: list[ast.AST] = [ast.parse(text)] if names and mention.search(text) else []
            while pending:
                node = pending.pop()
                if isinstance(node, ast.Import):
                    found |= {alias.name.partition(".")[0] for alias in node.names}
                elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                    found.add(node.module.partition(".")[0])
                elif not isinstance(node, ast.Try | ast.If):
                    pending += ast.iter_child_nodes(node)
    return found & modules


class ImportGraph:
    """The imports among a tree's files. A name that could mean several files means them all."""

    def __init__(self, tree: Path, files: set[Path], by_name: dict[str, list[Path]]) -> None:
        self._tree = tree
        self._files = files
        self._by_name = by_name
        self._imports: dict[Path, set[Path]] = {}  # a file is parsed when it is first reached

    @classmethod
    def of(cls, tree: Path, files: Iterable[str]) -> "ImportGraph":
        python_files = {Path(file) for file in files if file.endswith(".py")}
        by_name: dict[str, list[Path]] = {}
        for file in python_files:
            for name in module_names(tree, file):
                by_name.setdefault(name, []).append(file)
        return cls(tree, python_files, by_name)

    def reach(self, files: Iterable[Path], modules: Iterable[str]) -> set[Path]:
        """Returns these files and modules, and all that they could import, even in a function."""
        found = set(files)
        for name in modules:
            found.update(self._by_name.get(name, ()))
        pending = list(found & self._files)
        while pending:
            file = pending.pop()
            if file not in self._imports:
                self._imports[file] = set(self._imported_by(file))
            pending += self._imports[file] - found
            found |= self._imports[file]
        return found

    def _imported_by(self, file: Path) -> Iterator[Path]:
        try:
            syntax = ast.parse((self._tree / file).read_bytes())
        except (OSError, SyntaxError, ValueError, RecursionError):
            # The workers' Python may be newer than ours, so the file could import anything.
            yield from self._files
            return
        for node in ast.walk(syntax):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    yield from self._candidates(alias.name, 0, file)
            elif isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    name = f"{node.module}.{alias.name}" if node.module else alias.name
                    yield from self._candidates(name, node.level, file)

    def _candidates(self, name: str, level: int, importer: Path) -> Iterator[Path]:
        """Yields the files that importing `name` could run. `level` counts its leading dots."""
        # An absolute import may also mean a file beside the importer, as it does in a script.
        steps_up = min(max(level, 1), len(importer.parents))
        folder = importer.parents[steps_up - 1]
        parts = name.split(".")
        for length in range(1, len(parts) + 1):
            if level == 0:
                yield from self._by_name.get(".".join(parts[:length]), ())
            near = folder.joinpath(*parts[:length])
            yield from {near.with_suffix(".py"), near / "__init__.py"} & self._files
