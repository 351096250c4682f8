"""The backend for a user's own converter: a function `convert(model, samples)`.

It returns any callable, or alters the model in place. The model is summarised before and after, to
notice a converter that did nothing, with which eager would only be compared with itself.
"""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from ...records import Compilation, ModelCase, Status
from ..model.copies import Copy, Model
from ..model.digests import checksum
from ..model.loading import load_function
from ..model.samples import copy_samples
from ..model.state import find_state, held_tensors, storage_of
from ..process.failures import CaseFailed
from . import dynamo
from .base import Candidate


class Converted(Candidate):
    def __init__(
        self, copy: Copy, case: ModelCase, folder: Path, converter: Model | None = None
    ) -> None:
        """Without a `converter`, the one that the case's backend names is loaded."""
        super().__init__(copy, case, folder)
        self._converter = converter

    def convert(self) -> Model:
        model = self.copy.model
        name = self.case.backend.use
        had_weights = bool(find_state(model).tensors)
        dynamo.start_counting()  # the converter may use `torch.compile`
        converter = self._converter or load_function(name, Path.cwd())
        calls = [sample.as_given for sample in copy_samples(self.copy.samples)]
        summary_before = _summarise_model(model)

        converted: Model = converter(model, calls)

        if had_weights and not list(held_tensors(converted)):
            self.weights = None  # they have moved into another runtime
        else:
            self.weights = converted
        self.is_unchanged = _summarise_model(converted) == summary_before
        if not callable(converted):
            cause = f"`{name}` returned a {type(converted).__name__}. Return a callable"
            raise CaseFailed(Status.FAIL_TO_RUN, cause)
        self._converted = converted
        return converted

    def compilation(self, seconds: float) -> Compilation:
        return Compilation(seconds, graph_breaks=None)

    def verify(self) -> None:
        dynamo.raise_if_gave_up()
        # Switched off, `torch.compile` hands the model back, or wraps it and compiles nothing.
        was_handed_back = self._converted is self.copy.model
        if was_handed_back or hasattr(self._converted, "get_compiler_config"):
            cause = dynamo.why_switched_off()
            if cause:
                raise CaseFailed(Status.NOT_COMPILED, f"nothing was compiled: {cause}")


class _ModuleSummary(NamedTuple):
    kind: type
    attributes: dict[str, object]


class _TensorSummary(NamedTuple):
    kind: type
    strides: tuple[int, ...] | None
    checksum: str


class _ModelSummary(NamedTuple):
    """Whatever a converter may alter in place: layers, their settings and hooks, and tensors."""

    identity: object  # a module's class, or any other callable itself
    modules: list[_ModuleSummary]
    tensors: list[_TensorSummary]


def _summarise_model(model: object) -> _ModelSummary:
    state = find_state(model)
    return _ModelSummary(
        identity=type(model) if isinstance(model, nn.Module) else model,
        modules=[_summarise_module(module) for module in state.modules.values()],
        tensors=[_summarise_tensor(tensor) for tensor in state.tensors.values()],
    )


def _summarise_module(module: nn.Module) -> _ModuleSummary:
    attributes: dict[str, object] = {}
    for name, value in vars(module).items():
        if isinstance(value, dict | list):
            attributes[name] = len(value)  # enough to show an added hook
        elif isinstance(value, bool | int | float | str):
            attributes[name] = value
        else:
            attributes[name] = type(value)
    return _ModuleSummary(type(module), attributes)


def _summarise_tensor(tensor: torch.Tensor) -> _TensorSummary:
    strides = tensor.stride() if storage_of(tensor) else None
    return _TensorSummary(type(tensor), strides, checksum(tensor))
