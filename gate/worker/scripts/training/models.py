"""Finds a script's modules and optimizers, and names their tensors alike on both sides.

A *root* is a module that no other holds. Names leave out wrappers such as DDP's and Dynamo's, and
start with the root's class, except in the only root that trains.
"""

import gc
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

import torch
from torch import nn
from torch.optim import Optimizer

from . import patches, shards
from .shards import Spread, parameter_of

# The attributes under which wrappers keep the module that they wrap.
_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module", "_forward_module")
_PARALLEL = (nn.parallel.DistributedDataParallel, nn.DataParallel)
_MODE_DEPENDENT = (nn.modules.dropout._DropoutNd, nn.modules.batchnorm._BatchNorm)


@dataclass(frozen=True)
class Named:
    """The tensors of all roots, by name."""

    weights: dict[str, Spread] = field(default_factory=dict)  # of the roots that train, frozen too
    copies: dict[str, Spread] = field(default_factory=dict)  # their buffers, and the other roots
    in_evaluation_mode: list[str] = field(default_factory=list)  # of the roots that train


@dataclass(frozen=True)
class _Root:
    title: str
    modules: dict[str, nn.Module]  # by the prefix of their tensors' names
    tensors: dict[str, Spread]
    trains: bool

    @property
    def order(self) -> tuple[object, ...]:
        """Sorts roots alike on both sides, in whichever order they were made."""
        return not self.trains, self.title, [tensor.shape for tensor in self.tensors.values()]


class Models:
    def __init__(self) -> None:
        self._numbers = itertools.count()
        # Both are in the order of their making.
        self._modules: WeakValueDictionary[int, nn.Module] = WeakValueDictionary()
        self._optimizers: WeakValueDictionary[int, Optimizer] = WeakValueDictionary()
        self._sharded: WeakValueDictionary[str, torch.Tensor] = WeakValueDictionary()
        self._holders: set[int] = set()  # the ids of the roots and optimizers, when last named

    def install(self, on_optimizer: Callable[[], None]) -> None:
        """Has each module and optimizer noted as it is made, copied or unpickled."""

        def note_module(module: nn.Module) -> None:
            self._modules[next(self._numbers)] = module

        def note_optimizer(optimizer: Optimizer) -> None:
            if optimizer not in self._optimizers.values():
                self._optimizers[next(self._numbers)] = optimizer
            if any(map(shards.is_sharded, self.trained().values())):
                self.named()  # before any forward pass puts whole weights in their places
            on_optimizer()

        for method in ("__init__", "__setstate__"):
            patches.after(nn.Module, method, note_module)
            patches.after(Optimizer, method, note_optimizer)

    @property
    def optimizers(self) -> list[Optimizer]:
        return list(self._optimizers.values())

    def trained(self) -> dict[int, torch.Tensor]:
        """Returns the parameters that any optimizer holds, by their ids."""
        groups = [group for optimizer in self.optimizers for group in optimizer.param_groups]
        return {id(parameter): parameter for group in groups for parameter in group["params"]}

    def named(self) -> Named:
        self._forget_garbage()
        trained = self.trained()
        named = Named()
        seen: set[object] = set()  # so that a tied tensor has one name
        for prefix, root in _with_prefixes(self._roots(trained)):
            for name, found in root.tensors.items():
                tensor = self._as_sharded(prefix + name, found, trained)
                identity = tensor if isinstance(tensor, shards.Piece) else id(tensor)
                if identity in seen:
                    continue
                seen |= {identity, id(parameter_of(tensor))}
                is_parameter = isinstance(tensor, nn.Parameter | shards.Piece)
                is_weight = (root.trains and is_parameter) or id(tensor) in trained
                (named.weights if is_weight else named.copies)[prefix + name] = tensor
            for name, module in root.modules.items():
                if root.trains and isinstance(module, _MODE_DEPENDENT) and not module.training:
                    named.in_evaluation_mode.append((prefix + name).removesuffix("."))
        loose = [parameter for key, parameter in trained.items() if key not in seen]
        for index, parameter in enumerate(loose):
            named.weights[f"parameter {index}"] = parameter
        return named

    def _forget_garbage(self) -> None:
        """Frees the models that a script has dropped, which two runs would do at other times."""
        holders = [id(optimizer) for optimizer in self.optimizers]
        holders += [id(root.modules[""]) for root in self._roots({})]
        if len(holders) > 2 and not self._holders.issuperset(holders):
            gc.collect()
        self._holders = set(holders)

    def _as_sharded(self, name: str, tensor: Spread, trained: dict[int, torch.Tensor]) -> Spread:
        """Returns the shards that an optimizer holds, where `fully_shard` left a whole copy."""
        if isinstance(tensor, torch.Tensor) and shards.is_sharded(tensor):
            self._sharded[name] = tensor
        known = self._sharded.get(name)
        return known if known is not None and id(known) in trained else tensor

    def _roots(self, trained: dict[int, torch.Tensor]) -> list[_Root]:
        everything = [module for module in self._modules.values() if "_modules" in vars(module)]
        held = {id(child) for module in everything for child in vars(module)["_modules"].values()}
        roots = []
        for module in everything:
            if id(module) in held:
                continue
            walked = list(_walk(module))
            tensors = {
                prefix + name: tensor for prefix, part in walked for name, tensor in _own(part)
            }
            trains = any(id(parameter_of(tensor)) in trained for tensor in tensors.values())
            trains |= any(name in self._sharded for name in tensors)
            if tensors:
                roots.append(_Root(title_of(module), dict(walked), tensors, trains))
        return roots


def _with_prefixes(roots: list[_Root]) -> Iterator[tuple[str, _Root]]:
    """Yields what goes before the names of each root that has any tensor of its own."""
    distinct = []
    seen: set[int] = set()
    for root in sorted(roots, key=lambda root: -len(root.tensors)):
        parameters = {id(parameter_of(tensor)) for tensor in root.tensors.values()}
        if not parameters <= seen:
            distinct.append(root)
        seen |= parameters
    has_one_model = sum(root.trains for root in distinct) == 1
    titles: Counter[str] = Counter()
    for root in sorted(distinct, key=lambda root: root.order):
        if root.trains and has_one_model:
            yield "", root
            continue
        titles[root.title] += 1
        number = titles[root.title]
        yield f"{root.title}." if number == 1 else f"{root.title}#{number}.", root


def _walk(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """Yields a module and all within it, each with its path as it would be without wrappers."""
    yield prefix, module
    for name, child in vars(module)["_modules"].items():
        if child is not None:
            is_wrapped = name in _WRAPPED or isinstance(module, _PARALLEL)
            yield from _walk(child, prefix if is_wrapped else f"{prefix}{name}.")


def _own(module: nn.Module) -> Iterator[tuple[str, Spread]]:
    """Yields a module's own parameters, and the buffers that it would save."""
    own = vars(module)
    unsaved = own.get("_non_persistent_buffers_set", ())
    for name, tensor in (*own["_parameters"].items(), *own["_buffers"].items()):
        has_values = tensor is not None and not tensor.is_meta and not nn.parameter.is_lazy(tensor)
        if has_values and name not in unsaved and not shards.is_flattened(tensor):
            yield name, tensor
    for name, piece in shards.pieces_of(module):
        yield ".".join(part for part in name.split(".") if part not in _WRAPPED), piece


def title_of(module: nn.Module) -> str:
    """Returns the class of a module, or of the one that it wraps."""
    while isinstance(module, _PARALLEL) or vars(module)["_modules"].keys() & _WRAPPED:
        module = next(module.children())
    return type(module).__name__.removeprefix("FSDP")  # `fully_shard` makes a subclass
