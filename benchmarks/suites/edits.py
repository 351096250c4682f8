"""Edits to any library's functions: faults, harmless rewrites, and decoys that change nothing.

A *template* is a pair of expressions, in which a capital letter stands for any part.
"""

import ast
import copy
import functools
import itertools
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

FAULTS = [
    ("A + B", "A - B"),
    ("A - B", "A + B"),
    ("A * B", "A / B"),
    ("A * B", "A + B"),
    ("A / B", "A * B"),
    ("A // B", "A * B"),
    ("A ** B", "A * B"),
    ("-A", "A"),
    ("not A", "A"),
    ("A < B", "A >= B"),
    ("A > B", "A <= B"),
    ("A <= B", "A > B"),
    ("A >= B", "A < B"),
    ("A == B", "A != B"),
    ("A != B", "A == B"),
    ("A and B", "A or B"),
    ("A or B", "A and B"),
    ("A if B else C", "C if B else A"),
    ("F(A, B)", "F(B, A)"),
    ("A.M()", "A"),
    ("A.M(B)", "A"),
    ("F(A)", "A"),
    ("True", "False"),
    ("False", "True"),
]
REWRITES = {
    "reordered arithmetic": [
        ("A * B * C", "A * (B * C)"),
        ("A + B + C", "A + (B + C)"),
        ("A * B / C", "A * (B / C)"),
        ("A / B", "A * (1 / B)"),
        ("A * (B + C)", "A * B + A * C"),
        ("(A + B) * C", "A * C + B * C"),
        ("(A - B) / C", "A / C - B / C"),
        ("A @ B * C", "A @ (B * C)"),
        ("A @ B @ C", "A @ (B @ C)"),
    ],
    "an equivalent operator": [
        ("A.sqrt()", "A.rsqrt().reciprocal()"),
        ("A.exp()", "(A * 1.4426950408889634).exp2()"),
        ("torch.exp(A)", "torch.exp2(A * 1.4426950408889634)"),
        ("A.log()", "A.log2() * 0.6931471805599453"),
        ("torch.sigmoid(A)", "1 / (1 + torch.exp(-A))"),
        ("A.sigmoid()", "1 / (1 + (-A).exp())"),
        ("A.softmax(dim=B)", "A.log_softmax(dim=B).exp()"),
        ("F.softmax(A, dim=B)", "F.log_softmax(A, dim=B).exp()"),
        ("A.sum(B)", "A.flip(B).sum(B)"),
        ("A.sum(dim=B)", "A.flip(B).sum(dim=B)"),
        ("A.mean(B)", "A.flip(B).mean(B)"),
        ("A.div(B)", "A.mul(1 / B)"),
        ("A @ B", "A.flip(-1) @ B.flip(-2)"),
        ("F.linear(A, B)", "(A.unsqueeze(-2) * B).sum(-1)"),
        ("A.addcmul_(B, C, value=D)", "A.add_(B * C * D)"),
        ("A.addcdiv_(B, C, value=D)", "A.add_(B / C * D)"),
        ("A.mul_(B).add_(C, alpha=1 - B)", "A.lerp_(C, 1 - B)"),
    ],
}
FAULT = "a fault"
HELPER, LAYERS, RENAME = "an extracted helper", "reordered layers", "a rename"
_LAYER_CLASSES = ("Linear", "Conv2d")


class Edit(NamedTuple):
    kind: str
    file: str
    function: str
    line: int
    start: int  # in the file's bytes
    end: int
    text: str
    appended: str = ""  # to the file


class Source:
    """A file's functions and methods, and the edits that can be made to them."""

    def __init__(self, file):
        self.file = file
        self.data = Path(file).read_bytes()
        self.functions = dict(_functions(ast.parse(self.data).body))
        self._offsets = [0]
        for line in self.data.splitlines(keepends=True):
            self._offsets.append(self._offsets[-1] + len(line))

    def faults(self, function):
        for node in self._expressions(function):
            texts = [_filled(template, node) for template in FAULTS]
            if isinstance(node, ast.Constant) and type(node.value) is int:
                texts.append(str(node.value + 1))
            if isinstance(node, ast.Constant) and type(node.value) is float:
                texts.append(str(node.value * 1.1 or 0.1))
            for text in filter(None, texts):
                yield self._edit(FAULT, function, node, node, f"({text})")

    def rewrites(self, function):
        for node in self._expressions(function):
            for kind, templates in REWRITES.items():
                for text in filter(None, (_filled(template, node) for template in templates)):
                    yield self._edit(kind, function, node, node, f"({text})")
        yield from self._helpers(function)
        yield from self._reordered_layers(function)

    def decoy(self, function):
        node = self.functions[function].body[-1]
        start, text = self._start(node), "pass\n" + " " * node.col_offset
        return Edit("a decoy", self.file, function, node.lineno, start, start, text)

    def _helpers(self, function):
        for node in ast.walk(self.functions[function]):
            if isinstance(node, ast.Assign | ast.Return) and isinstance(node.value, ast.BinOp):
                names = sorted({part.id for part in _walk(node.value, ast.Name)})
                if "super" not in names and not _walk(node.value, ast.comprehension):
                    call = f"_extracted_{node.lineno}({', '.join(names)})"
                    helper = f"\n\ndef {call}:\n    return {ast.unparse(node.value)}\n"
                    edit = self._edit(HELPER, function, node.value, node.value, call)
                    yield edit._replace(appended=helper)

    def _reordered_layers(self, function):
        for block in ast.walk(self.functions[function]):
            for body in (getattr(block, "body", None), getattr(block, "orelse", None)):
                body = body if isinstance(body, list) else []
                for first, second in itertools.pairwise(body):
                    if _builds_layer(first) and _builds_layer(second):
                        text = f"{self._text(second)}\n{' ' * first.col_offset}{self._text(first)}"
                        yield self._edit(LAYERS, function, first, second, text)

    def _expressions(self, function):
        for statement in self.functions[function].body:
            quoted = {id(p) for text in _walk(statement, ast.JoinedStr) for p in ast.walk(text)}
            for node in _walk(statement, ast.expr):
                if node.lineno == node.end_lineno and id(node) not in quoted:
                    yield node

    def _edit(self, kind, function, first, last, text):
        return Edit(
            kind, self.file, function, first.lineno, self._start(first), self._end(last), text
        )

    def _start(self, node):
        return self._offsets[node.lineno - 1] + node.col_offset

    def _end(self, node):
        return self._offsets[node.end_lineno - 1] + node.end_col_offset

    def _text(self, node):
        return self.data[self._start(node) : self._end(node)].decode()


def edited(data, edits):
    for edit in sorted(edits, key=lambda edit: -edit.start):
        data = data[: edit.start] + edit.text.encode() + data[edit.end :] + edit.appended.encode()
    return data


def apply(folder, edits):
    by_file = defaultdict(list)
    for edit in edits:
        by_file[folder / edit.file].append(edit)
    for file, its_edits in by_file.items():
        file.write_bytes(edited(file.read_bytes(), its_edits))


def _functions(body, prefix=""):
    for node in body:
        if isinstance(node, ast.FunctionDef):
            yield prefix + node.name, node
        elif isinstance(node, ast.ClassDef):
            yield from _functions(node.body, f"{prefix}{node.name}.")


def _walk(node, kind):
    return [part for part in ast.walk(node) if isinstance(part, kind)]


def _builds_layer(node):
    if not isinstance(node, ast.Assign) or not isinstance(node.value, ast.Call):
        return False
    return ast.unparse(node.value.func).endswith(_LAYER_CLASSES)


def _filled(template, node):
    """Returns the template's second expression if the node has the form of its first."""
    pattern, replacement = map(_parsed, template)
    parts = {}
    if not _matches(pattern, node, parts):
        return None

    class Filler(ast.NodeTransformer):
        def visit_Name(self, name):
            return copy.deepcopy(parts.get(name.id, name))

    return ast.unparse(Filler().visit(copy.deepcopy(replacement)))


@functools.cache
def _parsed(expression):
    return ast.parse(expression, mode="eval").body


def _matches(pattern, node, parts):
    if isinstance(pattern, ast.Name) and len(pattern.id) == 1:
        is_same = ast.dump(parts.setdefault(pattern.id, node)) == ast.dump(node)
        return is_same and not isinstance(node, ast.Starred)
    if type(pattern) is not type(node):
        return False
    if isinstance(pattern, list):
        is_as_long = len(pattern) == len(node)
        return is_as_long and all(
            _matches(*pair, parts) for pair in zip(pattern, node, strict=True)
        )
    if not isinstance(pattern, ast.AST):
        return pattern in (node, "M")  # which is any method
    return all(
        _matches(part, getattr(node, name), parts) for name, part in ast.iter_fields(pattern)
    )
