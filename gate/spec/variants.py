"""Multiplies an entry's `params` into its variants, each of which has a title of its own."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

from .syntax.containers import Settings


def variants_of(name: str, entry: Settings) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each combination of parameters after its title, such as `bert[batch_size=8]`."""
    parameters = dict(sorted((entry["params"] or {}).items()))
    for values in itertools.product(*parameters.values()):
        params = dict(zip(parameters, values, strict=True))
        label = ",".join(f"{key}={_spell(value)}" for key, value in params.items())
        title = f"{name}[{label}]" if label else name
        yield title, params


def _spell(value: Any) -> str:
    if isinstance(value, str) and value.isprintable():
        return value
    return json.dumps(value, separators=(",", ":"), sort_keys=True)
