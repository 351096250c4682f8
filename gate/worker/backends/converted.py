"""The user's own `convert(model, samples)`."""

from pathlib import Path

from ...records import Backend, Compilation, Status
from ..copies import Copy
from ..failures import CaseFailed
from ..loading import load_function
from ..samples import copy_samples
from . import dynamo
from .base import Candidate


class Converted(Candidate):
    def __init__(self, copy: Copy, backend: Backend, draws_random_numbers: bool) -> None:
        dynamo.start_counting()
        convert = load_function(backend.use, Path.cwd())
        calls = [sample.kwargs or sample.args for sample in copy_samples(copy.samples)]
        self.call = self.weights = convert(copy.model, calls)
        if not callable(self.call):
            cause = f"`{backend.use}` returned a {type(self.call).__name__}. Return a callable"
            raise CaseFailed(Status.FAIL_TO_RUN, cause)

    def compilation(self, seconds: float) -> Compilation:
        return Compilation(seconds, graph_breaks=None)

    def verify(self) -> None:
        dynamo.raise_if_gave_up()
