"""A model's weights and inputs by name."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ...catalog.workloads import GENERATION
from ...records import ModelCase
from ..model.copies import Copy, Model
from ..model.factories import call_factory
from ..model.leaves import is_wrapper, leaves, tensors_in
from ..model.precision import widened
from ..model.randomness import seed_all
from ..model.samples import Sample, copy_samples
from ..model.state import find_state, storage_of
from ..workloads import workload

_TORCH = f"{Path(torch.__file__).parent}/"
_NO_EFFECT_ON_TOKENS = (
    "transformers_version",
    "use_cache",
    "cache_implementation",
    "compile_config",
)


def checkpoint(model: Model) -> dict[str, Any]:
    return model.state_dict(keep_vars=True) if isinstance(model, nn.Module) else {}


def named_weights(model: Model) -> dict[str, Any]:
    """All in its checkpoint by key, and all other tensors that it can reach by path."""
    saved = checkpoint(model)
    known = set(map(id, saved.values()))
    others = {
        path: tensor
        for path, tensor in find_state(model).tensors.items()
        if id(tensor) not in known and (storage_of(tensor) or is_wrapper(tensor))
    }
    return others | saved


def named_tensors(model: Model) -> dict[str, torch.Tensor]:
    """Those of its weights that are plain tensors."""
    return {name: value for name, value in named_weights(model).items() if is_plain(value)}


def is_plain(value: object) -> bool:
    return isinstance(value, torch.Tensor) and bool(storage_of(value)) and not value.is_quantized


def tensors_of(weight: object) -> list[torch.Tensor]:
    """The tensor itself, or those that a quantised weight is made of."""
    if isinstance(weight, torch.Tensor) and not is_wrapper(weight):
        return [] if weight.is_meta or nn.parameter.is_lazy(weight) else [weight]
    found = (leaf for _, leaf in leaves(weight, "", is_thorough=True))
    return [leaf for leaf in found if isinstance(leaf, torch.Tensor) and not is_wrapper(leaf)]


def named_inputs(samples: list[Sample]) -> dict[str, torch.Tensor]:
    calls = (tensors_in(sample.by_name) for sample in samples)
    return {
        f"sample {n} {path}": t for n, call in enumerate(calls, start=1) for path, t in call.items()
    }


def parameter_names(model: Model) -> list[str]:
    """Of those that can be passed by position."""
    with suppress(ValueError, TypeError):  # a built-in has no signature
        signature = inspect.signature(model.forward if isinstance(model, nn.Module) else model)
        return [p.name for p in signature.parameters.values() if p.kind < p.VAR_POSITIONAL]
    return []


def generation_settings(model: Model, case: ModelCase) -> dict[str, str]:
    """Those of a transformers model that aren't the library's defaults."""
    config = getattr(model, "generation_config", None) if case.mode == GENERATION else None
    settings = config.to_diff_dict() if hasattr(config, "to_diff_dict") and config else {}
    return {
        name: repr(value)
        for name, value in settings.items()
        if not name.startswith(("_", "output_")) and name not in _NO_EFFECT_ON_TOKENS
    }


def loading_code(model: Model) -> list[str]:
    """What a checkpoint passes through besides torch's own code, as text that changes with it."""
    functions = []
    for module in model.modules() if isinstance(model, nn.Module) else ():
        hooks = (
            *module._load_state_dict_pre_hooks.values(),
            *module._load_state_dict_post_hooks.values(),
        )
        functions += [getattr(hook, "hook", hook) for hook in hooks]
        functions += [type(module)._load_from_state_dict, type(module).load_state_dict]
    codes = {getattr(function, "__code__", None) for function in functions}
    own = (code for code in codes if code and not code.co_filename.startswith(_TORCH))
    return sorted(
        f"{code.co_code!r} {code.co_names} {[c for c in code.co_consts if not inspect.iscode(c)]}"
        for code in own
    )


def input_leaves(model: Model, sample: Sample) -> dict[str, Any]:
    """All that one call is given. An argument has one path, be it passed by position or name."""
    positions = parameter_names(model)
    [own] = copy_samples([sample])
    return {
        path: leaf
        for name, value in own.by_name.items()
        for path, leaf in leaves(
            value, f"args[{positions.index(name)}]" if name in positions else name, is_thorough=True
        )
    }


def ties(model: Model) -> list[list[str]]:
    """The groups of keys that are one tensor."""
    groups: dict[object, list[str]] = {}
    for key, tensor in checkpoint(model).items():
        if isinstance(tensor, torch.Tensor) and storage_of(tensor) and tensor.numel():
            groups.setdefault((tensor.data_ptr(), tensor.numel()), []).append(key)
    return [keys for keys in groups.values() if len(keys) > 1]


def in_order_of_use(copy: Copy, case: ModelCase, names: list[str]) -> list[str]:
    """Sorts weights by when a call first reads them, which no renaming changes. Uses up `copy`."""
    weights = named_weights(copy.model)
    side, watcher = workload(copy, case), _FirstUses()
    with suppress(Exception), side.context(), watcher:
        side.call(copy.samples[0])

    def first_use(name: str) -> int:
        storages = filter(None, map(storage_of, tensors_of(weights[name])))
        never = len(watcher.order)
        return min((watcher.order.get(s.data_ptr(), never) for s in storages), default=never)

    return sorted(names, key=first_use)


def wide_tables(
    factory: Callable[..., Any], case: ModelCase, precision: torch.dtype
) -> dict[str, torch.Tensor]:
    """What the model works out as it is built, such as rotary angles, with less rounding."""
    with suppress(Exception), widened(precision):
        seed_all()
        tensors = named_tensors(call_factory(factory, case)[0])
        return {name: t.data for name, t in tensors.items() if not isinstance(t, nn.Parameter)}
    return {}


class _FirstUses(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.order: dict[int, int] = {}  # by the address of a storage

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        for value in tree_leaves((args, kwargs)):
            for storage in filter(None, map(storage_of, tensors_of(value))):
                self.order.setdefault(storage.data_ptr(), len(self.order))
        return op(*args, **(kwargs or {}))
