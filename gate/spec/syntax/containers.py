"""Defines the kinds of list and mapping that a spec can hold.

Each is a `ValueKind`: it has a `summary` for messages, a JSON `schema`, and `read`, which turns a
YAML node into a value. `read` raises `Refused` if the node has the wrong shape, and reports faults
in its parts to the document, under `where`, the node's dotted path.
"""

import re
from dataclasses import dataclass, field
from typing import Any

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from .document import Document, Entry, items_of, suggest
from .scalars import Refused, Scalar, Schema, ValueKind, choice, parameter, read_or_report


@dataclass(frozen=True)
class Key:
    """An option's one declaration, for its parsing, default, JSON Schema and reference entry."""

    kind: ValueKind
    doc: str
    default: Any = None
    required: bool = False

    @property
    def schema(self) -> Schema:
        schema = self.kind.schema | {"description": self.doc}
        if self.default is not None:
            schema["default"] = self.default
        return schema


@dataclass(frozen=True)
class Settings:
    """A section as read. Indexing gives a key's value, or its default."""

    keys: dict[str, Key]
    given: dict[str, Any] = field(default_factory=dict)  # a value that was refused is None
    entries: dict[str, Entry] = field(default_factory=dict)  # the YAML nodes, for their lines

    @property
    def first_key(self) -> Node:
        """Returns the node at which to report a fault of the section as a whole."""
        return next(iter(self.entries.values())).key

    def __getitem__(self, name: str) -> Any:
        value = self.given.get(name)
        return self.keys[name].default if value is None else value


@dataclass(frozen=True)
class Section:
    """A mapping with declared keys."""

    keys: dict[str, Key]
    summary = "a mapping"

    @property
    def schema(self) -> Schema:
        required = [name for name, key in self.keys.items() if key.required]
        properties = {name: key.schema for name, key in self.keys.items()}
        return {
            "type": "object" if required else ["object", "null"],
            "properties": properties,
            "required": required,
            "additionalProperties": False,
        }

    def read(self, node: Node, where: str, document: Document) -> Settings:
        if isinstance(node, MappingNode):
            entries = document.entries(node)
        elif node.value in ("", "~", "null"):
            entries = {}
        else:
            raise Refused
        prefix = f"{where}: " if where else ""
        given = {}
        for name, entry in entries.items():
            if name in self.keys:
                path = f"{where}.{name}" if where else name
                given[name] = read_or_report(self.keys[name].kind, entry.value, path, document)
            else:
                hint = suggest(name, self.keys)
                document.report(entry.key, f"{prefix}unknown key `{name}`. {hint}")
        for name, key in self.keys.items():
            if key.required and name not in entries:
                document.report(node, f"{prefix}`{name}` is missing. Add it: {key.kind.summary}.")
        return Settings(self.keys, given, entries)


@dataclass(frozen=True)
class Named:
    """Sections under names that the user picks, freely or from `names`."""

    section: Section
    names: tuple[str, ...] = ()
    pattern: str = ""  # of further names
    summary = "a mapping of names to settings"

    @property
    def schema(self) -> Schema:
        schema = {"type": "object", "minProperties": 1, "additionalProperties": self.section.schema}
        if self.names:
            allowed = [choice(self.names).schema]
            if self.pattern:
                allowed.append({"pattern": f"^{self.pattern}$"})
            schema["propertyNames"] = {"anyOf": allowed}
        return schema

    def read(self, node: Node, where: str, document: Document) -> dict[str, Settings]:
        entries = document.entries(node) if isinstance(node, MappingNode) else {}
        if not entries:
            raise Refused
        sections = {}
        for name, entry in entries.items():
            if self.names and not (name and re.fullmatch(self.pattern, name)):
                read_or_report(choice(self.names), entry.key, where, document)
            elif not name or name != name.strip() or not name.isprintable():
                document.report(entry.key, f"{where}: {name!r} can't be a name. Use visible text.")
            settings = read_or_report(self.section, entry.value, f"{where}.{name}", document)
            sections[name] = settings or Settings(self.section.keys)
        return sections


@dataclass(frozen=True)
class OneOrMore:
    """A list without repeats, or its only item."""

    item: Scalar

    @property
    def summary(self) -> str:
        return f"{self.item.summary}, or a list of them"

    @property
    def schema(self) -> Schema:
        several = {"type": "array", "items": self.item.schema, "minItems": 1, "uniqueItems": True}
        return {"anyOf": [self.item.schema, several]}

    def read(self, node: Node, where: str, document: Document) -> tuple[Any, ...]:
        if isinstance(node, MappingNode) or not node.value:
            raise Refused
        values = []
        for item in items_of(node):
            value = read_or_report(self.item, item, where, document)
            if value in values:
                document.report(item, f"{where}: `{value}` is listed twice. Keep one.")
            elif value is not None:
                values.append(value)
        return tuple(values)


@dataclass(frozen=True)
class Sections:
    """A list of sections, or its only one."""

    section: Section
    summary = "a mapping, or a list of them"

    @property
    def schema(self) -> Schema:
        return {"anyOf": [self.section.schema, {"type": "array", "items": self.section.schema}]}

    def read(self, node: Node, where: str, document: Document) -> list[Settings]:
        items = items_of(node)
        sections = (read_or_report(self.section, item, where, document) for item in items)
        return [section for section in sections if section]


@dataclass(frozen=True)
class Lookup:
    """A mapping between single values. With `otherwise`, a lone value stands under that key."""

    key: Scalar
    value: Scalar
    summary: str
    otherwise: str | None = None

    @property
    def schema(self) -> Schema:
        mapping = {
            "type": "object",
            "minProperties": 1,
            "propertyNames": self.key.schema,
            "additionalProperties": self.value.schema,
        }
        return {"anyOf": [mapping, self.value.schema]} if self.otherwise else mapping

    def read(self, node: Node, where: str, document: Document) -> dict[str, Any]:
        if self.otherwise and isinstance(node, ScalarNode):
            return {self.otherwise: self.value.read(node, where, document)}
        if not isinstance(node, MappingNode) or not node.value:
            raise Refused
        mapping = {}
        for name, entry in document.entries(node).items():
            key = read_or_report(self.key, entry.key, where, document)
            mapping[key] = read_or_report(self.value, entry.value, f"{where}.{name}", document)
        return mapping


class Data:
    """Any value that JSON can carry to a factory."""

    summary = "plain data"

    @property
    def schema(self) -> Schema:
        return {}

    def read(self, node: Node, where: str, document: Document) -> Any:
        if isinstance(node, ScalarNode):
            return parameter(node)
        if isinstance(node, SequenceNode):
            return [read_or_report(self, item, where, document) for item in node.value]
        assert isinstance(node, MappingNode)
        return {
            name: read_or_report(self, entry.value, f"{where}.{name}", document)
            for name, entry in document.entries(node).items()
        }


class Arguments:
    """Plain data under names."""

    summary = "a mapping of names to values"

    @property
    def schema(self) -> Schema:
        return {"type": "object"}

    def read(self, node: Node, where: str, document: Document) -> Any:
        if not isinstance(node, MappingNode):
            raise Refused
        return Data().read(node, where, document)


@dataclass(frozen=True)
class Parameters:
    """A mapping of argument names to the values that each takes, one for each case."""

    are_options: bool = False  # of a command line, whose names may have hyphens
    summary = "a mapping of argument names to values"

    @property
    def schema(self) -> Schema:
        return {"type": "object"}

    def read(self, node: Node, where: str, document: Document) -> dict[str, list[Any]]:
        if not isinstance(node, MappingNode):
            raise Refused
        parameters = {}
        for name, entry in document.entries(node).items():
            value = read_or_report(Data(), entry.value, f"{where}.{name}", document)
            identifier = re.sub(r"(?<=\w)[-.]", "_", name) if self.are_options else name
            if not identifier.isidentifier():
                kind = "an option's name without its `--`" if self.are_options else "a Python name"
                document.report(entry.key, f"{where}: `{name}` is not {kind}. Rename it.")
            if value == []:
                cause = "an empty list gives no cases. For the empty list itself, write `[[]]`."
                document.report(entry.value, f"{where}.{name}: {cause}")
            parameters[name] = value if isinstance(value, list) else [value]
        return parameters
