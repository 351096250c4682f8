"""The user's own `convert(model, samples)`."""

from pathlib import Path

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
        self, copy: Copy, case: ModelCase, folder: Path, convert: Model | None = None
    ) -> None:
        had_weights = bool(find_state(copy.model).tensors)
        dynamo.start_counting()
        convert = convert or load_function(case.backend.use, Path.cwd())
        calls = [sample.as_given for sample in copy_samples(copy.samples)]
        before = _make_up(copy.model)
        self.call = convert(copy.model, calls)
        self.weights = None if had_weights and not [*held_tensors(self.call)] else self.call
        self.is_unchanged = _make_up(self.call) == before
        self._is_same = self.call is copy.model
        if not callable(self.call):
            cause = f"`{case.backend.use}` returned a {type(self.call).__name__}. Return a callable"
            raise CaseFailed(Status.FAIL_TO_RUN, cause)

    def compilation(self, seconds: float) -> Compilation:
        return Compilation(seconds, graph_breaks=None)

    def verify(self) -> None:
        dynamo.raise_if_gave_up()
        # Switched off, `torch.compile` hands the model back, or wraps it and compiles nothing.
        may_be_compiled = self._is_same or hasattr(self.call, "get_compiler_config")
        if may_be_compiled and (cause := dynamo.why_switched_off()):
            raise CaseFailed(Status.NOT_COMPILED, f"nothing was compiled: {cause}")


def _make_up(model: object) -> object:
    """Whatever a converter may alter in place: layers, their settings and hooks, and tensors."""

    def summary(value: object) -> object:
        if isinstance(value, dict | list):
            return len(value)
        return value if isinstance(value, bool | int | float | str) else type(value)

    state = find_state(model)
    return (
        type(model) if isinstance(model, nn.Module) else model,
        [(type(m), {k: summary(v) for k, v in vars(m).items()}) for m in state.modules.values()],
        [
            (type(t), t.stride() if storage_of(t) else None, checksum(t))
            for t in state.tensors.values()
        ],
    )
