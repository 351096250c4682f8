"""Each submodule's own rounding error, apart from what it inherits.

At depth, honest rounding grows until it hides a layer that has lost its precision. So the wide run
is given the native run's result after every submodule, and each error starts from nothing.
"""

import functools
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
from .runs import Runs

# How many times the base's error is clearly more. Fusing or splitting kernels gives up to about 4.
_FACTOR = 8.0
_NEGLIGIBLE = 5e-5  # above float32's rounding in any order, and below one cast to float16
_MOST_ROWS = 0.75  # the share that counts, as a tie that rounding decides may ruin the others
_LEAST_ELEMENTS = 16

Visitor = Callable[[str, int, Any], Any]  # takes a path, the number of the call, and its output


class Loss(NamedTuple):
    path: str
    now: float
    before: float
    allowed: float = _FACTOR


def module_errors(runs: Runs, precision: torch.dtype) -> dict[str, float]:
    """By the submodules' paths, in the order in which they return. The model's own is last."""
    errors: dict[str, float] = {}
    entries: dict[tuple[str, int], list[Entry]] = {}
    with tempfile.TemporaryDirectory() as folder:
        writer, reader = Writer(Path(folder)), Reader(Path(folder))

        def keep(path: str, number: int, output: Any) -> None:
            entries[path, number] = list(map(writer.tensor, _floats(output)))

        def measure(path: str, number: int, output: Any) -> Any:
            replacements = {}
            for exact, entry in zip(_floats(output), entries.get((path, number), ()), strict=False):
                if (native := reader.value(entry)).shape == exact.shape:
                    errors[path] = max(errors.get(path, 0.0), _error(native, exact.detach().cpu()))
                    replacements[id(exact)] = torch.empty_like(exact).copy_(native)
            return _replaced(output, replacements)

        _call(runs, runs.copy(), keep, None)
        writer.finish()
        _call(runs, runs.copy(precision), measure, precision)
    return errors


def first_loss(now: dict[str, float], before: dict[str, float]) -> Loss | None:
    """Code may move between a module, its parent and its neighbours, so all of those count."""
    for path, error in now.items():
        parent = path.rpartition(".")[0]
        related = [
            old
            for other, old in before.items()
            if not path
            or other.startswith(f"{path}.")
            or parent in (other, other.rpartition(".")[0])
        ]
        usual = max(related or before.values(), default=error)
        if error > max(_FACTOR * usual, _NEGLIGIBLE):
            return Loss(path, error, max(usual, _NEGLIGIBLE / _FACTOR))
    return None


def _call(runs: Runs, copy: Copy, visit: Visitor, precision: torch.dtype | None) -> None:
    """One forward pass."""
    case = replace(runs.case, autocast=None) if precision else runs.case
    side = runs.forward_only(copy, case)
    seed_all(1)
    with _visiting(copy, visit), runs.drawing(copy), side.context():
        if precision:
            with widened(precision):
                output = side.call(copy.samples[0])
        else:
            output = side.call(copy.samples[0])
    rules = Rules(case)
    found = leaves(output, "output", is_sorted=True)
    visit("", 1, [leaf for path, leaf in found if not rules.ignores(Role.OUTPUT, path)])


@contextmanager
def _visiting(copy: Copy, visit: Visitor) -> Iterator[None]:
    numbers: Counter[str] = Counter()

    def after(path: str, module: object, args: object, output: Any) -> Any:
        numbers[path] += 1
        with _disable_current_modes():
            return visit(path, numbers[path], output)

    hooks = [
        module.register_forward_hook(functools.partial(after, path))
        for path, module in find_state(copy.model).modules.items()
        if path and not isinstance(module, torch.jit.ScriptModule)
    ]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()


def _floats(output: Any) -> list[torch.Tensor]:
    """Those that are returned plainly. A cache holds what earlier layers did."""
    if isinstance(output, tuple | list | dict):
        items = output.values() if isinstance(output, dict) else output
        return [tensor for item in items for tensor in _floats(item)]
    return [output] if is_inexact(output) and storage_of(output) else []


def _replaced(output: Any, replacements: dict[int, torch.Tensor]) -> Any:
    if type(output) in (tuple, list):
        return type(output)(_replaced(item, replacements) for item in output)
    return replacements.get(id(output), output) if type(output) is torch.Tensor else output


def _error(native: torch.Tensor, exact: torch.Tensor) -> float:
    """That of most rows, relative to the tensor's size. It is at least one rounding's."""
    one_rounding = torch.finfo(native.dtype).eps / 4
    if exact.numel() < _LEAST_ELEMENTS:
        return one_rounding
    step = exact.numel() // CHUNK + 1
    native, exact = (tensor.reshape(-1, exact.size(-1))[::step] for tensor in (native, exact))
    is_counted = native.isfinite() & exact.isfinite() & (exact.real > MASK_CEILING)
    size = float(exact.where(is_counted, 0).abs().double().square().mean().sqrt())
    rows = distance(native, exact).where(is_counted, 0).square().mean(1).sqrt()
    return max(one_rounding, float(rows.quantile(_MOST_ROWS)) / size if size else 0.0)
