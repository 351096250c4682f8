"""Refuses a spec that has too many cases, by counting them without making them.

Lists of parameters multiply, so a short spec can ask for more cases than fit in memory.
"""

import math

from yaml import MappingNode, Node, SequenceNode

from .. import limits
from ..errors import Fault, InvalidFileError
from .syntax.containers import Settings
from .syntax.document import Document, Entry, line_of


def check_size(document: Document) -> None:
    """Raises, before any value is read, if the parameters alone make too many cases."""
    total = 0
    for section in ("models", "scripts"):
        for name, entry in _entries_under(document.root, section, document):
            params = [param.value for param in _entries_under(entry, "params", document)]
            lengths = [len(node.value) for node in params if isinstance(node, SequenceNode)]
            total += math.prod(lengths)
            if total > limits.CASES:
                cause = f"{section}.{name.value}: {_too_many(total)}"
                raise InvalidFileError(document.path, [Fault(line_of(name), cause)])


def has_room(entry: Settings, variants: int, so_far: int, where: str, document: Document) -> bool:
    """Returns whether a model or script fits beside `so_far` cases, and reports a fault if not.

    `variants` is the number of its cases for each combination of its parameters.
    """
    params = entry["params"] or {}
    total = so_far + variants * math.prod(len(values) for values in params.values())
    if total <= limits.CASES:
        return True
    document.report(entry.first_key, f"{where}: {_too_many(total)}")
    return False


def _entries_under(node: Node, key: str, document: Document) -> list[Entry]:
    """Returns the entries of the mapping `node[key]`, or none if there is no such mapping."""
    if not isinstance(node, MappingNode):
        return []
    entry = document.entries(node).get(key)
    if not entry or not isinstance(entry.value, MappingNode):
        return []
    return [Entry(name, value) for name, value in entry.value.value]


def _too_many(cases: int) -> str:
    return f"with it, {cases:,} cases are past the limit of {limits.CASES:,}. Use fewer values."
