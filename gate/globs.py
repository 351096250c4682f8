"""Patterns in which only `*` and `?` are wildcards, since ids and paths hold brackets."""

import re


def expression(glob: str) -> str:
    return re.escape(glob).replace(r"\*", ".*").replace(r"\?", ".")


def is_selected(globs: tuple[str, ...], *names: str) -> bool:
    """Whether a glob matches one of a thing's names. No globs at all select everything."""
    return not globs or any(re.fullmatch(expression(g), name) for g in globs for name in names)
