"""Counts host reads: the times that Python needs the value of a tensor, as in `x.item()`.

On a GPU each read makes Python wait for the card. They are found by watching torch's functions,
which works on any device, so a CPU runner finds them too.
"""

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

# The functions of a tensor that can't return until its values have been computed.
_READING_FUNCTIONS = {
    # These hand the values to Python.
    "item",
    "tolist",
    "numpy",
    "cpu",
    "__array__",
    "__format__",
    "__repr__",
    # These return a Python number or truth value.
    "__contains__",
    "__bool__",
    "__int__",
    "__float__",
    "__index__",
    "equal",
    "allclose",
    "is_nonzero",
    # These return a tensor whose shape depends on the values.
    "nonzero",
    "argwhere",
    "masked_select",
    "unique",
    "unique_consecutive",
}
_TORCH_FOLDER = f"{Path(torch.__file__).parent}/"
_THIS_FOLDER = f"{Path(__file__).parent}/"
_WORKER_FOLDER = f"{Path(__file__).parents[1]}/"


def count_host_reads(trial: Trial) -> Count:
    """Counts the reads in one eager iteration, so that the count is the same on every backend."""
    eager = trial.reference
    [samples] = eager.prepare(1)
    counter = _ReadCounter(eager.copy.hardware.device.type)
    for sample in samples:
        with eager.context(), counter, mock.patch("torch.cuda.synchronize", counter.synchronize):
            eager.work(sample)
        eager.after_call(is_observed=False)
    return Count(counter.reads.total(), reasons=tuple(counter.reads))


class _ReadCounter(TorchFunctionMode):
    def __init__(self, device_type: str) -> None:
        super().__init__()
        self.reads: Counter[str] = Counter()  # by a message with the read's place and function
        self._device_type = device_type
        self._real_synchronize = torch.cuda.synchronize
        self._host_copies: list[torch.Tensor] = []  # counted once, and then free to read

    def synchronize(self, *arguments: Any) -> None:
        """Stands in for `torch.cuda.synchronize`, which a function mode doesn't see."""
        self._count("`synchronize`")
        self._real_synchronize(*arguments)

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        tensor = args[0] if args else None
        if not isinstance(tensor, torch.Tensor) or tensor.device.type != self._device_type:
            return result
        calling_file = sys._getframe(1).f_code.co_filename
        if calling_file.startswith(_WORKER_FOLDER):  # our own reads aren't the model's
            return result

        is_copy = name == "cpu" or (name == "to" and result.device.type != self._device_type)
        is_masked = name == "__getitem__" and getattr(args[1], "dtype", None) is torch.bool
        if any(tensor is host_copy for host_copy in self._host_copies):
            if name == "detach":  # as in `x.cpu().detach().numpy()`, which is one read
                self._host_copies.append(result)
        elif is_masked:
            self._count("indexing by a mask")
        elif is_copy or name in _READING_FUNCTIONS:
            self._count(f"`{name.strip('_')}`")
            if is_copy:
                # On the CPU, `cpu()` returns the tensor itself. A view tells the two apart.
                result = result.view_as(result)
                self._host_copies.append(result)
        return result

    def _count(self, what: str) -> None:
        """Counts a read at the innermost calling line that is outside torch and this folder."""
        frame = sys._getframe()
        while frame.f_back and frame.f_code.co_filename.startswith((_TORCH_FOLDER, _THIS_FOLDER)):
            frame = frame.f_back
        where = place(frame.f_code.co_filename, frame.f_lineno)
        self.reads[f"{where}: {what} waits for a value"] += 1
