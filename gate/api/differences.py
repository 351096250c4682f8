"""How far apart two nested outputs are."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from ..worker.correctness.closeness import chunks, distance
from ..worker.model.leaves import Opaque, Structure, as_tensor, leaves

_RELATIVE_FLOOR = 1e-3
_INCOMPARABLE = {"abs": math.inf, "rel": math.inf, "sum": math.inf, "n": math.inf}


def max_diff(
    expected: Any,
    got: Any,
    verbose: int = 0,
    level: int = 0,
    flatten: bool = False,
    debug_info: Sequence[str] | None = None,
    begin: int = 0,
    end: int = -1,
) -> dict[str, float]:
    """The largest `abs` and `rel` error, the `sum` of the errors, and the `n` elements compared.

    Structures or shapes that differ give inf, and so does a NaN or Inf on one side only. With
    `flatten`, leaves are paired in order, whatever holds them. `begin` and `end` select leaves;
    an `end` of -1 means all. `verbose` prints each leaf's figures, indented by `level`, under the
    lines of `debug_info`.
    """
    wanted, found = _leaves(expected), _leaves(got)
    if len(wanted) != len(found) or not (flatten or wanted.keys() == found.keys()):
        figures = {"structure": _INCOMPARABLE}
    else:
        others = found.values() if flatten else (found[path] for path in wanted)
        pairs = list(zip(wanted, others, strict=True))[begin : None if end == -1 else end]
        figures = {path: _leaf_difference(wanted[path], other) for path, other in pairs}
    if verbose:
        for line in (*(debug_info or ()), *(f"{path}: {f}" for path, f in figures.items())):
            print(f"{'  ' * level}[max_diff] {line}")
    return _combined(figures.values())


def measure_discrepancies(expected: Sequence[Any], outputs: Sequence[Any]) -> dict[str, float]:
    """The figures of `max_diff` over several calls, each of which is a tuple of outputs."""
    return max_diff(list(expected), list(outputs))


def _leaves(value: Any) -> dict[str, Any]:
    found = leaves(value, "output")
    return {path: as_tensor(leaf) for path, leaf in found if type(leaf) is not Structure}


def _leaf_difference(expected: Any, got: Any) -> dict[str, float]:
    if not (isinstance(expected, torch.Tensor) and isinstance(got, torch.Tensor)):
        is_same = type(expected) is type(got) and not isinstance(got, Opaque) and expected == got
        return _combined([]) if is_same else _INCOMPARABLE
    if expected.shape != got.shape:
        return _INCOMPARABLE
    return _combined(_chunk_difference(*pair) for pair in chunks(expected, got))


def _chunk_difference(wanted: torch.Tensor, found: torch.Tensor) -> dict[str, float]:
    wanted, found = wanted.cpu(), found.cpu()
    is_same = (wanted == found) | (wanted.isnan() & found.isnan())
    errors = distance(found, wanted)
    relative = errors / (distance(wanted, wanted.new_zeros(())) + _RELATIVE_FLOOR)
    errors, relative = (
        e.nan_to_num(math.inf, math.inf).where(~is_same, 0) for e in (errors, relative)
    )
    largest = {"abs": float(errors.max()), "rel": float(relative.max())}
    return largest | {"sum": float(errors.sum()), "n": len(errors)}


def _combined(parts: Iterable[dict[str, float]]) -> dict[str, float]:
    total = {"abs": 0.0, "rel": 0.0, "sum": 0.0, "n": 0}
    for part in parts:
        total = {
            key: max(value, part[key]) if key in ("abs", "rel") else value + part[key]
            for key, value in total.items()
        }
    return total
