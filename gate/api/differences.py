"""Measures how far apart two nested outputs are.

An output's leaves are the tensors, arrays and plain values inside its containers. Each has a path,
such as `output[0].logits`, by which it is paired with a leaf of the other output.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch

from ..worker.correctness.closeness import chunks, distance
from ..worker.model.leaves import Opaque, Structure, as_tensor, leaves

# `rel` is |difference| / (|expected| + this), so that it stays finite at zero. The value is that of
# `max_diff` in the package experimental_experiment, so that the figures agree.
_RELATIVE_FLOOR = 1e-3


class _Errors(NamedTuple):
    """The fields are the keys of the dict that `max_diff` returns."""

    abs: float  # the largest absolute error
    rel: float  # the largest relative error
    sum: float  # of the absolute errors
    n: float  # how many elements were compared


_NO_ERRORS = _Errors(abs=0.0, rel=0.0, sum=0.0, n=0)
_INCOMPARABLE = _Errors(abs=math.inf, rel=math.inf, sum=math.inf, n=math.inf)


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
    """Returns the largest `abs` and `rel` error, the errors' `sum`, and the `n` elements compared.

    Structures or shapes that differ give inf, and so does a NaN or Inf on one side only. With
    `flatten`, leaves are paired in order, whatever holds them. `begin` and `end` select leaves;
    an `end` of -1 means all. `verbose` prints each leaf's figures, indented by `level`, under the
    lines of `debug_info`.
    """
    expected_leaves = _leaves_by_path(expected)
    got_leaves = _leaves_by_path(got)
    if flatten and len(got_leaves) == len(expected_leaves):
        got_leaves = dict(zip(expected_leaves, got_leaves.values(), strict=True))

    if got_leaves.keys() == expected_leaves.keys():
        stop = None if end == -1 else end
        paths = list(expected_leaves)[begin:stop]
        errors = {path: _leaf_errors(expected_leaves[path], got_leaves[path]) for path in paths}
    else:
        errors = {"structure": _INCOMPARABLE}

    if verbose:
        lines = list(debug_info or ())
        lines += [f"{path}: {figures._asdict()}" for path, figures in errors.items()]
        indent = "  " * level
        for line in lines:
            print(f"{indent}[max_diff] {line}")
    return _combine(errors.values())._asdict()


def measure_discrepancies(expected: Sequence[Any], outputs: Sequence[Any]) -> dict[str, float]:
    """Returns the figures of `max_diff` over several calls, each of which is a tuple of outputs."""
    return max_diff(list(expected), list(outputs))


def _leaves_by_path(output: Any) -> dict[str, Any]:
    # The containers themselves are left out, so that a list and a tuple count as alike.
    return {
        path: as_tensor(leaf)
        for path, leaf in leaves(output, "output")
        if type(leaf) is not Structure
    }


def _leaf_errors(expected: Any, got: Any) -> _Errors:
    if isinstance(expected, torch.Tensor) and isinstance(got, torch.Tensor):
        if expected.shape != got.shape:
            return _INCOMPARABLE
        return _combine(_chunk_errors(*pair) for pair in chunks(expected, got))
    # An opaque value can't be read, so nothing shows that it is equal.
    if type(expected) is type(got) and not isinstance(got, Opaque) and expected == got:
        return _NO_ERRORS
    return _INCOMPARABLE


def _chunk_errors(expected: torch.Tensor, got: torch.Tensor) -> _Errors:
    """Compares two flat pieces of tensors, small enough to work on in memory."""
    expected = expected.cpu()
    got = got.cpu()
    is_same = (expected == got) | (expected.isnan() & got.isnan())
    absolute = distance(got, expected)
    magnitude = distance(expected, expected.new_zeros(()))
    relative = absolute / (magnitude + _RELATIVE_FLOOR)
    absolute = _resolve_nan(absolute, is_same)
    relative = _resolve_nan(relative, is_same)
    return _Errors(
        abs=float(absolute.max()),
        rel=float(relative.max()),
        sum=float(absolute.sum()),
        n=len(absolute),
    )


def _resolve_nan(errors: torch.Tensor, is_same: torch.Tensor) -> torch.Tensor:
    """Makes a NaN error zero where both sides have the same NaN or Inf, and infinite elsewhere."""
    return errors.nan_to_num(nan=math.inf, posinf=math.inf).where(~is_same, 0)


def _combine(parts: Iterable[_Errors]) -> _Errors:
    total = _NO_ERRORS
    for part in parts:
        total = _Errors(
            abs=max(total.abs, part.abs),
            rel=max(total.rel, part.rel),
            sum=total.sum + part.sum,
            n=total.n + part.n,
        )
    return total
