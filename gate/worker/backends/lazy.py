"""The `lazy` backend: the model unchanged on XLA, which traces and compiles it by itself."""

from ...records import Compilation, Status
from ..model.copies import Model
from ..process.failures import CaseFailed
from .base import Candidate


class Lazy(Candidate):
    def convert(self) -> Model:
        self._compilations_before = self.copy.hardware.compilations()
        return self.copy.model

    def compilation(self, seconds: float) -> Compilation:
        return Compilation(seconds, graph_breaks=None)

    def verify(self) -> None:
        if self.copy.hardware.compilations() == self._compilations_before:
            raise CaseFailed(Status.NOT_COMPILED, "XLA compiled nothing, so nothing ran on it")
