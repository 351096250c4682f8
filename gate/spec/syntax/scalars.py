"""Defines the kinds of single value that a spec can hold, such as a count, a share or a size.

Each kind converts a YAML node or raises `Refused`, and has a JSON Schema. A node has a `style` if
it is quoted or a block of text, and is then never taken for a number or a boolean.
"""

import math
import re
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any, Protocol

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from yaml import MappingNode, Node, ScalarNode

from ...records import SPEC_VERSION
from .document import Document, suggest

Schema = dict[str, Any]
Convert = Callable[[ScalarNode], Any]

_INTEGER = r"[-+]?[0-9]+(?:_[0-9]+)*"
_UNSIGNED = r"(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?"
_REFERENCE = r"(?:.+\.py|[^.:/\s]+(?:\.[^.:/\s]+)*):[^.:/\s]+(?:\.[^.:/\s]+)*"
_SCRIPT = r"(?:[^-].*\.py|\w+(?:\.\w+)*)"
_CONSTANTS = {"": None, "~": None, "null": None, "true": True, "false": False}
# Booleans in YAML 1.1, but text in YAML 1.2.
_OLD_BOOLEANS = {"yes": True, "on": True, "no": False, "off": False}
_BYTES = {"kB": 1e3, "MB": 1e6, "GB": 1e9, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
_SIZE = rf"({_UNSIGNED}) ?({'|'.join(_BYTES)})"
_MAX_SIZE_FIGURE = 1e15  # a choice: past any real size, and far from overflowing a float
_PERCENTAGE = rf"({_UNSIGNED})\s?%"


class Refused(Exception):
    """A value is wrong. The message, if any, says why and what to write."""


class ValueKind(Protocol):
    @property
    def summary(self) -> str:
        """Returns the words that complete "must be ..." in a message."""

    @property
    def schema(self) -> Schema: ...

    def read(self, node: Node, where: str, document: Document) -> Any:
        """Returns the value, or raises `Refused`. Faults in its parts go to `document`."""


def read_or_report(kind: ValueKind, node: Node, where: str, document: Document) -> Any:
    """Returns the value, or reports its fault and returns None, so that reading can go on."""
    try:
        return kind.read(node, where, document)
    except Refused as refusal:
        cause = str(refusal) or f"must be {kind.summary}, not {_describe(node)}."
        document.report(node, f"{where}: {cause}" if where else f"the spec {cause}")
        return None


def _describe(node: Node) -> str:
    if isinstance(node, ScalarNode):
        if not node.value:
            return "empty"
        return f"the text `{node.value}`" if node.style else f"`{node.value}`"
    shape = "mapping" if isinstance(node, MappingNode) else "list"
    return f"a {shape}" if node.value else f"an empty {shape}"


def resolve(node: ScalarNode) -> Any:
    """Returns a scalar's value by YAML 1.2's rules. PyYAML follows 1.1, where `1e-4` is text."""
    text: str = node.value
    if not node.tag.startswith("tag:yaml.org,2002:") or "python/" in node.tag:
        raise Refused(f"YAML tags such as `{node.tag}` are not supported. Write a plain value.")
    if node.style:
        return text
    if text.lower() in _CONSTANTS:
        return _CONSTANTS[text.lower()]
    if re.fullmatch(r"[-+]?0[0-9_]+", text):
        raise Refused(f"`{text}` is ambiguous. Drop the leading zero, or quote it as text.")
    if re.fullmatch(f"[-+]?{_UNSIGNED}", text) and math.isfinite(float(text)):
        return int(text) if re.fullmatch(_INTEGER, text) else float(text)
    if re.fullmatch(rf"[-+]?(\.inf|\.nan|{_UNSIGNED})", text.lower()):
        raise Refused(f"`{text}` is not a finite number. Write one, or quote it as text.")
    if re.fullmatch(r"0x[0-9a-fA-F]+|0o[0-7]+", text):
        return int(text, 0)
    return text


@dataclass(frozen=True)
class Scalar:
    summary: str
    schema: Schema
    convert: Convert

    def read(self, node: Node, where: str, document: Document) -> Any:
        if not isinstance(node, ScalarNode):
            raise Refused
        return self.convert(node)


def _text(node: ScalarNode) -> str:
    value = resolve(node)
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise Refused
    return value.strip()


def _boolean(node: ScalarNode) -> bool:
    value = resolve(node)
    if not node.style:
        value = _OLD_BOOLEANS.get(node.value.lower(), value)
    if not isinstance(value, bool):
        raise Refused
    return value


def _numeric(kind: type, is_valid: Callable[[float], bool] = math.isfinite) -> Convert:
    def convert(node: ScalarNode) -> Any:
        value = resolve(node)
        # Not `isinstance`, for which `true` is an int.
        if type(value) not in (int, kind) or not is_valid(value):
            raise Refused
        return kind(value)

    return convert


_positive = _numeric(float, lambda value: value > 0)
_count = _numeric(int, lambda value: value > 0)


def _matching(pattern: str) -> Convert:
    def convert(node: ScalarNode) -> str:
        text = _text(node).replace("\\", "/")  # a path may have been written on Windows
        if not re.fullmatch(pattern, text):
            raise Refused
        return text

    return convert


def _proportion(node: ScalarNode) -> float:
    value = 1.0 if resolve(node) == 1 else _fraction(node)
    if not 0 < value <= 1:
        raise Refused
    return value


def _percentile(node: ScalarNode) -> float:
    value: float = _positive(node)
    if value < 1:
        raise Refused(f"`{node.value}` is ambiguous. Write `{value * 100:g}`.")
    if value >= 100:
        raise Refused
    return value


def _date(node: ScalarNode) -> str:
    try:
        return date.fromisoformat(node.value).isoformat()
    except ValueError:
        raise Refused from None


def _version_range(node: ScalarNode) -> str:
    try:
        SpecifierSet(_text(node))
    except InvalidSpecifier:
        raise Refused from None
    return _text(node)


def _command(node: ScalarNode) -> str:
    try:
        if not shlex.split(_text(node)):
            raise Refused
    except ValueError as error:
        raise Refused(f"it can't be split into words: {error}. Check its quotes.") from None
    return _text(node)


def _version(node: ScalarNode) -> int:
    version = int(_count(node))
    if version > SPEC_VERSION:
        cause = f"this torchgate reads versions up to {SPEC_VERSION}, not {node.value}"
        raise Refused(f"{cause}. Upgrade torchgate.")
    return version


def _fraction(node: ScalarNode) -> float:
    if match := re.fullmatch(_PERCENTAGE, node.value):
        return float(Decimal(match[1]) / 100)  # in binary, 7 / 100 and 0.07 might not agree
    value = resolve(node)
    if type(value) not in (int, float) or value < 0:
        raise Refused
    if value >= 1:
        raise Refused(f"`{value}` is ambiguous. Write `{value}%` or `{value / 100:g}`.")
    return float(value)


def _size(node: ScalarNode) -> int:
    match = re.fullmatch(_SIZE, node.value)
    if not match or not 0 < float(match[1]) < _MAX_SIZE_FIGURE:
        raise Refused
    return math.ceil(float(match[1]) * _BYTES[match[2]])


def parameter(node: ScalarNode) -> Any:
    """Reads a factory's argument. Its type is unknown, so `yes` and `no` are ambiguous."""
    if not node.style and node.value.lower() in _OLD_BOOLEANS:
        boolean = str(_OLD_BOOLEANS[node.value.lower()]).lower()
        raise Refused(f"`{node.value}` is ambiguous. Write `{boolean}`, or quote it as text.")
    return resolve(node)


def choice(words: Iterable[str]) -> Scalar:
    by_name = {str(word): word for word in words}

    def convert(node: ScalarNode) -> str:
        if node.value not in by_name:
            raise Refused(f"{_describe(node)} is not valid here. {suggest(node.value, by_name)}")
        return by_name[node.value]

    return Scalar("one of " + ", ".join(by_name), {"enum": list(by_name)}, convert)


def file(*suffixes: str) -> Scalar:
    def convert(node: ScalarNode) -> Path:
        if not _text(node).endswith(suffixes):
            raise Refused
        return Path(_text(node).replace("\\", "/"))

    *others, last = suffixes
    kinds = f"{', '.join(others)} or {last}" if others else last
    return Scalar(f"a {kinds} file", TEXT.schema, convert)


def _pattern(expression: str) -> Schema:
    return {"type": "string", "pattern": f"^{expression}$"}


TEXT = Scalar("text", {"type": "string", "minLength": 1}, _text)
REASON = Scalar("a reason, as text", TEXT.schema, _text)
COMMAND = Scalar("a command", TEXT.schema, _command)
BOOLEAN = Scalar("true or false", {"type": "boolean"}, _boolean)
POSITIVE = Scalar("a number above 0", {"type": "number", "exclusiveMinimum": 0}, _positive)
POSITIVE_OR_NULL = Scalar(
    "a number above 0, or null",
    {"type": ["number", "null"], "exclusiveMinimum": 0},
    lambda node: None if node.value and resolve(node) is None else _positive(node),
)
COUNT = Scalar("a whole number above 0", {"type": "integer", "minimum": 1}, _count)
NUMBER = Scalar("a number", {"type": "number"}, _numeric(float))
SCRIPT = Scalar("file.py or package.module", _pattern(_SCRIPT), _matching(_SCRIPT))
TALLY = Scalar(
    "a whole number from 0", {"type": "integer", "minimum": 0}, _numeric(int, lambda n: n >= 0)
)
INTEGER = Scalar("a whole number", {"type": "integer"}, _numeric(int))
PROPORTION = Scalar(
    "a share such as 99% or 0.99, up to 1",
    {"anyOf": [{"type": "number", "exclusiveMinimum": 0, "maximum": 1}, _pattern(_PERCENTAGE)]},
    _proportion,
)
PERCENTILE = Scalar(
    "a number from 1 to under 100",
    {"type": "number", "minimum": 1, "exclusiveMaximum": 100},
    _percentile,
)
DATE = Scalar("a date such as 2030-12-31", _pattern(r"\d{4}-\d\d-\d\d"), _date)
VERSION_RANGE = Scalar('a range such as ">=2.13,<2.14"', TEXT.schema, _version_range)
VERSION = Scalar("2, or 1", {"enum": [1, 2]}, _version)
FRACTION = Scalar(
    "a share such as 5% or 0.05",
    {"anyOf": [{"type": "number", "minimum": 0, "exclusiveMaximum": 1}, _pattern(_PERCENTAGE)]},
    _fraction,
)
SIZE = Scalar("a size such as 500MB or 4GB", _pattern(_SIZE), _size)
REFERENCE = Scalar(
    "file.py:function or package.module:function", _pattern(_REFERENCE), _matching(_REFERENCE)
)
