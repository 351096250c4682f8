"""Fills the templates here. A value is escaped for the file's language, unless it is `Code`."""

import json
import re
from pathlib import Path

import jinja2


class Code(str):
    """Text that is already in the template's language."""


def render(template: str, /, **values: object) -> str:
    escape = {".py": repr, ".yaml": _yaml, ".yml": _yaml}.get(Path(template).suffix)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        autoescape=not escape,
        finalize=escape and (lambda value: value if isinstance(value, Code) else escape(value)),
    )
    return environment.get_template(f"{template}.jinja").render(values)


def _yaml(value: object) -> str:
    is_plain = isinstance(value, str) and re.fullmatch(
        r"(?!(?i:null|true|false)$)[A-Za-z][\w./@:-]*\w", value
    )
    return str(value) if is_plain else json.dumps(value)
