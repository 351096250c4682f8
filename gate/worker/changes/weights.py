"""A model's tensors by name, and which of them are random."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from ...records import Case
from ..model.copies import Model, call_factory, samples_of
from ..model.digests import checksum
from ..model.precision import widened
from ..model.randomness import seed_all
from ..model.samples import Sample
from ..model.snapshot import tensors_in
from ..model.state import find_state, storage_of


def checkpoint(model: Model) -> dict[str, Any]:
    return model.state_dict(keep_vars=True) if isinstance(model, nn.Module) else {}


def named_tensors(model: Model) -> dict[str, torch.Tensor]:
    """Those in its checkpoint by their keys, and all others that it can reach by their paths."""
    saved = {
        key: value for key, value in checkpoint(model).items() if isinstance(value, torch.Tensor)
    }
    known = set(map(id, saved.values()))
    others = {path: t for path, t in find_state(model).tensors.items() if id(t) not in known}
    return {name: t for name, t in (others | saved).items() if storage_of(t) and not t.is_quantized}


def named_inputs(samples: list[Sample]) -> dict[str, torch.Tensor]:
    calls = (tensors_in(sample.by_name) for sample in samples)
    return {
        f"sample {n} {path}": t for n, call in enumerate(calls, start=1) for path, t in call.items()
    }


def ties(model: Model) -> list[list[str]]:
    """The groups of keys that are one tensor."""
    groups: dict[object, list[str]] = {}
    for key, tensor in checkpoint(model).items():
        if isinstance(tensor, torch.Tensor) and storage_of(tensor) and tensor.numel():
            groups.setdefault((tensor.data_ptr(), tensor.numel()), []).append(key)
    return [keys for keys in groups.values() if len(keys) > 1]


def random_names(factory: Callable[..., Any], case: Case) -> set[str]:
    """The tensors and inputs that other random numbers would change."""

    def checksums(seed: int) -> dict[str, str]:
        seed_all(seed)
        model, samples = call_factory(factory, case)
        tensors = named_tensors(model) | named_inputs(samples_of(case, samples))
        return {name: checksum(tensor) for name, tensor in tensors.items()}

    usual = checksums(0)
    with _OtherDraws():  # type: ignore[no-untyped-call]
        other = checksums(1)
    return {name for name in usual if usual[name] != other.get(name)}


def wide_tables(
    factory: Callable[..., Any], case: Case, precision: torch.dtype
) -> dict[str, torch.Tensor]:
    """What the model works out as it is built, such as rotary angles, with less rounding."""
    with suppress(Exception), widened(precision):
        seed_all()
        tensors = named_tensors(call_factory(factory, case)[0])
        return {name: t for name, t in tensors.items() if not isinstance(t, nn.Parameter)}
    return {}


class _OtherDraws(TorchDispatchMode):
    """Changes the numbers also where a factory seeds itself."""

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded in getattr(op, "tags", ()):
            generator = kwargs.get("generator")
            torch.rand(1, generator=generator, device=generator.device if generator else "cpu")
        return op(*args, **kwargs)
