"""Reads a Python file as its functions and the rest, without comments, docstrings or layout."""

import ast
import copy
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
_RENAMED = "_renamed_"


@dataclass
class Outline:
    lines: list[str] = field(default_factory=list)
    functions: dict[str, FunctionNode] = field(default_factory=dict)  # by qualified name
    classes: dict[str, ast.ClassDef] = field(default_factory=dict)
    rest: list[ast.stmt] = field(default_factory=list)  # what runs as the file is imported
    is_readable: bool = True

    @classmethod
    def of(cls, file: Path) -> "Outline":
        """Returns a file's outline. One that isn't there has an empty one."""
        if not file.is_file():
            return cls()
        source = file.read_bytes()
        outline = cls(source.decode(errors="replace").split("\n"))
        try:
            outline._add(_WithoutDocstrings().visit(ast.parse(source)).body, prefix="")
        except (SyntaxError, ValueError, RecursionError):  # the command's Python may be newer
            outline.is_readable = False
        return outline

    @property
    def defined(self) -> set[str]:
        """The plain names of its functions and classes."""
        return {node.name for node in (*self.functions.values(), *self.classes.values())}

    def _add(self, body: list[ast.stmt], prefix: str) -> None:
        for node in body:
            if isinstance(node, FunctionNode):
                name = prefix + node.name
                while name in self.functions:  # as a property's setter is
                    name += "'"
                self.functions[name] = node
            elif isinstance(node, ast.ClassDef):
                self.classes[prefix + node.name] = node
                header = copy.copy(node)
                header.body = [item for item in node.body if not isinstance(item, FunctionNode)]
                self.rest.append(header)
                methods = [item for item in node.body if isinstance(item, FunctionNode)]
                self._add(list(methods), f"{prefix}{node.name}.")
            else:
                self.rest.append(node)


def text_of(node: ast.AST, renamed: Collection[str] = ()) -> str:
    """Returns code as a text that only its meaning changes. The names `renamed` all read alike."""
    if renamed:
        node = copy.deepcopy(node)
        for part in ast.walk(node):
            for attribute in ("id", "attr", "name"):
                if getattr(part, attribute, None) in renamed:
                    setattr(part, attribute, _RENAMED)
    return ast.unparse(node)


def names_in(node: ast.AST, context: type[ast.expr_context]) -> Iterator[str]:
    """Yields the variables and attributes that some code loads, or that it stores."""
    for part in ast.walk(node):
        if isinstance(part, ast.Name | ast.Attribute) and isinstance(part.ctx, context):
            yield part.id if isinstance(part, ast.Name) else part.attr


class _WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        is_text = isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)
        return None if is_text else node
