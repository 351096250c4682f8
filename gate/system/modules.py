"""Which of a project's Python files import which, as far as their text shows."""

import ast
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

_PROJECT_MARKS = ("pyproject.toml", "setup.py", ".git")


def import_roots(folder: Path) -> list[Path]:
    """The spec's folder and the project around it, each after its `src`."""
    projects = (
        parent
        for parent in (folder, *folder.parents)
        if any((parent / mark).exists() for mark in _PROJECT_MARKS)
    )
    return [root for base in (folder, next(projects, folder)) for root in (base / "src", base)]


def module_names(tree: Path, file: Path) -> Iterator[str]:
    """Every name that a file could be imported by, from any folder that is not a package."""
    if file.suffix == ".py":
        for root in file.parents:
            if not (tree / root / "__init__.py").exists():
                name = ".".join(file.relative_to(root).with_suffix("").parts)
                yield name.removesuffix(".__init__")


def top_level_file(tree: Path, file: PurePosixPath) -> PurePosixPath | None:
    """The `__init__.py` of the outermost package around a file, or else the module itself."""
    packages = [folder for folder in file.parents[:-1] if (tree / folder / "__init__.py").exists()]
    return packages[-1] / "__init__.py" if packages else file if file.suffix == ".py" else None


def module_name(file: PurePosixPath) -> str:
    return file.parent.name if file.name == "__init__.py" else file.stem


class ImportGraph:
    """Where a name could mean several files, it means them all."""

    def __init__(self, tree: Path, files: Iterable[str]) -> None:
        self._tree = tree
        self._files = {Path(file) for file in files if file.endswith(".py")}
        self._by_name: dict[str, list[Path]] = {}
        self._imports: dict[Path, set[Path]] = {}
        for file in self._files:
            for name in module_names(tree, file):
                self._by_name.setdefault(name, []).append(file)

    def reach(self, files: Iterable[Path], modules: Iterable[str]) -> set[Path]:
        """Those, and all that they could import, also inside functions."""
        found = {*files, *(file for name in modules for file in self._by_name.get(name, ()))}
        pending = list(found & self._files)
        for file in pending:
            if file not in self._imports:
                self._imports[file] = set(self._imported_by(file))
            pending += self._imports[file] - found
            found |= self._imports[file]
        return found

    def _imported_by(self, file: Path) -> Iterator[Path]:
        try:
            nodes = list(ast.walk(ast.parse((self._tree / file).read_bytes())))
        except (OSError, SyntaxError, ValueError, RecursionError):
            yield from self._files  # the workers' Python may be newer than ours
            return
        for node in nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                level, origin = getattr(node, "level", 0), getattr(node, "module", None) or ""
                for alias in node.names:
                    yield from self._meanings(f"{origin}.{alias.name}".strip("."), level, file)

    def _meanings(self, name: str, level: int, importer: Path) -> Iterator[Path]:
        beside = importer.parents[min(max(level, 1), len(importer.parents)) - 1]
        parts = name.split(".")
        for length in range(1, len(parts) + 1):
            yield from () if level else self._by_name.get(".".join(parts[:length]), ())
            near = beside.joinpath(*parts[:length])
            yield from {near.with_suffix(".py"), near / "__init__.py"} & self._files
