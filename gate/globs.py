"""Patterns in which only `*` and `?` are wildcards, since ids and paths hold brackets."""

import re


def expression(glob: str) -> str:
    """Translates a glob into a regular expression."""
    return re.escape(glob).replace(r"\*", ".*").replace(r"\?", ".")


def is_selected(globs: tuple[str, ...], *names: str) -> bool:
    """Returns whether a glob matches one of the names. An empty `globs` selects everything."""
    if not globs:
        return True
    return any(re.fullmatch(expression(glob), name) for glob in globs for name in names)
