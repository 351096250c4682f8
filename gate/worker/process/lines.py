"""Notes which lines of a change's Python files run, for the coverage of the change."""

import filecmp
import importlib
import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from ...protocol import Sources
from ...suites import is_test_file

_INSTALLED = "site-packages"  # the folder in which Python keeps installed packages
_Tracer = Callable[[FrameType, str, Any], Any]


class LineWatcher:
    """Collects lines inside each `watching` block. Only the changed files' frames are followed."""

    def __init__(self, root: Path, names: Iterable[str]) -> None:
        self._root = root
        self._lines: dict[str, set[int]] = {name: set() for name in names}
        self._lines_by_filename: dict[str, set[int] | None] = {}  # None for any other file
        self._is_watching = False

    @classmethod
    def of_change(cls, sources: Sources) -> "LineWatcher":
        """Returns a watcher for the working tree's changed Python files, apart from tests."""
        names = [name for name in sources.changed if name.endswith(".py")]
        return cls(Path(sources.head), [name for name in names if not is_test_file(name)])

    @property
    def ran(self) -> dict[str, tuple[int, ...]]:
        return {name: tuple(sorted(lines)) for name, lines in self._lines.items() if lines}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Traces this thread and those that it starts, and costs nothing afterwards."""
        if not self._lines:
            yield
            return
        own_tracer, threads_tracer = sys.gettrace(), threading.gettrace()
        self._is_watching = True
        threading.settrace(self._on_call)
        sys.settrace(self._on_call)
        try:
            with self._sparing_libraries():
                yield
        finally:
            sys.settrace(own_tracer)
            threading.settrace(threads_tracer)
            self._is_watching = False

    @contextmanager
    def _sparing_libraries(self) -> Iterator[None]:
        """Pauses while a library is imported, which would take twice as long under tracing."""
        machinery: Any = importlib._bootstrap
        load = machinery._load_unlocked
        own_names = {part for name in self._lines for part in Path(name).with_suffix("").parts}

        def load_sparingly(spec: ModuleSpec) -> object:
            origin = Path(spec.origin or "")
            is_in_tree = origin.is_relative_to(self._root) and _INSTALLED not in origin.parts
            is_own = is_in_tree or spec.name.partition(".")[0] in own_names
            before = sys.gettrace()
            sys.settrace(self._on_call if is_own else None)
            try:
                return load(spec)
            finally:
                sys.settrace(before)

        machinery._load_unlocked = load_sparingly
        try:
            yield
        finally:
            machinery._load_unlocked = load

    def _on_call(self, frame: FrameType, event: str, argument: object) -> _Tracer | None:
        if not self._is_watching:  # in a thread that outlives the block
            sys.settrace(None)
            return None
        filename = frame.f_code.co_filename
        if filename not in self._lines_by_filename:
            self._lines_by_filename[filename] = self._lines_for(filename)
        lines = self._lines_by_filename[filename]
        if lines is None:
            return None
        definitions = lines_that_define_functions(frame.f_code)

        def on_line(frame: FrameType, event: str, argument: object) -> _Tracer | None:
            if not self._is_watching:
                sys.settrace(None)
                return None
            if event == "line" and frame.f_lineno not in definitions:
                lines.add(frame.f_lineno)
            return on_line

        return on_line

    def _lines_for(self, filename: str) -> set[int] | None:
        """Returns the lines of the changed file that a code's file is, or is installed from."""
        basename = os.path.basename(filename)  # noqa: PTH119
        for name, lines in self._lines.items():
            if name.rpartition("/")[2] == basename and _is_same(filename, self._root / name):
                return lines
        return None


def _is_same(filename: str, file: Path) -> bool:
    with suppress(OSError):  # one of them doesn't exist
        if _INSTALLED in Path(filename).parts:
            return filecmp.cmp(filename, file, shallow=False)
        return file.samefile(filename)
    return False


def lines_that_define_functions(code: CodeType) -> set[int]:
    """Returns the lines of a module's or class's `def`s, so that a one-liner counts when called."""
    if code.co_flags & inspect.CO_OPTIMIZED:  # which only functions are
        return set()
    inner = [item for item in code.co_consts if isinstance(item, CodeType)]
    functions = [item for item in inner if item.co_flags & inspect.CO_OPTIMIZED]
    return {item.co_firstlineno for item in functions if item.co_name.isidentifier()}
