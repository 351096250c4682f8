"""The product of a sweep's values."""

import itertools
import math
from argparse import Namespace
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from ... import limits

Config = dict[str, Any]


def multi_run(kwargs: Namespace | Mapping[str, Any]) -> bool:
    """Whether any argument has several values."""
    return any(len(_values(value)) > 1 for value in _as_dict(kwargs).values())


def make_configs(
    kwargs: Namespace | Mapping[str, Any],
    drop: Collection[str] | None = None,
    replace: Mapping[str, Any] | None = None,
    last: Sequence[str] | None = None,
    filter_function: Callable[[Config], bool] | None = None,
) -> list[Config]:
    """Text with commas is several values. The last key changes fastest, or those in `last` do."""
    given = {
        name: (replace or {}).get(name, value)
        for name, value in _as_dict(kwargs).items()
        if name not in (drop or ())
    }
    for name in filter(given.__contains__, last or ()):
        given[name] = given.pop(name)
    choices = list(map(_values, given.values()))
    if (size := math.prod(map(len, choices))) > limits.CASES:
        raise ValueError(f"{size:,} configurations are over the limit of {limits.CASES:,}")
    configs = (dict(zip(given, values, strict=True)) for values in itertools.product(*choices))
    return [config for config in configs if not filter_function or filter_function(config)]


def _as_dict(kwargs: Namespace | Mapping[str, Any]) -> Mapping[str, Any]:
    return vars(kwargs) if isinstance(kwargs, Namespace) else kwargs


def _values(value: Any) -> list[Any]:
    return value.split(",") if isinstance(value, str) else [value]
