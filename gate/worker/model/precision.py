"""Runs a model in a wider dtype throughout, whatever it casts to by itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map, tree_map_only

aten = torch.ops.aten

_NARROW_FLOATS = (torch.float16, torch.bfloat16, torch.float32)
# These pick a few rows of a large table, so it is cheaper to widen their result than their input.
_LOOK_UPS = (aten.embedding.default, aten.index_select.default)


@contextmanager
def widened(precision: torch.dtype) -> Iterator[None]:
    """Makes every operator compute in `precision`.

    A narrow weight is widened as each operator takes it, so a model needs no wide copy.
    """
    previous_default = torch.get_default_dtype()
    torch.set_default_dtype(precision)
    try:
        with _Widening(precision):
            yield
    finally:
        torch.set_default_dtype(previous_default)


class _Widening(TorchDispatchMode):
    """Widens each operator's arguments: its tensors, and any dtype that it is asked for."""

    def __init__(self, precision: torch.dtype) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._wider_dtypes = dict.fromkeys(_NARROW_FLOATS, precision)
        self._wider_dtypes[torch.complex64] = precision.to_complex()

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        schema = getattr(op, "_schema", None)
        if not schema or op.is_view:
            return op(*args, **kwargs)
        if op.namespace != "aten":
            return self._run_custom_operator(op, args, kwargs)
        if op in _LOOK_UPS:
            return self._widen(op(*args, **kwargs))
        if schema.is_mutable and self._is_narrow_tensor(_destination(args, kwargs)):
            return op(*args, **kwargs)  # or it would write to a wide copy, and the write be lost
        return op(*tree_map(self._widen, args), **tree_map(self._widen, kwargs))

    def _run_custom_operator(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Runs an operator that is not torch's own, in float32 if it refuses its arguments."""
        try:
            return op(*args, **kwargs)
        except Exception:
            if op._schema.is_mutable:
                raise
        args, kwargs = tree_map_only(torch.Tensor, _float64_to_float32, (args, kwargs))
        return tree_map(self._widen, op(*args, **kwargs))

    def _is_narrow_tensor(self, value: object) -> bool:
        return isinstance(value, torch.Tensor) and self._widen(value.dtype) is not value.dtype

    def _widen(self, value: Any) -> Any:
        """Returns a tensor or a dtype in its wider form, and anything else as it is."""
        if isinstance(value, torch.Tensor) and value.dtype in self._wider_dtypes:
            return value.to(self._wider_dtypes[value.dtype])
        if isinstance(value, torch.dtype):
            return self._wider_dtypes.get(value, value)
        return value


def _destination(args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    """Returns the argument that a mutating operator writes to."""
    if "out" in kwargs:
        return kwargs["out"]
    return args[0] if args else None


def _float64_to_float32(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.dtype is torch.float64 else tensor
