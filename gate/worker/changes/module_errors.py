"""Measures each submodule's own rounding error, apart from the error that it inherits.

At depth, honest rounding grows until it hides a layer that has lost its precision. So the model
runs twice: in the case's own dtype (*native*), and in a wider one. After every submodule, the wide
run's result is compared with the native one and replaced by it, so each error starts from nothing.
"""

import functools
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import _disable_current_modes

from ..correctness.closeness import CHUNK, MASK_CEILING, distance
from ..correctness.rules import Rules
from ..model.copies import Copy
from ..model.leaves import is_inexact, leaves
from ..model.precision import widened
from ..model.randomness import seed_all
from ..model.snapshot import Role
from ..model.state import find_state, storage_of
from .exchange import Entry, Reader, Writer
from .runs import Runs, forward_workload
from .weights import parent_path

# How many times the base's error is clearly more. Fusing or splitting kernels gives up to about 4.
ALLOWED_FACTOR = 8.0
# An error that always passes: above float32's rounding in any order, and below one cast to float16.
_NEGLIGIBLE = 5e-5
# The quantile of the rows' errors that counts. A choice: a near tie may ruin the other rows.
_ROW_QUANTILE = 0.75
_LEAST_ELEMENTS = 16  # a choice: the error of fewer is mostly chance

# Takes a submodule's path, the number of its call and its output. As a forward hook does, it may
# return another output.
_Visitor = Callable[[str, int, Any], Any]


class PrecisionLoss(NamedTuple):
    path: str  # of the submodule, or "" for the model's own code
    error: float
    base_error: float


def module_errors(runs: Runs, precision: torch.dtype) -> dict[str, float]:
    """Returns the errors by path, in the order in which modules return. The model's own is last."""
    errors: dict[str, float] = {}
    native_outputs: dict[tuple[str, int], list[Entry]] = {}
    with tempfile.TemporaryDirectory() as folder:  # all of a model's activations may be large
        writer = Writer.create(Path(folder))
        reader = Reader(Path(folder))

        def save(path: str, number: int, output: Any) -> None:
            native_outputs[path, number] = [writer.write_tensor(part) for part in _floats(output)]

        def measure_and_replace(path: str, number: int, output: Any) -> Any:
            entries = native_outputs.get((path, number), [])
            replacements = {}
            for exact, entry in zip(_floats(output), entries, strict=False):
                native = reader.read(entry)
                if native.shape == exact.shape:
                    error = _error(native, exact.detach().cpu())
                    errors[path] = max(errors.get(path, 0.0), error)
                    replacements[id(exact)] = torch.empty_like(exact).copy_(native)
            return _replaced(output, replacements)

        _visit_forward_pass(runs, None, save)
        writer.finish()
        _visit_forward_pass(runs, precision, measure_and_replace)
    return errors


def first_loss(errors: dict[str, float], base_errors: dict[str, float]) -> PrecisionLoss | None:
    """Returns the first module whose error is clearly above that of any related one on the base."""
    for path, error in errors.items():
        related = [old for other, old in base_errors.items() if _is_related(other, path)]
        base_error = max(related or base_errors.values(), default=error)
        if error > max(ALLOWED_FACTOR * base_error, _NEGLIGIBLE):
            return PrecisionLoss(path, error, max(base_error, _NEGLIGIBLE / ALLOWED_FACTOR))
    return None


def _is_related(other: str, path: str) -> bool:
    """Tells whether code may have moved into the module at `path` from the `other` one."""
    is_inside = not path or other.startswith(f"{path}.")
    is_parent = other == parent_path(path)
    is_itself_or_sibling = parent_path(other) == parent_path(path)
    return is_inside or is_parent or is_itself_or_sibling


def _visit_forward_pass(runs: Runs, precision: torch.dtype | None, visit: _Visitor) -> None:
    """Calls a fresh copy once, natively or in `precision`, and visits each module's output."""
    copy = runs.copy(precision)
    case = replace(runs.case, autocast=None) if precision else runs.case
    side = forward_workload(copy, case)
    seed_all(1)
    widening = widened(precision) if precision else nullcontext()
    with _visiting_submodules(copy, visit), runs.drawing(copy), side.context(), widening:
        output = side.call(copy.samples[0])
    rules = Rules(case)
    compared = [
        leaf
        for path, leaf in leaves(output, "output", is_sorted=True)
        if not rules.ignores(Role.OUTPUT, path)
    ]
    visit("", 1, compared)


@contextmanager
def _visiting_submodules(copy: Copy, visit: _Visitor) -> Iterator[None]:
    call_counts: Counter[str] = Counter()

    def after_forward(path: str, module: object, args: object, output: Any) -> Any:
        call_counts[path] += 1
        with _disable_current_modes():
            return visit(path, call_counts[path], output)

    hooks = [
        module.register_forward_hook(functools.partial(after_forward, path))
        for path, module in find_state(copy.model).modules.items()
        if path and not isinstance(module, torch.jit.ScriptModule)
    ]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()


def _floats(output: Any) -> list[torch.Tensor]:
    """Returns the float tensors in tuples, lists and dicts.

    Other objects stay closed, since a cache holds what earlier layers did.
    """
    if isinstance(output, tuple | list | dict):
        items = output.values() if isinstance(output, dict) else output
        return [tensor for item in items for tensor in _floats(item)]
    return [output] if is_inexact(output) and storage_of(output) else []


def _replaced(output: Any, replacements: dict[int, torch.Tensor]) -> Any:
    """Replaces plain tensors by their ids, also within plain tuples and lists."""
    if type(output) in (tuple, list):
        return type(output)(_replaced(item, replacements) for item in output)
    if type(output) is torch.Tensor:
        return replacements.get(id(output), output)
    return output


def _error(native: torch.Tensor, exact: torch.Tensor) -> float:
    """Returns the error that most rows stay under, relative to the tensor's size.

    It is never below that of rounding the exact result once.
    """
    one_rounding = torch.finfo(native.dtype).eps / 4  # on average, half of the most that it can be
    if exact.numel() < _LEAST_ELEMENTS:
        return one_rounding
    row_length = exact.size(-1)
    step = exact.numel() // CHUNK + 1
    native = native.reshape(-1, row_length)[::step]
    exact = exact.reshape(-1, row_length)[::step]
    is_counted = native.isfinite() & exact.isfinite() & (exact.real > MASK_CEILING)
    size = float(exact.where(is_counted, 0).abs().double().square().mean().sqrt())
    if not size:
        return one_rounding
    row_errors = distance(native, exact).where(is_counted, 0).square().mean(1).sqrt()
    return max(one_rounding, float(row_errors.quantile(_ROW_QUANTILE)) / size)
