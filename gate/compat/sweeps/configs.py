"""Expands a sweep's arguments into configurations, each of which has one value for each name.

Text with commas is several values. The public signatures are those of `bench_run`.
"""

import itertools
import math
from argparse import Namespace
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from ... import limits

Config = dict[str, Any]


def multi_run(kwargs: Namespace | Mapping[str, Any]) -> bool:
    """Returns whether any argument has several values."""
    return any(len(_values(value)) > 1 for value in _as_dict(kwargs).values())


def make_configs(
    kwargs: Namespace | Mapping[str, Any],
    drop: Collection[str] | None = None,
    replace: Mapping[str, Any] | None = None,
    last: Sequence[str] | None = None,
    filter_function: Callable[[Config], bool] | None = None,
) -> list[Config]:
    """Returns every combination of the arguments' values. Text with commas is several values.

    Names in `drop` are left out, and those in `replace` get its value. The last name changes
    fastest, or those in `last` do. Only the combinations that `filter_function` accepts are kept.
    """
    replacements = replace or {}
    dropped = drop or ()
    given = {
        name: replacements.get(name, value)
        for name, value in _as_dict(kwargs).items()
        if name not in dropped
    }
    for name in last or ():
        if name in given:
            given[name] = given.pop(name)  # moves it to the end
    choices = [_values(value) for value in given.values()]
    size = math.prod(len(values) for values in choices)
    if size > limits.CASES:
        raise ValueError(f"{size:,} configurations are over the limit of {limits.CASES:,}")
    configs = (dict(zip(given, values, strict=True)) for values in itertools.product(*choices))
    return [config for config in configs if not filter_function or filter_function(config)]


def _as_dict(kwargs: Namespace | Mapping[str, Any]) -> Mapping[str, Any]:
    return vars(kwargs) if isinstance(kwargs, Namespace) else kwargs


def _values(value: Any) -> list[Any]:
    return value.split(",") if isinstance(value, str) else [value]
