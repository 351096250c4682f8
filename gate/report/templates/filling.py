"""Fills the templates here. A value is escaped for the file's language, unless it is `Code`."""

import json
import re
from pathlib import Path

import jinja2


class Code(str):
    """Text that is already in the template's language."""


def render(template: str, /, **values: object) -> str:
    """Fills `TEMPLATE.jinja`. Its suffix says whether it is Python, YAML, or else HTML."""
    to_literal = {".py": repr, ".yaml": _yaml, ".yml": _yaml}.get(Path(template).suffix)

    def finalize(value: object) -> object:
        if to_literal is None or isinstance(value, Code):
            return value
        return to_literal(value)

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        autoescape=to_literal is None,
        finalize=finalize,
    )
    return environment.get_template(f"{template}.jinja").render(values)


def _yaml(value: object) -> str:
    """Returns a value as YAML: a plain word as it is, and anything else in JSON's syntax."""
    is_plain = isinstance(value, str) and re.fullmatch(
        r"(?!(?i:null|true|false)$)[A-Za-z][\w./@:-]*\w", value
    )
    return str(value) if is_plain else json.dumps(value)
