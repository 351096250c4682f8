"""Reads the dependencies in setup.py and setup.cfg. The script is only parsed, and never run."""

import ast
import configparser
import re
from collections.abc import Iterator

from .declared import Entry, Include, Unreadable, parse_all
from .requirements import read_requirements

_KEYWORDS = ("install_requires", "extras_require")
_NAME = re.compile(r"[A-Za-z][\w.-]*(\[[\w,. -]*\])?")
_WITH_A_VERSION = re.compile(rf"{_NAME.pattern} ?(\(?[<>=!~]=? ?\d|@ ?\w+\S*://).*")


def read_setup_cfg(text: str) -> Iterator[Entry]:
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string(text)
    required = parser.get("options", "install_requires", fallback="")
    if required.startswith("file:"):
        yield from (Include(name.strip()) for name in required.removeprefix("file:").split(","))
    else:
        yield from read_requirements(required)
    if parser.has_section("options.extras_require"):
        for extra, lines in parser.items("options.extras_require"):
            yield from parse_all(lines.strip().splitlines(), extra)


def read_setup_py(text: str) -> Iterator[Entry]:
    module = ast.parse(text)
    for keyword, value in _arguments(module):
        code = _with_definitions(value, module)
        literal = _as_literal(code)
        if isinstance(literal, dict):
            for extra, texts in literal.items():
                yield from parse_all([texts] if isinstance(texts, str) else texts, extra)
        elif isinstance(literal, list | tuple):
            yield from parse_all(literal)
        else:
            yield from _in_computed(code, keyword)


def _arguments(module: ast.Module) -> Iterator[tuple[str, ast.expr]]:
    """Yields the values of the keywords, whether they are in a call or in a dict."""
    for node in ast.walk(module):
        if isinstance(node, ast.keyword) and node.arg in _KEYWORDS:
            yield node.arg, node.value
        elif isinstance(node, ast.Dict):
            for key, value in zip(node.keys, node.values, strict=True):
                if isinstance(key, ast.Constant) and key.value in _KEYWORDS:
                    yield str(key.value), value


def _with_definitions(value: ast.expr, module: ast.Module) -> list[ast.AST]:
    """Returns an expression, and then the statements that define or alter what it is made of."""
    code: list[ast.AST] = [value]
    for node in code:  # which grows meanwhile
        used = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
        for statement in module.body:
            is_known = statement in code or value in ast.walk(statement)
            if not is_known and used & _defined_by(statement):
                code.append(statement)
    return code


def _defined_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef):
        return {statement.name}
    names = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.value, ast.Name):
            is_adding = isinstance(node, ast.Attribute) and node.attr in ("append", "extend")
            if is_adding or isinstance(node.ctx, ast.Store):
                names.add(node.value.id)
    return names


def _as_literal(code: list[ast.AST]) -> object:
    """Returns the value of a literal, or of a name that is only ever assigned one. Else None."""
    node = code[0]
    if isinstance(node, ast.Name) and len(code) == 2 and isinstance(code[1], ast.Assign):
        node = code[1].value
    try:
        return ast.literal_eval(node)
    except ValueError:
        return None


def _in_computed(code: list[ast.AST], keyword: str) -> Iterator[Entry]:
    """Yields the requirements among the code's strings, and the rest of it as unreadable.

    Any of them may be behind a condition, so each counts as optional.
    """
    for node in code:
        rest = ast.unparse(node)
        for part in ast.walk(node):
            if isinstance(part, ast.Constant) and isinstance(part.value, str):
                if _WITH_A_VERSION.fullmatch(part.value):
                    yield from parse_all([part.value], keyword)
                    rest = re.sub(rf"{re.escape(repr(part.value))}(, )?", "", rest)
                elif part.value.endswith(".txt") and keyword == "install_requires":
                    yield Include(part.value)
        if keyword == "install_requires":
            yield Unreadable(rest.replace(", ]", "]"))
