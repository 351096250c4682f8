"""Finds what a float64 run takes in that isn't float64: a table, numpy's result or a kernel's.

Where both sides take in the same, it cancels. Otherwise their float64 runs are only as fine as
float32.
"""

from collections.abc import Collection
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from ..model.digests import checksum
from ..model.leaves import is_inexact
from ..model.state import storage_of

aten = torch.ops.aten

# What code outside torch is given to fill, or hands to torch.
_BLANKS = (
    *(aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty),
    *(aten.zeros, aten.zeros_like, aten.new_zeros),
)
_OWN_NAMESPACES = ("aten", "prims", "profiler")


class CoarseValues(TorchDispatchMode):
    def __init__(self, weights: Collection[int]) -> None:
        """`weights` has the storages' addresses of those that stay narrow on both sides."""
        super().__init__()  # type: ignore[no-untyped-call]
        self.checksums: set[str] = set()
        self._weights = weights
        self._blanks: set[int] = set()  # that no operator has written to

    def note_table(self, tensor: torch.Tensor) -> None:
        """A table may have been worked out in float32, and cast since."""
        if _is_narrow(tensor) or _holds_only(tensor, torch.float32):
            self._note(tensor)

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name, is_view = getattr(op, "overloadpacket", None), getattr(op, "is_view", False)
        is_mutable = hasattr(op, "_schema") and op._schema.is_mutable
        for address, tensor in _floats((args, kwargs)):
            if name is aten.lift_fresh:
                self.note_table(tensor)
            elif address in self._blanks and not is_view:
                self._blanks.remove(address)
                if not is_mutable and name not in _BLANKS:
                    self._note(tensor)
            elif _is_narrow(tensor) and address not in self._weights and not is_view:
                self._note(tensor)
        result = op(*args, **(kwargs or {}))
        for address, tensor in _floats(result) if not is_view else ():
            self._blanks.discard(address)
            if name in _BLANKS:
                self._blanks.add(address)
            elif getattr(op, "namespace", "aten") not in _OWN_NAMESPACES:
                self._note(tensor)
        return result

    def _note(self, tensor: torch.Tensor) -> None:
        with _disable_current_modes():
            if not _holds_only(tensor, torch.float16):  # such as a mask, which no dtype rounds
                self.checksums.add(checksum(tensor.detach().flatten()))


def _floats(values: object) -> list[tuple[int, torch.Tensor]]:
    tensors = (leaf for leaf in tree_leaves(values) if is_inexact(leaf))
    return [(storage.data_ptr(), t) for t in tensors if (storage := storage_of(t))]


def _is_narrow(tensor: torch.Tensor) -> bool:
    return tensor.dtype not in (torch.float64, torch.complex128)


def _holds_only(tensor: torch.Tensor, dtype: torch.dtype) -> bool:
    with _disable_current_modes():
        values = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
        return torch.equal(values.to(dtype).to(values.dtype), values)
