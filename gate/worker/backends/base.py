"""What every backend provides."""

from ...records import Case, Compilation
from ..copies import Copy, Model


class Candidate:
    """The `eager` backend, which runs the model unchanged. The others override what they need."""

    graphs = 0  # how many it has compiled so far

    def __init__(self, copy: Copy, case: Case) -> None:
        self.call: Model = copy.model
        self.weights: object = copy.model  # whatever holds the tensors that stay in memory

    @staticmethod
    def preload() -> None:
        """Runs in the fork server, so it must start no thread and touch no device."""

    def compilation(self, seconds: float) -> Compilation | None:
        """What was compiled in the first calls, which took `seconds` longer than eager's."""
        return None

    def failed_guards(self) -> tuple[str, ...]:
        """Why it compiled anything a second time."""
        return ()

    def verify(self) -> None:
        """Raises CaseFailed if any call so far fell back to eager."""
