"""The user's own `convert(model, samples)`."""

from pathlib import Path

from ...records import Case, Compilation, Status
from ..model.copies import Copy, Model
from ..model.loading import load_function
from ..model.samples import copy_samples
from ..model.state import find_state
from ..process.failures import CaseFailed
from . import dynamo
from .base import Candidate


class Converted(Candidate):
    def __init__(self, copy: Copy, case: Case, folder: Path, convert: Model | None = None) -> None:
        had_weights = bool(find_state(copy.model).tensors)
        dynamo.start_counting()
        convert = convert or load_function(case.backend.use, Path.cwd())
        calls = [sample.as_given for sample in copy_samples(copy.samples)]
        self.call = convert(copy.model, calls)
        self.weights = None if had_weights and not find_state(self.call).tensors else self.call
        self._is_unchanged = self.call is copy.model
        if not callable(self.call):
            cause = f"`{case.backend.use}` returned a {type(self.call).__name__}. Return a callable"
            raise CaseFailed(Status.FAIL_TO_RUN, cause)

    def compilation(self, seconds: float) -> Compilation:
        return Compilation(seconds, graph_breaks=None)

    def verify(self) -> None:
        dynamo.raise_if_gave_up()
        # Switched off, `torch.compile` hands the model back, or wraps it and compiles nothing.
        may_be_compiled = self._is_unchanged or hasattr(self.call, "get_compiler_config")
        if may_be_compiled and (cause := dynamo.why_switched_off()):
            raise CaseFailed(Status.NOT_COMPILED, f"nothing was compiled: {cause}")
