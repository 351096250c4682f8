"""Computes each tensor a second time in float64, beside the one that the command works with.

A test can't simply run in float64: it would draw other random numbers, and stop at its first
assertion about a dtype. So each operator runs as it is, and then again on its inputs' *shadows*.
A shadow belongs to a storage, so that views and writes in place need no care.

A *narrow value* enters with less than float64's precision, as from numpy or an earlier table.
"""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.weak import WeakIdKeyDictionary

from ..changes.narrow_values import ALLOCATORS, fits_exactly
from ..model.digests import checksum
from ..model.leaves import is_inexact
from ..model.randomness import generator_state
from ..model.state import storage_of

aten = torch.ops.aten

_WIDER = {
    torch.float16: torch.float64,
    torch.bfloat16: torch.float64,
    torch.float32: torch.float64,
    torch.complex64: torch.complex128,
}
_EQUALITIES = (aten.eq, aten.ne, aten.isclose)  # of floats, which no tie explains


class _Shadow(NamedTuple):
    dtype: torch.dtype  # of the tensors that it stands for
    values: torch.Tensor  # flat, with one for each element of the storage


class Shadows(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.narrow_values = 0  # a hash of them all, whatever their order
        self.ties = 0  # how many integers and booleans came out otherwise in float64
        self.draws = 0  # how many random numbers were drawn
        self._narrow_checksums: set[str] = set()
        self._shadows: Any = WeakIdKeyDictionary()

    def exact(self, tensor: torch.Tensor) -> torch.Tensor:
        """Returns a tensor's shadow or, if it has none, its own values in float64."""
        shadow = self._find(tensor)
        return tensor.to(_wider(tensor.dtype)) if shadow is None else shadow

    def forget(self, tensor: torch.Tensor) -> None:
        """Drops the shadow of a tensor that was written to without it."""
        if _is_plain(tensor) and (storage := storage_of(tensor)) is not None:
            self._shadows.pop(storage, None)

    def note_narrow(self, tensor: torch.Tensor) -> None:
        # What float16 holds exactly, such as a mask, no dtype rounds.
        if is_inexact(tensor) and not fits_exactly(tensor, torch.float16):
            text = checksum(tensor.detach().flatten())
            if text not in self._narrow_checksums:
                self._narrow_checksums.add(text)
                self.narrow_values += zlib.crc32(text.encode())

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if _computes_nothing(op):
            return op(*args, **kwargs)
        tensors = _tensors_in((args, kwargs))
        written = _written_by(op, args, kwargs)
        wide = None
        if op.namespace == "aten" and all(map(_is_plain, tensors)):
            wide = self._widen_arguments((args, kwargs), written)

        is_random = torch.Tag.nondeterministic_seeded in op.tags
        before = generator_state() if is_random else None
        result = op(*args, **kwargs)
        has_drawn = is_random and (generator_state() != before or _has_generator(args, kwargs))
        if has_drawn:
            self.draws += sum(tensor.numel() for tensor in _tensors_in(result)[:1])
        if isinstance(result, float):  # `item`, whose number may come back as an argument
            self.note_narrow(torch.tensor(result, dtype=torch.float64))
        elif has_drawn or wide is None or not self._shadow(op, wide, result, written):
            for tensor in written:
                self.forget(tensor)
        return result

    def _widen_arguments(self, arguments: Any, written: list[torch.Tensor]) -> Any:
        written_ids = set(map(id, written))

        def widen(value: Any) -> Any:
            if isinstance(value, torch.dtype):
                return _wider(value)
            if not isinstance(value, torch.Tensor):
                return value
            if (shadow := self._find(value)) is not None:
                return shadow
            is_written = id(value) in written_ids
            if value.dtype in _WIDER and not is_written:
                self.note_narrow(value)
            if value.dtype in _WIDER or is_written:
                shadow = self._create(value)
            # A copy, since some operators write to arguments without saying so.
            return value.to(_wider(value.dtype), copy=True) if shadow is None else shadow

        return tree_map(widen, arguments)

    def _shadow(self, op: Any, wide: Any, result: Any, written: list[torch.Tensor]) -> bool:
        """Runs the operator on the shadows, and keeps its results. Returns whether it could."""
        outputs = _tensors_in(result)
        if not outputs and not written:
            return True
        try:
            with _default_dtype(torch.float64):
                wide_outputs = _tensors_in(op(*wide[0], **wide[1]))
            for output, wide_output in zip(outputs, wide_outputs, strict=True):
                if not any(output is tensor for tensor in written):
                    self._keep(op, output, wide_output)
        except Exception:  # it has no kernel for float64
            return False
        return True

    def _keep(self, op: Any, output: torch.Tensor, wide: torch.Tensor) -> None:
        if output.shape != wide.shape or not _is_plain(output):
            return
        if not is_inexact(output):
            flipped = int((output != wide).sum())
            # A float equals a literal in its own dtype only, so that decision stands as it fell.
            if not flipped or op.overloadpacket in _EQUALITIES:
                return
            self.ties += flipped
        shadow = self._find(output)
        if shadow is None:
            shadow = self._create(output)
        if shadow is not None:
            shadow.copy_(wide)

    def _find(self, tensor: torch.Tensor) -> torch.Tensor | None:
        storage = storage_of(tensor) if _is_plain(tensor) else None
        shadow = None if storage is None else self._shadows.get(storage)
        if storage is None or shadow is None or shadow.dtype is not tensor.dtype.to_real():
            return None
        # numpy may write to a storage once it has a view of it, and then torch won't resize that.
        has_its_size = len(shadow.values) * shadow.dtype.itemsize == storage.nbytes()
        return _view(shadow.values, tensor) if has_its_size and storage.resizable() else None

    def _create(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """Gives a tensor's storage a shadow with its present values, if it can have one."""
        storage = storage_of(tensor)
        if storage is None or not storage.resizable():
            return None
        dtype = tensor.dtype.to_real()
        flat = torch.empty(0, dtype=dtype, device=tensor.device).set_(storage)
        self._shadows[storage] = _Shadow(dtype, flat.to(_wider(dtype), copy=True))
        return self._find(tensor)


def _view(values: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    if like.is_complex():
        values = values.view(torch.complex128)
    view = values.as_strided(like.shape, like.stride(), like.storage_offset())
    if like.is_conj():
        view = view.conj()
    return torch._neg_view(view) if like.is_neg() else view


def _wider(dtype: torch.dtype) -> torch.dtype:
    return _WIDER.get(dtype, dtype)


def _computes_nothing(op: Any) -> bool:
    """Tells whether an operator only makes a view, or a blank that a custom kernel may fill."""
    if not hasattr(op, "_schema"):
        return True
    return bool(op.is_view or torch.Tag.inplace_view in op.tags or op.overloadpacket in ALLOCATORS)


def _is_plain(tensor: torch.Tensor) -> bool:
    is_dense = tensor.layout is torch.strided and not tensor.is_nested and not tensor.is_quantized
    return type(tensor) in (torch.Tensor, nn.Parameter) and is_dense and not tensor.is_meta


def _tensors_in(values: object) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def _written_by(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """Returns the tensors that an operator writes to. A collective doesn't say, so all count."""
    if op.namespace == "c10d":
        return _tensors_in((args, kwargs))
    declared = op._schema.arguments
    given = dict(zip((argument.name for argument in declared), args, strict=False)) | kwargs
    names = [item.name for item in declared if item.alias_info and item.alias_info.is_write]
    return _tensors_in([given.get(name) for name in names])


def _has_generator(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return any(isinstance(value, torch.Generator) for value in (*args, *kwargs.values()))


@contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    previous = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(previous)
