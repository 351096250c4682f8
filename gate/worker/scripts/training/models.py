"""Finds a script's modules and optimizers, and names their tensors alike on both sides.

A *root* is a module that no other holds. Names leave out wrappers such as DDP's and Dynamo's.
"""

import functools
import itertools
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import nn
from torch.optim import Optimizer

from ..values import Found

# The attributes under which wrappers keep the module that they wrap.
_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module", "_forward_module")
_PARALLEL = (nn.parallel.DistributedDataParallel, nn.DataParallel)


@dataclass(frozen=True)
class Named:
    """The tensors of all roots, by name."""

    weights: dict[str, torch.Tensor]  # the parameters of the roots that train, frozen ones too
    copies: dict[str, torch.Tensor]  # their buffers, and all tensors of the other roots
    is_flattened: bool  # by the first version of FSDP


class Models:
    def __init__(self) -> None:
        self._numbers = itertools.count()
        # Both are in the order of their making.
        self._modules: WeakValueDictionary[int, nn.Module] = WeakValueDictionary()
        self._optimizers: WeakValueDictionary[int, Optimizer] = WeakValueDictionary()

    def install(self, on_optimizer: Callable[[], None]) -> None:
        """Has each module and optimizer noted as it is made or copied."""

        def note_module(module: nn.Module) -> None:
            self._modules[next(self._numbers)] = module

        def note_optimizer(optimizer: Optimizer) -> None:
            self._optimizers[next(self._numbers)] = optimizer
            on_optimizer()

        _after(nn.Module, "__init__", note_module)
        _after(nn.Module, "__setstate__", note_module)
        _after(Optimizer, "__init__", note_optimizer)

    @property
    def has_optimizer(self) -> bool:
        return bool(self._optimizers)

    def trains(self, module: nn.Module) -> bool:
        trained = self._trained()
        return any(id(parameter) in trained for parameter in module.parameters())

    def named(self) -> Named:
        trained = self._trained()
        roots = [(root, dict(_tensors_of(root))) for root in self._roots()]
        training = [root for root, tensors in roots if trained.keys() & map(id, tensors.values())]
        weights: dict[str, torch.Tensor] = {}
        copies: dict[str, torch.Tensor] = {}
        seen: set[int] = set()
        titles: Counter[str] = Counter()
        for root, tensors in sorted(roots, key=lambda pair: not _is_among(pair[0], training)):
            new = {name: tensor for name, tensor in tensors.items() if id(tensor) not in seen}
            if not new:
                continue
            is_training = _is_among(root, training)
            prefix = _prefix(root, titles, is_main=is_training and not weights)
            for name, tensor in new.items():
                if id(tensor) not in seen:  # or it is tied to an earlier one
                    is_weight = is_training and isinstance(tensor, nn.Parameter)
                    (weights if is_weight or id(tensor) in trained else copies)[prefix + name] = (
                        tensor
                    )
                    seen.add(id(tensor))
        loose = [parameter for key, parameter in trained.items() if key not in seen]
        weights |= {f"parameter {index}": parameter for index, parameter in enumerate(loose)}
        is_flattened = any(
            hasattr(module, "_fsdp_wrapped_module") for module in self._modules.values()
        )
        return Named(weights, copies, is_flattened)

    def _trained(self) -> dict[int, torch.Tensor]:
        """Returns the parameters that any optimizer holds, by their ids."""
        groups = [
            group for optimizer in self._optimizers.values() for group in optimizer.param_groups
        ]
        return {id(parameter): parameter for group in groups for parameter in group["params"]}

    def _roots(self) -> list[nn.Module]:
        modules = [module for module in self._modules.values() if "_modules" in vars(module)]
        held = {id(child) for module in modules for child in vars(module)["_modules"].values()}
        return [module for module in modules if id(module) not in held]


def averages(
    weights: dict[str, torch.Tensor], is_in_tree: Callable[[str], object]
) -> dict[str, Any]:
    """Finds copies of all the weights that the script keeps outside modules, by variable."""
    shapes = Counter(weight.shape for weight in weights.values() if weight.requires_grad)
    live = {id(tensor) for weight in weights.values() for tensor in (weight, weight.grad)}
    found: dict[str, Any] = {}
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if not is_in_tree(frame.f_code.co_filename):
            continue
        for name, value in {**frame.f_globals, **frame.f_locals}.items():
            if name.startswith("__") or isinstance(value, nn.Module | Optimizer | torch.Tensor):
                continue
            held = Found()
            held.add_state(name, value, objects=1, weights=False)
            copies = {
                path: t for path, t in held.state.items() if id(t) not in live and t.shape in shapes
            }
            if Counter(copy.shape for copy in copies.values()) == shapes:
                found |= copies
    return found


def _after(owner: type, method: str, action: Callable[[Any], None]) -> None:
    original = getattr(owner, method)

    @functools.wraps(original)
    def noting(self: Any, *arguments: Any, **keywords: Any) -> None:
        original(self, *arguments, **keywords)
        if not torch.compiler.is_compiling():
            action(self)

    setattr(owner, method, noting)


def _tensors_of(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """Yields the parameters and saved buffers, named as they would be without wrappers."""
    own = vars(module)
    unsaved = own.get("_non_persistent_buffers_set", ())
    for name, tensor in (*own["_parameters"].items(), *own["_buffers"].items()):
        has_values = tensor is not None and not tensor.is_meta and not nn.parameter.is_lazy(tensor)
        if has_values and name not in unsaved:
            yield prefix + name, tensor
    for name, child in own["_modules"].items():
        if child is not None:
            is_wrapped = name in _WRAPPED or isinstance(module, _PARALLEL)
            yield from _tensors_of(child, prefix if is_wrapped else f"{prefix}{name}.")


def _prefix(root: nn.Module, titles: Counter[str], *, is_main: bool) -> str:
    """Returns what goes before the names of a root's tensors: nothing for the first that trains."""
    if is_main:
        return ""
    while isinstance(root, _PARALLEL) or vars(root)["_modules"].keys() & _WRAPPED:
        root = next(root.children())
    title = type(root).__name__
    titles[title] += 1
    return f"{title}." if titles[title] == 1 else f"{title}#{titles[title]}."


def _is_among(module: nn.Module, modules: list[nn.Module]) -> bool:
    return any(module is other for other in modules)
