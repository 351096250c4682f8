"""Finds copies of the weights that a script keeps outside modules, such as a moving average.

A copy is a list or dict with a tensor for each trained weight. The search starts at the variables
of the project's running functions, and goes through the attributes of objects such as a callback.
"""

import itertools
import sys
import traceback
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch.optim import Optimizer

from ..values import is_readable
from . import shards
from .shards import Spread

# Choices: deep enough for `trainer.callback_handler.callbacks[0].average.weights`, and few enough
# for about 10 ms a step.
_MAX_DEPTH = 5
_MAX_VISITS = 3000
_MAX_ITEMS = 50  # that are followed in one list or dict, which may be a whole data set

_CLOSED = (type, ModuleType, FunctionType, Optimizer, torch.Tensor, str, int, float, type(None))
_NAMED_ELSEWHERE = ("_parameters", "_buffers", "_modules")


def find_averages(
    weights: Iterable[Spread],
    known: Iterable[Spread],
    optimizers: Iterable[Optimizer],
    is_in_tree: Callable[[str], object],
) -> dict[str, torch.Tensor]:
    """Returns the copies' tensors by path, but for those `known` and an optimizer's own."""
    trained = [weight for weight in weights if weight.requires_grad]
    shapes = Counter(weight.shape for weight in trained)
    if shapes.total() < 2:  # or any tensor might pass for a copy
        return {}
    gradients = [weight.grad for weight in trained if weight.grad is not None]
    others = (*trained, *gradients, *known, *_states(optimizers))
    taken = set(map(_address, others))
    found: dict[str, torch.Tensor] = {}
    for path, container in _containers(_variables(is_in_tree)):
        # Buffers may come between the weights, and a longer one is data.
        if not shapes.total() <= len(container) <= 4 * shapes.total():
            continue
        tensors = {
            f"{path}[{key!r}]": item
            for key, item in _items(container)
            if isinstance(item, torch.Tensor)
            and (is_readable(item) or shards.is_sharded(item))
            and _address(item) not in taken
        }
        if Counter(tensor.shape for tensor in tensors.values()) >= shapes:
            found |= tensors
            taken |= set(map(_address, tensors.values()))
    return found


def _variables(is_in_tree: Callable[[str], object]) -> Iterator[tuple[str, Any]]:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if is_in_tree(frame.f_code.co_filename):
            for name, value in {**frame.f_globals, **frame.f_locals}.items():
                if not name.startswith("__"):
                    yield name, value


def _containers(variables: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Yields the lists and dicts within reach of the variables, the nearest first."""
    queue = deque((name, value, 0) for name, value in variables)
    seen: set[int] = set()
    while queue and len(seen) < _MAX_VISITS:
        path, value, depth = queue.popleft()
        # By its type, since a lazy proxy may import a library when asked for its class.
        if issubclass(type(value), _CLOSED) or id(value) in seen or depth > _MAX_DEPTH:
            continue
        if not issubclass(type(value), dict | list | tuple):
            seen.add(id(value))
            for name, part in _attributes(value).items():
                if name not in _NAMED_ELSEWHERE:
                    queue.append((f"{path}.{name}", part, depth + 1))
        elif value:
            seen.add(id(value))
            yield path, value
            for key, item in itertools.islice(_items(value), _MAX_ITEMS):
                queue.append((f"{path}[{key!r}]", item, depth + 1))


def _attributes(value: object) -> dict[str, Any]:
    """Returns an object's own attributes, without running its `__getattr__`."""
    if not type(value).__dictoffset__:
        return {}
    return dict(object.__getattribute__(value, "__dict__"))


def _items(container: Any) -> Iterator[tuple[str | int, Any]]:
    if not isinstance(container, dict):
        return enumerate(container)
    items = enumerate(list(dict.items(container)))
    return ((key if isinstance(key, str) else index, item) for index, (key, item) in items)


def _states(optimizers: Iterable[Optimizer]) -> Iterator[torch.Tensor]:
    for optimizer in optimizers:
        for state in optimizer.state.values():
            if isinstance(state, dict):
                yield from (item for item in state.values() if isinstance(item, torch.Tensor))


def _address(tensor: Spread) -> int:
    """Returns what a tensor shares with its aliases, such as its entry in a `state_dict`."""
    part = shards.local(tensor)
    return part.data_ptr() if part.layout is torch.strided and is_readable(part) else id(part)
