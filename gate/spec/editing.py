"""Adds a model or a script to a spec's text, and leaves the rest of it as it is."""

import textwrap

import yaml

# What a spec raises here if it isn't YAML, or isn't made of the mappings that a spec has.
_UNEXPECTED_LAYOUT = (yaml.YAMLError, AttributeError, IndexError, TypeError, ValueError)


def with_entry(spec: str, entry: str, section: str = "models") -> str | None:
    """Returns the spec with `entry` in a section, or None if there is no safe place for it.

    The edit is made in the text, to keep comments. Parsing the result proves that it is right.
    """
    try:
        before = yaml.safe_load(spec)
        if not isinstance(before, dict):
            return None
        edited = _insert(spec, entry, section)
        entries = before.get(section, {}) | yaml.safe_load(entry)
        wanted = before | {section: entries}
        return edited if yaml.safe_load(edited) == wanted else None
    except _UNEXPECTED_LAYOUT:
        return None


def _insert(spec: str, entry: str, section: str) -> str:
    """Puts the entry after the section's last one, or else in a new section at the end."""
    root = yaml.compose(spec, yaml.SafeLoader)
    assert root
    entries = next((value for key, value in root.value if key.value == section), None)
    lines = spec.splitlines(keepends=True)
    if entries:
        position = _last_line(entries) + 1
        first_name, _ = entries.value[0]
        added = textwrap.indent(entry, " " * first_name.start_mark.column)
    else:
        position = len(lines)
        added = f"{section}:\n" + textwrap.indent(entry, "  ")
    newline = "\r\n" if "\r\n" in spec else "\n"
    above = "".join(lines[:position]).removesuffix(newline) + newline
    below = "".join(lines[position:])
    return above + added.replace("\n", newline) + below


def _last_line(node: yaml.Node) -> int:
    """Returns the index of the line on which a node's last value ends.

    A block's own end mark won't do, since it lies past the comments that follow the block.
    """
    if isinstance(node, yaml.ScalarNode) or getattr(node, "flow_style", False):
        line = int(node.end_mark.line)
        ends_with_newline = node.end_mark.column == 0
        return line - 1 if ends_with_newline else line
    if isinstance(node, yaml.MappingNode):
        _, last_value = node.value[-1]
        return _last_line(last_value)
    return _last_line(node.value[-1])
