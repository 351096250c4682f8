"""What calls leave behind: the state that a model keeps, and writes to earlier outputs.

A tensor's *version* is torch's count of the writes to it in place.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy
import torch
from torch import nn

from .digests import checksum
from .leaves import Structure, from_numpy, raw_leaves
from .snapshot import Recorder, Role, are_equal
from .state import State, find_state, saved_buffers, storage_of

# The labels that a snapshot gives to the values that have moved.
CHANGED = "changed"  # a tensor that is not as it was before the first call
COUNTED = "counted"  # a number, such as a counter, that is not as it was after the previous call

# A choice, which bounds the cost of each call: a tensor of more elements is neither hashed nor
# recorded until its version shows a write.
_MAX_COPIED_ELEMENTS = 2**20
# A choice: the same limit for hashing a parameter. It is lower since they make up most of a model.
_MAX_HASHED_PARAMETER_ELEMENTS = 2**12


class StateWatcher:
    """Records a model's tensors and numeric attributes after each call.

    It leaves out the buffers that a checkpoint holds, since a workload records those itself.
    """

    def __init__(
        self, model: object, first_signatures: dict[str, object], *, with_parameters: bool
    ) -> None:
        self._model = model
        self._first_signatures = first_signatures
        self._with_parameters = with_parameters
        self._last_numbers: dict[str, float] = {}

    @classmethod
    def start(cls, model: object, *, with_parameters: bool) -> "StateWatcher":
        """Notes the state of a model before its first call."""
        tensors = _watched_tensors(find_state(model), with_parameters=with_parameters)
        signatures = {path: _signature(tensor) for path, tensor in tensors.items()}
        return cls(model, signatures, with_parameters=with_parameters)

    def record(self, recorder: Recorder, moment: str) -> None:
        """Adds a snapshot of the state, in which what has changed is labelled."""
        state = find_state(self._model)
        tensors = _watched_tensors(state, with_parameters=self._with_parameters)
        numbers = _watched_numbers(state)

        labels = {}
        values: dict[str, object] = {}
        for path, tensor in tensors.items():
            if _signature(tensor) != self._first_signatures.get(path):
                labels[path] = CHANGED
                values[path] = tensor
            elif tensor.numel() <= _MAX_COPIED_ELEMENTS and not _is_parameter(tensor):
                values[path] = tensor
        for path, number in numbers.items():
            # The first call isn't compared with the start: it may just note a cache's length.
            last = self._last_numbers.get(path, number)
            if last != number and not (math.isnan(last) and math.isnan(number)):
                labels[path] = COUNTED
            values[path] = number
        self._last_numbers = numbers
        recorder.record(Role.STATE, moment, values, labels)


class _HeldTensor(NamedTuple):
    live: torch.Tensor  # on the output's own memory
    recorded: torch.Tensor  # a copy of what it held when it was returned
    version: int  # at that time


class EarlierOutputs:
    """Holds one call's output, as a caller would, to see whether the next call writes to it."""

    def __init__(self) -> None:
        self._output: object = None
        self._held: dict[str, _HeldTensor] = {}  # to see a write to a tensor
        self._contents: dict[str, torch.Tensor] = {}  # to see that a container got another tensor

    def hold(self, output: object, live: Mapping[str, Any], frozen: Mapping[str, Any]) -> None:
        """Takes a call's output, with its leaves by path (`live`) and their copies (`frozen`)."""
        self._output = output
        # A container may make a new tensor each time it is read. That is no replacement.
        first_walk = _tensors_of(output)
        second_walk = _tensors_of(output)
        self._contents = {
            path: tensor for path, tensor in first_walk.items() if second_walk.get(path) is tensor
        }
        self._held = {}
        for path, leaf in live.items():
            tensor = from_numpy(leaf) if isinstance(leaf, numpy.ndarray) else leaf
            if type(tensor) is torch.Tensor and storage_of(tensor) and not tensor.is_quantized:
                self._held[path] = _HeldTensor(tensor.detach(), frozen[path], _version(tensor))

    def refresh(self) -> None:
        """Forgets the tensors that were written between calls, as by an optimizer."""
        self._held = {
            path: held for path, held in self._held.items() if _version(held.live) == held.version
        }

    def overwritten(self) -> dict[str, object]:
        """Returns a marker for each path of the held output that was written or replaced since."""
        written = [path for path, held in self._held.items() if _was_written(held)]
        contents = _tensors_of(self._output)
        replaced = [path for path, old in self._contents.items() if contents.get(path) is not old]
        return dict.fromkeys(written + replaced, Structure("overwritten"))


def _watched_tensors(state: State, *, with_parameters: bool) -> dict[str, torch.Tensor]:
    saved_ids = saved_buffers(state)
    watched = {}
    for path, tensor in state.tensors.items():
        if id(tensor) in saved_ids or not storage_of(tensor):
            continue
        if with_parameters or not _is_parameter(tensor):
            watched[path] = tensor
    return watched


def _watched_numbers(state: State) -> dict[str, float]:
    """Returns the numbers among the attributes of the modules that are not torch's own."""
    numbers = {}
    for path, module in state.modules.items():
        if type(module).__module__.startswith("torch."):
            continue
        for name, value in vars(module).items():
            if type(value) in (int, float):
                numbers[f"{path}.{name}".lstrip(".")] = value
    return numbers


def _signature(tensor: torch.Tensor) -> object:
    """Returns a value that changes when the tensor does."""
    limit = _MAX_HASHED_PARAMETER_ELEMENTS if _is_parameter(tensor) else _MAX_COPIED_ELEMENTS
    if tensor.numel() <= limit:
        return checksum(tensor)  # unlike the version, it sees a write through `.data`
    return tensor.data_ptr(), _version(tensor)


def _was_written(held: _HeldTensor) -> bool:
    return _version(held.live) != held.version or not are_equal(held.live.cpu(), held.recorded)


def _tensors_of(output: object) -> dict[str, torch.Tensor]:
    found = raw_leaves(output, "output")
    return {path: leaf for path, leaf in found if isinstance(leaf, torch.Tensor)}


def _is_parameter(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, nn.Parameter) or (tensor.requires_grad and tensor.is_leaf)


def _version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version  # an inference tensor has none
