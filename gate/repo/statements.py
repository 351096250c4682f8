"""Splits a Python file into statements, and works out which of them ran from its traced lines.

A statement is known by its syntax, so comments, docstrings, type hints and layout are no edit. One
with a body, such as an `if`, stands for its first lines alone. An *arm* is a part of an expression
that may be skipped, as in `a if b else c`, and counts as a statement of its own.
"""

import ast
import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, NamedTuple

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")  # the fields that hold statements
_METADATA = frozenset({"__all__", "__version__", "__author__"})  # names that compute nothing
_NEVER_TRUE = ("TYPE_CHECKING", "typing.TYPE_CHECKING")
_IS_MAIN = "__name__ == '__main__'"
# A class with one of these methods is not in use unless one of its methods runs.
_SIGNS_OF_USE = frozenset({"__init__", "forward"})


class Role(Enum):
    STEP = auto()  # any statement in a function
    FUNCTION = auto()  # a `def`, with its decorators and defaults
    CLASS = auto()
    IMPORT = auto()  # of one name, outside functions
    AT_IMPORT = auto()  # any other statement outside functions


@dataclass(frozen=True, eq=False)
class Statement:
    lines: range
    text: str
    role: Role = Role.STEP
    scope: str = ""  # the dotted name of the function or class that it is in, or defines
    nesting: str = ""  # the blocks that it is in, within that scope
    binds: frozenset[str] = frozenset()  # the module's names that it serves, if it runs at import
    reads: frozenset[str] = frozenset()

    @property
    def line(self) -> int:
        return self.lines.start

    @property
    def key(self) -> tuple[str, str]:
        """What an edit changes. Moving a statement into or out of a block is one."""
        return self.nesting, self.text


class _Place(NamedTuple):
    scope: str = ""
    nesting: str = ""
    is_in_function: bool = False
    of_class: frozenset[str] = frozenset()  # the module's name for the class around it
    uses: frozenset[str] = frozenset()  # that name, where running here shows the class's use


def parse(source: bytes) -> list[Statement] | None:
    """Returns a file's statements in order, or None if this Python can't parse it."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # such as for an unknown escape in a string
            return list(_in_block(ast.parse(source).body, _Place()))
    except (SyntaxError, ValueError, RecursionError):
        return None


def plain_lines(source: bytes) -> list[Statement]:
    """Takes each line but blanks and comments for a statement, in a file that can't be parsed."""
    statements = []
    for number, line in enumerate(source.splitlines(), start=1):
        if line.strip() and not line.lstrip().startswith(b"#"):
            statements.append(Statement(range(number, number + 1), repr(line.rstrip())))
    return statements


def that_ran(statements: Sequence[Statement], traced: Collection[int]) -> set[Statement]:
    """Returns the statements that the traced lines show to have had an effect.

    Importing a file proves little. So a `def` only counts if its function was called, and a
    constant, class or import that the file itself uses only if one of those uses ran.
    """
    reached = {item for item in statements if any(line in traced for line in item.lines)}
    ran = {item for item in reached if item.role is Role.STEP}
    called = {item.scope for item in ran}
    ran |= {item for item in statements if item.role is Role.FUNCTION and item.scope in called}

    read_names = {name for item in statements for name in item.reads}
    waiting = {item for item in reached if item.role not in (Role.STEP, Role.FUNCTION)}
    ran |= {item for item in waiting if read_names.isdisjoint(item.binds)}
    while True:  # one constant may serve another
        used_names = {name for item in ran for name in item.reads}
        used = {item for item in waiting - ran if not used_names.isdisjoint(item.binds)}
        if not used:
            return ran
        ran |= used


def _in_block(nodes: Sequence[Any], place: _Place) -> Iterator[Statement]:
    for node in nodes:
        if isinstance(node, _Function):
            yield from _in_function(node, place)
        elif isinstance(node, ast.ClassDef):
            yield from _in_class(node, place)
        elif isinstance(node, ast.Import | ast.ImportFrom) and not place.is_in_function:
            yield from _imports(node, place)
        elif isinstance(node, ast.If) and ast.unparse(node.test) in _NEVER_TRUE:
            yield from _in_block(node.orelse, place)
        elif not _does_nothing(node, place):
            yield from _in_statement(node, place)


def _in_function(node: _Function, place: _Place) -> Iterator[Statement]:
    scope = f"{place.scope}.{node.name}".lstrip(".")
    inside = place._replace(scope=scope, nesting="", is_in_function=True)
    body = list(_in_block(node.body, inside))
    if not body:  # as in a protocol or an overload: no line could show that it was called
        return
    node.body, node.returns = [], None
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    header = _statement(node, inside, Role.FUNCTION)
    yield replace(header, nesting=place.nesting, binds=_module_names(node, place))
    yield from body


def _in_class(node: ast.ClassDef, place: _Place) -> Iterator[Statement]:
    name = _module_names(node, place)
    inside = place._replace(scope=f"{place.scope}.{node.name}".lstrip("."), nesting="")
    if name:
        methods = {item.name for item in node.body if isinstance(item, _Function)}
        inside = inside._replace(
            of_class=name, uses=name if methods & _SIGNS_OF_USE else frozenset()
        )
    body, node.body = node.body, []
    header = _statement(node, inside, Role.CLASS)
    yield replace(header, nesting=place.nesting, binds=inside.of_class)
    yield from _in_block(body, inside)


def _imports(node: ast.Import | ast.ImportFrom, place: _Place) -> Iterator[Statement]:
    source = "." * node.level + (node.module or "") if isinstance(node, ast.ImportFrom) else ""
    for alias in node.names:
        name = alias.asname or alias.name.partition(".")[0]
        text = f"import {source}:{alias.name} as {name}"
        binds = frozenset({name})
        yield Statement(_lines_of(node), text, Role.IMPORT, place.scope, place.nesting, binds)


def _in_statement(node: Any, place: _Place) -> Iterator[Statement]:
    """Yields a statement, its arms, and the statements in its blocks."""
    is_main_guard = isinstance(node, ast.If) and ast.unparse(node.test) == _IS_MAIN
    is_try = hasattr(node, "handlers")
    blocks = {name: getattr(node, name) for name in _BLOCKS if hasattr(node, name)}
    for name in blocks:
        setattr(node, name, [])
    if isinstance(node, ast.AnnAssign) and node.value:
        node = ast.copy_location(ast.Assign([node.target], node.value), node)

    if not is_main_guard and not is_try:
        role = Role.STEP if place.is_in_function else Role.AT_IMPORT
        binds = frozenset() if place.is_in_function else place.of_class or _names(node, ast.Store)
        arms = list(_cut_arms(node))
        for part in (node, *arms):
            yield replace(_statement(part, place, role), binds=binds)
    for name, block in blocks.items():
        nesting = f"{place.nesting}/{type(node).__name__}.{name}"
        yield from _in_block(block, place._replace(nesting=nesting))


def _cut_arms(statement: ast.AST) -> Iterator[ast.AST]:
    """Yields a statement's arms, and leaves a placeholder for each."""
    for node in list(ast.walk(statement)):
        if isinstance(node, ast.IfExp):
            yield from (node.body, node.orelse)
            node.body = node.orelse = ast.Constant(...)
        elif isinstance(node, ast.Lambda):
            yield node.body
            node.body = ast.Constant(...)
        elif isinstance(node, ast.BoolOp):
            yield from node.values[1:]
            node.values[1:] = [ast.Constant(...)] * len(node.values[1:])


def _does_nothing(node: ast.AST, place: _Place) -> bool:
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant)  # a docstring, or `...`
    if isinstance(node, ast.AnnAssign) and not node.value:
        return place.is_in_function or not place.of_class  # in a class, it may declare a field
    if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign):
        return not _METADATA.isdisjoint(_names(node, ast.Store))
    return isinstance(node, ast.Global | ast.Nonlocal)


def _statement(node: ast.AST, place: _Place, role: Role) -> Statement:
    reads = _names(node, ast.Load)
    if role is Role.STEP:
        reads |= place.uses
    return Statement(_lines_of(node), ast.dump(node), role, place.scope, place.nesting, reads=reads)


def _lines_of(node: Any) -> range:
    """Returns a statement's own lines, once its blocks have been taken out."""
    first = node.pattern.lineno if isinstance(node, ast.match_case) else node.lineno
    if not isinstance(node, ast.expr) and any(hasattr(node, name) for name in _BLOCKS):
        parts = (part for part in ast.walk(node) if part is not node)
        last = max((getattr(part, "end_lineno", None) or first for part in parts), default=first)
        return range(first, max(first, last) + 1)
    return range(first, node.end_lineno + 1)


def _module_names(node: _Function | ast.ClassDef, place: _Place) -> frozenset[str]:
    """Returns a definition's name if it is one of the module's own."""
    return frozenset() if place.scope else frozenset({node.name})


def _names(node: ast.AST, use: type[ast.expr_context]) -> frozenset[str]:
    names = (part for part in ast.walk(node) if isinstance(part, ast.Name))
    return frozenset(name.id for name in names if isinstance(name.ctx, use))
