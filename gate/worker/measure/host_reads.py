"""The values that the host reads from tensors. On a card, each is a wait for the device."""

import sys
from collections import Counter
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

from ...records import Count
from ..backends.dynamo import place
from ..tasks.trial import Trial

_READS = {
    *("item", "tolist", "numpy", "cpu", "__array__", "__format__", "__repr__", "__contains__"),
    *("__bool__", "__int__", "__float__", "__index__", "equal", "allclose", "is_nonzero"),
    *("nonzero", "argwhere", "masked_select", "unique", "unique_consecutive"),  # for their shapes
}
_NOT_THE_MODEL = tuple(f"{Path(file).parent}/" for file in (torch.__file__, Path(__file__).parent))
_WORKER = f"{Path(__file__).parents[1]}/"


def count_host_reads(trial: Trial) -> Count:
    """In one eager iteration, so that it is the same on every backend."""
    eager = trial.reference
    [samples], reads = eager.prepare(1), _Reads(eager.copy.hardware.device.type)
    for sample in samples:
        with eager.context(), reads, mock.patch("torch.cuda.synchronize", reads.synchronize):
            eager.work(sample)
        eager.after_call(is_observed=False)
    return Count(reads.places.total(), tuple(reads.places))


class _Reads(TorchFunctionMode):
    def __init__(self, device: str) -> None:
        super().__init__()
        self.places: Counter[str] = Counter()
        self._device, self._synchronize = device, torch.cuda.synchronize
        self._copied: list[torch.Tensor] = []  # to the host already, so that reading them is free

    def synchronize(self, *arguments: Any) -> None:
        self._note("synchronize")
        self._synchronize(*arguments)

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        name, tensor = getattr(func, "__name__", ""), args[0] if args else None
        if not isinstance(tensor, torch.Tensor) or tensor.device.type != self._device:
            return result
        if sys._getframe(1).f_code.co_filename.startswith(_WORKER):
            return result
        is_copy = name == "cpu" or (name == "to" and result.device.type != self._device)
        is_masked = name == "__getitem__" and getattr(args[1], "dtype", None) is torch.bool
        if any(tensor is copied for copied in self._copied):
            self._copied += [result] * (name == "detach")
        elif is_copy or is_masked or name in _READS:
            self._note("indexing by a mask" if is_masked else name)
            if is_copy:
                self._copied.append(result := result.view_as(result))
        return result

    def _note(self, name: str) -> None:
        frame: Any = sys._getframe()
        while frame.f_back and frame.f_code.co_filename.startswith(_NOT_THE_MODEL):
            frame = frame.f_back
        what = name if " " in name else f"`{name.strip('_')}`"
        self.places[
            f"{place(frame.f_code.co_filename, frame.f_lineno)}: {what} waits for a value"
        ] += 1
