"""Adds a model to a spec's text, and leaves the rest of it as it is."""

import textwrap

import yaml


def with_model(spec: str, entry: str) -> str | None:
    """`entry` is the model's YAML. None if the spec is laid out so that it has no safe place."""
    try:
        before, root = yaml.safe_load(spec), yaml.compose(spec, yaml.SafeLoader)
        assert root
        models = next((value for key, value in root.value if key.value == "models"), None)
        lines = spec.splitlines(keepends=True)
        if models:
            end, indent = _last_line(models) + 1, models.value[0][0].start_mark.column
        else:
            end, indent, entry = len(lines), 0, f"models:\n{textwrap.indent(entry, '  ')}"
        newline = "\r\n" if "\r\n" in spec else "\n"
        added = textwrap.indent(entry, " " * indent).replace("\n", newline)
        text = "".join(lines[:end]).removesuffix(newline) + newline + added + "".join(lines[end:])
        new = yaml.safe_load(entry) if models else yaml.safe_load(entry)["models"]
        wanted = before | {"models": before.get("models", {}) | new}
        return text if yaml.safe_load(text) == wanted else None
    except (yaml.YAMLError, AssertionError, AttributeError, IndexError, TypeError, ValueError):
        return None


def _last_line(node: yaml.Node) -> int:
    """A block's own end lies past the comments that follow it."""
    if isinstance(node, yaml.ScalarNode) or getattr(node, "flow_style", False):
        return int(node.end_mark.line - (not node.end_mark.column))
    last = node.value[-1]
    return _last_line(last[1] if isinstance(node, yaml.MappingNode) else last)
