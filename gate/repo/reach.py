"""Finds which functions a change edits, so as to tell which tests it can reach, and which it edits.

A test that runs no edited function computes what it did before, unless there is a *doubt*: the
change also touches data, or code that runs at import.
"""

import ast
import copy
import difflib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..globs import is_selected
from ..protocol import Sources
from ..protocol.watching import Function
from ..suites import is_test_file
from ..system.files import digest
from .changes import PROSE
from .identity import content_digest
from .outline import FunctionNode, Outline, names_in, text_of

Lines = Collection[tuple[str, int]]  # each by its file and number

# Hex digits for one edit in an acceptance. A choice: another edit then passes once in 16 million.
_DIGEST_LENGTH = 6


@dataclass(frozen=True)
class _Edit:
    function: Function
    body: range  # its lines, without those that run as it is defined
    digest: str


@dataclass(frozen=True)
class _File:
    """A changed Python file on both sides."""

    name: str
    before: Outline
    now: Outline


@dataclass(frozen=True)
class Reach:
    in_code: tuple[_Edit, ...]
    in_tests: tuple[_Edit, ...]
    has_doubt: bool
    others: str  # a digest of all that it changes outside functions

    @classmethod
    def of(cls, sources: Sources, ours: Collection[Path] = ()) -> "Reach":
        """Compares the base's tree with the working tree. `ours` are the gate's own files."""
        base, head = Path(sources.tree), Path(sources.head)
        python = [name for name in sources.changed if name.endswith(".py")]
        files = [_File(name, Outline.of(base / name), Outline.of(head / name)) for name in python]
        code = [file for file in files if not is_test_file(file.name)]
        tests = [file for file in files if is_test_file(file.name)]
        gone = {name for file in code for name in file.before.defined - file.now.defined}
        added = {name for file in code for name in file.now.defined - file.before.defined}
        renames = _Renames(gone, added) if gone and added else _Renames((), ())

        data = [
            name
            for name in sources.changed
            if name not in python and not is_selected(PROSE, Path(name).name)
        ]
        at_import = [text for file in code for text in _changes_at_import(file)]
        has_helpers = any(not Path(file.name).name.startswith("test_") for file in tests)
        contents = [(name, _checksum(head / name)) for name in data if head / name not in ours]
        return cls(
            in_code=tuple(edit for file in code for edit in _edited_code(file, renames)),
            in_tests=tuple(edit for file in tests for edit in _edited_tests(file, renames)),
            has_doubt=bool(data or at_import or has_helpers),
            others=digest(sorted(at_import), sorted(contents))[:_DIGEST_LENGTH],
        )

    @property
    def functions(self) -> tuple[Function, ...]:
        return tuple(edit.function for edit in self.in_code)

    def functions_in(self, lines: Lines) -> list[Function]:
        """Returns the edited functions of the project that hold any of these lines."""
        return [edit.function for edit in _holding(self._code_by_line, lines)]

    def test_functions_in(self, lines: Lines) -> list[Function]:
        """Returns the edited tests, fixtures and helpers that hold any of these lines."""
        return [edit.function for edit in _holding(self._tests_by_line, lines)]

    def digests(self, lines: Lines | None = None) -> tuple[str, ...]:
        """Identifies the edits that hold these lines, or all of them, and all the rest."""
        edits = self.in_code if lines is None else _holding(self._code_by_line, lines)
        return tuple(sorted({self.others, *(edit.digest for edit in edits)}))

    @cached_property
    def _code_by_line(self) -> dict[tuple[str, int], _Edit]:
        return _by_line(self.in_code)

    @cached_property
    def _tests_by_line(self) -> dict[tuple[str, int], _Edit]:
        return _by_line(self.in_tests)


@dataclass(frozen=True)
class _Renames:
    """The names that the project's code has on one side only."""

    gone: Collection[str]
    added: Collection[str]


def _edited_code(file: _File, renames: _Renames) -> Iterator[_Edit]:
    """Yields the functions that are new or edited, apart from a change of names."""
    earlier = {text_of(node, renames.gone): name for name, node in file.before.functions.items()}
    for name, node in file.now.functions.items():
        old = file.before.functions.get(name)
        text = text_of(node, renames.added)
        is_as_before = text == text_of(old, renames.gone) if old else text in earlier
        if not is_as_before:
            yield _edit(file, name, node, old)


def _changes_at_import(file: _File) -> Iterator[str]:
    """Yields a text for each change that may take effect although no edited function runs."""
    before, now = file.before, file.now
    if not before.is_readable or not now.is_readable:
        yield f"{file.name} {before.lines} {now.lines}"
        return
    old_rest, new_rest = (
        [text_of(node) for node in before.rest],
        [text_of(node) for node in now.rest],
    )
    if old_rest != new_rest or bool(before.lines) != bool(now.lines):
        differing = difflib.unified_diff(old_rest, new_rest, n=0)
        yield f"{file.name} {[line for line in differing if not line.startswith('@@')]}"
    for name in before.functions.keys() - now.functions.keys():  # an inherited one may take over
        yield f"{file.name} without {name}"
    for name, node in now.functions.items():
        old = before.functions.get(name)
        decorators = [text_of(decorator) for decorator in node.decorator_list]
        old_decorators = [text_of(decorator) for decorator in old.decorator_list] if old else []
        # Only the first of the tests that use a cached function runs it.
        is_cached = "cache" in str(decorators) and (not old or text_of(old) != text_of(node))
        if decorators != old_decorators or is_cached:
            yield f"{file.name} {name} {decorators}"


def _edited_tests(file: _File, renames: _Renames) -> Iterator[_Edit]:
    """Yields a test file's functions that are new or edited, or that use an edited constant."""
    old_rest = {text_of(node, renames.gone) for node in _statements(file.before.rest)}
    constants: set[str] = set()
    classes: set[str] = set()
    for node in _statements(file.now.rest):
        is_edited = text_of(node, renames.added) not in old_rest
        if is_edited or constants.intersection(names_in(node, ast.Load)):
            constants.update(names_in(node, ast.Store))
            if isinstance(node, ast.ClassDef):  # by its bases or its parameters
                classes.add(node.name)
    for name, function in file.now.functions.items():
        old = file.before.functions.get(name)
        is_edited = not old or text_of(old, renames.gone) != text_of(function, renames.added)
        uses_edit = constants.intersection(names_in(function, ast.Load))
        if is_edited or uses_edit or name.partition(".")[0] in classes:
            yield _edit(file, name, function, old)


def _statements(rest: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Yields each statement, and for a class its heading and then its attributes."""
    for node in rest:
        if isinstance(node, ast.ClassDef):
            heading = copy.copy(node)
            heading.body = []
            yield heading
            yield from _statements(node.body)
        else:
            yield node


def _edit(file: _File, name: str, node: FunctionNode, old: FunctionNode | None) -> _Edit:
    first = min(part.lineno for part in (node, *node.decorator_list))
    last = node.end_lineno or first
    body = range(node.body[0].lineno if node.body else last, last + 1)
    function = Function(name.rstrip("'"), file.name, first, last, _first_edited(file, node, old))
    texts = text_of(node), text_of(old) if old else ""
    return _Edit(function, body, digest(name, texts)[:_DIGEST_LENGTH])


def _first_edited(file: _File, node: FunctionNode, old: FunctionNode | None) -> int:
    """Returns the first line of code in a function's body that differs, or else its heading's."""
    if not old or not node.body:
        return node.lineno
    start = node.body[0].lineno
    before = [line.strip() for line in file.before.lines[old.lineno - 1 : old.end_lineno]]
    now = [line.strip() for line in file.now.lines[node.lineno - 1 : node.end_lineno]]
    for tag, _, _, first, end in difflib.SequenceMatcher(None, before, now, False).get_opcodes():
        # After a deletion, that is the line which follows it.
        for offset in range(first, max(end, first + 1)) if tag != "equal" else ():
            is_code = offset < len(now) and now[offset] and not now[offset].startswith("#")
            if is_code and node.lineno + offset >= start:
                return node.lineno + offset
    return node.lineno


def _by_line(edits: Iterable[_Edit]) -> dict[tuple[str, int], _Edit]:
    return {(edit.function.file, line): edit for edit in edits for line in edit.body}


def _holding(by_line: dict[tuple[str, int], _Edit], lines: Lines) -> list[_Edit]:
    found = {by_line[line] for line in lines if line in by_line}
    return sorted(found, key=lambda edit: (edit.function.file, edit.function.first))


def _checksum(file: Path) -> str:
    return content_digest(file) if file.is_file() else ""
