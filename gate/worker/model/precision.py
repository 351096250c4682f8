"""Runs a model in a wider dtype throughout, whatever it casts to by itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map, tree_map_only

aten = torch.ops.aten

_FLOATS = (torch.float16, torch.bfloat16, torch.float32)
# Their table is best left narrow.
_LOOK_UPS = (aten.embedding.default, aten.index_select.default)


@contextmanager
def widened(precision: torch.dtype) -> Iterator[None]:
    """A narrow weight is widened as each operator takes it, so a model needs no wide copy."""
    usual = torch.get_default_dtype()
    torch.set_default_dtype(precision)
    try:
        with _Widening(precision):
            yield
    finally:
        torch.set_default_dtype(usual)


class _Widening(TorchDispatchMode):
    def __init__(self, precision: torch.dtype) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._wider = dict.fromkeys(_FLOATS, precision) | {torch.complex64: precision.to_complex()}

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        schema = getattr(op, "_schema", None)
        if not schema or op.is_view:
            return op(*args, **kwargs)
        if op.namespace != "aten":
            return self._custom(op, args, kwargs)
        if op in _LOOK_UPS:
            return self._widen(op(*args, **kwargs))
        written = (kwargs.get("out", args[0] if args else None)) if schema.is_mutable else None
        if isinstance(written, torch.Tensor) and self._widen(written.dtype) is not written.dtype:
            return op(*args, **kwargs)
        return op(*tree_map(self._widen, args), **tree_map(self._widen, kwargs))

    def _custom(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A kernel that refuses a wide dtype gets float32."""
        try:
            return op(*args, **kwargs)
        except Exception:
            if op._schema.is_mutable:
                raise
        args, kwargs = tree_map_only(torch.Tensor, _narrow, (args, kwargs))
        return tree_map(self._widen, op(*args, **kwargs))

    def _widen(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor) and value.dtype in self._wider:
            return value.to(self._wider[value.dtype])
        return self._wider.get(value, value) if isinstance(value, torch.dtype) else value


def _narrow(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.dtype is torch.float64 else tensor
