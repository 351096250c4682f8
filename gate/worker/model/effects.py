"""What calls leave behind: the state that a model keeps, and writes to earlier outputs."""

from collections.abc import Mapping
from typing import Any

import numpy
import torch
from torch import nn

from .digests import checksum
from .leaves import Structure, from_numpy, raw_leaves
from .snapshot import Recorder, Role, are_equal
from .state import find_state, saved_buffers, storage_of

CHANGED, COUNTED = "changed", "counted"  # the labels of a tensor and a number that a call wrote

_MAX_COPIED = 2**20  # elements. A larger tensor is watched by its version, and kept if that moves
_MAX_HASHED_PARAMETER = 2**12  # elements


class StateWatcher:
    """Watches all that is not in a checkpoint's buffers. Make it before the first call."""

    def __init__(self, model: object, with_parameters: bool) -> None:
        self._model, self._with_parameters = model, with_parameters
        self._first_marks = {path: _mark(tensor) for path, tensor in self._find()[0].items()}
        self._last_numbers: dict[str, float] = {}

    def record(self, recorder: Recorder, moment: str) -> None:
        tensors, numbers = self._find()
        changed = {p for p, tensor in tensors.items() if _mark(tensor) != self._first_marks.get(p)}
        # A number that only the first call sets describes a cache, which later outputs test.
        counted = [
            p for p, number in numbers.items() if self._last_numbers.get(p, number) != number
        ]
        self._last_numbers = numbers
        kept = {
            path: tensor
            for path, tensor in tensors.items()
            if path in changed or (tensor.numel() <= _MAX_COPIED and not _is_parameter(tensor))
        }
        recorder.record(
            Role.STATE,
            moment,
            kept | numbers,
            dict.fromkeys(changed, CHANGED) | dict.fromkeys(counted, COUNTED),
        )

    def _find(self) -> tuple[dict[str, torch.Tensor], dict[str, float]]:
        state = find_state(self._model)
        saved = saved_buffers(state)
        tensors = {
            path: tensor
            for path, tensor in state.tensors.items()
            if id(tensor) not in saved and storage_of(tensor)
            if self._with_parameters or not _is_parameter(tensor)
        }
        numbers = {
            f"{path}.{name}".lstrip("."): value
            for path, module in state.modules.items()
            if not type(module).__module__.startswith("torch.")
            for name, value in vars(module).items()
            if type(value) in (int, float)
        }
        return tensors, numbers


class EarlierOutputs:
    """Holds one call's outputs, as a caller would, to see whether the next call writes to them."""

    def __init__(self) -> None:
        self._held: dict[str, tuple[torch.Tensor, torch.Tensor, int]] = {}
        self._output: object = None
        self._contents: dict[str, torch.Tensor] = {}

    def hold(self, output: object, live: Mapping[str, Any], frozen: Mapping[str, Any]) -> None:
        self._held, self._output, self._contents = {}, output, _contents(output)
        # Where a walk makes new tensors each time, it can't show that one was replaced.
        again = _contents(output)
        self._contents = {p: t for p, t in self._contents.items() if again.get(p) is t}
        for path, leaf in live.items():
            tensor = from_numpy(leaf) if isinstance(leaf, numpy.ndarray) else leaf
            if type(tensor) is torch.Tensor and storage_of(tensor) and not tensor.is_quantized:
                self._held[path] = tensor.detach(), frozen[path], _version(tensor)

    def refresh(self) -> None:
        """Forgets those that something other than a call has written, such as an optimizer."""
        self._held = {p: held for p, held in self._held.items() if _version(held[0]) == held[2]}

    def overwritten(self) -> dict[str, object]:
        written = [
            path
            for path, (tensor, frozen, version) in self._held.items()
            if _version(tensor) != version or not are_equal(tensor.cpu(), frozen)
        ]
        contents = _contents(self._output)
        replaced = [path for path, was in self._contents.items() if contents.get(path) is not was]
        return dict.fromkeys(written + replaced, Structure("overwritten"))


def _contents(output: object) -> dict[str, torch.Tensor]:
    found = raw_leaves(output, "output")
    return {path: leaf for path, leaf in found if isinstance(leaf, torch.Tensor)}


def _is_parameter(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, nn.Parameter) or (tensor.requires_grad and tensor.is_leaf)


def _mark(tensor: torch.Tensor) -> object:
    """Changes when the tensor does. Only a checksum sees a write through `.data`."""
    most = _MAX_HASHED_PARAMETER if _is_parameter(tensor) else _MAX_COPIED
    return checksum(tensor) if tensor.numel() <= most else (tensor.data_ptr(), _version(tensor))


def _version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version
