"""XLA's lazy tensors: the model unchanged, which the device traces and compiles by itself."""

from pathlib import Path

from ...records import Compilation, ModelCase, Status
from ..model.copies import Copy
from ..process.failures import CaseFailed
from .base import Candidate


class Lazy(Candidate):
    def __init__(self, copy: Copy, case: ModelCase, folder: Path) -> None:
        super().__init__(copy, case, folder)
        self._hardware = copy.hardware
        self._programs_before = copy.hardware.compilations()

    def compilation(self, seconds: float) -> Compilation:
        return Compilation(seconds, graph_breaks=None)

    def verify(self) -> None:
        if self._hardware.compilations() == self._programs_before:
            raise CaseFailed(Status.NOT_COMPILED, "XLA compiled nothing, so nothing ran on it")
