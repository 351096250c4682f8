"""Parses a spec's text into YAML nodes, and collects the faults that readers find in them.

Unlike loaded values, nodes know their lines and keep duplicate keys, so messages can name both.
"""

import difflib
import gc
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from ... import limits
from ...errors import Fault, InvalidFileError
from ...records import Gap
from ...system.text import read_text

_MERGE_TAG = "tag:yaml.org,2002:merge"
_QUICK_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # libyaml, if PyYAML has it


class Entry(NamedTuple):
    key: Node
    value: Node


@dataclass(frozen=True)
class Document:
    """A spec's nodes, and what has been found in them so far."""

    path: Path
    root: Node
    notes: list[str]  # about how the file was decoded
    faults: list[Fault] = field(default_factory=list)  # these keep the spec from loading
    gaps: list[Gap] = field(default_factory=list)  # settings that can apply to no case

    @classmethod
    def read(cls, path: Path) -> "Document":
        """Parses the file, or raises `InvalidFileError` if it is empty, too large or not YAML."""
        text, notes = read_text(path, limits.SPEC_BYTES)
        return cls(path, _compose(path, text), list(notes))

    @classmethod
    def of_text(cls, path: Path, text: str) -> "Document":
        """Parses a spec that is in no file. Its paths are relative to the folder of `path`."""
        return cls(path, _compose(path, text), [])

    def report(self, node: Node, cause: str) -> None:
        self.faults.append(Fault(line_of(node), cause))

    def entries(self, mapping: MappingNode) -> dict[str, Entry]:
        """Returns a mapping's entries by key. Its own override those that `<<` merges in."""
        merged: dict[str, Entry] = {}
        own: dict[str, Entry] = {}
        for key, value in mapping.value:
            if not isinstance(key, ScalarNode):
                self.report(key, "a key must be text, not a list or a mapping. Put it in quotes.")
            elif key.tag == _MERGE_TAG:
                for source in items_of(value):
                    if isinstance(source, MappingNode):
                        merged = self.entries(source) | merged
                    else:
                        self.report(key, "`<<` merges mappings. Write it as `<<: *anchor`.")
            elif key.value in own:
                first = line_of(own[key.value].key)
                self.report(key, f"duplicate key `{key.value}`, also on line {first}. Keep one.")
            else:
                own[key.value] = Entry(key, value)
        return merged | own


def suggest(word: str, choices: Iterable[str]) -> str:
    """Returns a sentence that offers the nearest choice, or all of them when none is near."""
    choices = list(choices)
    if nearest := difflib.get_close_matches(word.lower(), choices, n=1):
        return f"Did you mean `{nearest[0]}`?"
    return f"Use one of: {', '.join(choices)}."


def items_of(node: Node) -> list[Node]:
    """Returns a list's items. Any other node counts as a list of one."""
    return list(node.value) if isinstance(node, SequenceNode) else [node]


def line_of(node: Node) -> int:
    return int(node.start_mark.line) + 1


def _compose(path: Path, text: str) -> Node:
    try:
        root = _parse(_with_plain_spaces(text))
        if root is not None:
            return root
        fault = Fault(1, "the spec is empty. It needs `models` or `scripts`.")
    except yaml.MarkedYAMLError as error:
        fault = _syntax_fault(error)
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        fault = Fault(line, f"YAML allows no control character U+{error.character:04X}. Remove it.")
    except OverflowError:
        cause = (
            f"the spec has over {limits.SPEC_NODES:,} values or {limits.SPEC_DEPTH} levels, "
            "which is too large or deep, or an alias contains itself. Simplify it."
        )
        fault = Fault(1, cause)
    raise InvalidFileError(path, [fault])


def _parse(text: str) -> Node | None:
    def parse(loader: Any) -> Node | None:
        events = iter(loader(text).get_event, None)
        _check_size(events)
        return yaml.compose(text, loader)

    gc.disable()  # scanning the nodes again and again would triple the time
    try:
        return parse(_QUICK_LOADER)
    except yaml.YAMLError:  # libyaml is quick, but PyYAML's own errors say more
        return parse(yaml.SafeLoader)
    finally:
        gc.enable()


def _with_plain_spaces(text: str) -> str:
    """Replaces no-break spaces, which text pasted from a web page has, except within quotes."""
    plain = text.replace("\N{NO-BREAK SPACE}", " ")
    if plain == text:
        return text
    characters = list(plain)
    for token in yaml.scan(plain, yaml.SafeLoader):
        if isinstance(token, yaml.ScalarToken) and token.style in ("'", '"'):
            quoted = slice(token.start_mark.index, token.end_mark.index)
            characters[quoted] = text[quoted]
    return "".join(characters)


def _syntax_fault(error: yaml.MarkedYAMLError) -> Fault:
    cause = error.problem or ""
    if error.context and error.context_mark:
        cause = f"{error.context} from line {error.context_mark.line + 1}, {cause}"
    remedy = "Indent with spaces." if "'\\t'" in cause else "Check indents, brackets and quotes."
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    return Fault(line, f"not valid YAML: {cause}. {remedy}")


def _check_size(events: Iterable[Any]) -> None:
    """Raises `OverflowError` if the YAML has too many values, with aliases expanded, or levels.

    It runs before any node is built, so that the readers of nodes can safely recurse.
    """
    total = 0.0
    sizes: dict[str | None, float] = {}  # the number of values under each anchor
    weights = [1.0]  # what one item counts for, at each level that is open
    opened: list[tuple[str | None, float]] = []  # each open level's anchor, and `total` before it
    for event in events:
        kind = type(event)
        if kind is yaml.ScalarEvent:
            total += weights[-1]
        elif kind is yaml.AliasEvent:
            total += sizes.get(event.anchor, weights[-1])
        elif kind in (yaml.SequenceStartEvent, yaml.MappingStartEvent):
            if len(opened) > limits.SPEC_DEPTH:
                raise OverflowError
            opened.append((event.anchor, total))
            total += weights[-1]
            # A key doesn't count, so a mapping's scalars weigh half.
            weights.append(0.5 if kind is yaml.MappingStartEvent else 1.0)
            sizes[event.anchor] = math.inf  # until it ends, so an alias to itself overflows
        elif kind in (yaml.SequenceEndEvent, yaml.MappingEndEvent):
            weights.pop()
            anchor, start = opened.pop()
            sizes[anchor] = total - start
        if total > limits.SPEC_NODES:
            raise OverflowError
