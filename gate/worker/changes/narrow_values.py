"""Finds the values that enter a float64 run with less than float64's precision.

Such *narrow* values come from a table that was computed earlier, from numpy or from a custom
kernel. If this tree and the base take in the same ones, their rounding cancels. Otherwise the two
float64 runs can be compared only as finely as float32 allows.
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

# The operators that make a blank tensor, which code outside torch may be given to fill.
ALLOCATORS = (
    aten.empty,
    aten.empty_like,
    aten.empty_strided,
    aten.new_empty,
    aten.zeros,
    aten.zeros_like,
    aten.new_zeros,
)
_TORCH_NAMESPACES = ("aten", "prims", "profiler")  # an operator in any other is a custom kernel


class NarrowValues(TorchDispatchMode):
    """Collects in `checksums` each tensor that may have been computed in less than float64."""

    def __init__(self, shared_weights: Collection[int]) -> None:
        """`shared_weights` has the storage addresses of weights that stay narrow on both sides."""
        super().__init__()  # type: ignore[no-untyped-call]
        self.checksums: set[str] = set()
        self._shared_weights = shared_weights
        self._blanks: set[int] = set()  # the addresses of blank tensors that no operator has used

    def note_table(self, tensor: torch.Tensor) -> None:
        """Notes a precomputed tensor if it is narrow, or looks as if it was cast from float32."""
        if _is_narrow(tensor) or fits_exactly(tensor, torch.float32):
            self._note(tensor)

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        is_view = getattr(op, "is_view", False)
        if getattr(op, "overloadpacket", None) is aten.lift_fresh:  # data from Python or numpy
            for _, tensor in _floats_by_address((args, kwargs)):
                self.note_table(tensor)
        elif not is_view:
            self._watch_arguments(op, (args, kwargs))
        result = op(*args, **(kwargs or {}))
        if not is_view:
            self._watch_result(op, result)
        return result

    def _watch_arguments(self, op: Any, arguments: object) -> None:
        writes = hasattr(op, "_schema") and op._schema.is_mutable
        for address, tensor in _floats_by_address(arguments):
            if address in self._blanks:
                self._blanks.remove(address)
                # A blank that is read before torch writes to it may have been filled from outside.
                if not writes and not _is_allocator(op):
                    self._note(tensor)
            elif _is_narrow(tensor) and address not in self._shared_weights:
                self._note(tensor)

    def _watch_result(self, op: Any, result: object) -> None:
        for address, tensor in _floats_by_address(result):
            self._blanks.discard(address)
            if _is_allocator(op):
                self._blanks.add(address)
            elif getattr(op, "namespace", "aten") not in _TORCH_NAMESPACES:
                self._note(tensor)

    def _note(self, tensor: torch.Tensor) -> None:
        with _disable_current_modes():
            if not fits_exactly(tensor, torch.float16):  # such as a mask, which no dtype rounds
                self.checksums.add(checksum(tensor.detach().flatten()))


def _floats_by_address(values: object) -> list[tuple[int, torch.Tensor]]:
    """Returns each float or complex tensor among the values, after the address of its storage."""
    found = []
    for leaf in tree_leaves(values):
        if is_inexact(leaf) and (storage := storage_of(leaf)):
            found.append((storage.data_ptr(), leaf))
    return found


def _is_allocator(op: Any) -> bool:
    return getattr(op, "overloadpacket", None) in ALLOCATORS


def _is_narrow(tensor: torch.Tensor) -> bool:
    return tensor.dtype not in (torch.float64, torch.complex128)


def fits_exactly(tensor: torch.Tensor, dtype: torch.dtype) -> bool:
    """Tells whether a cast to `dtype` would leave every value as it is."""
    with _disable_current_modes():
        values = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
        return torch.equal(values.to(dtype).to(values.dtype), values)
