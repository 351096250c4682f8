"""What every backend provides."""

from ...records import Backend, Compilation
from ..copies import Copy, Model


class Candidate:
    """The `eager` backend, which runs the model unchanged. The others override what they need."""

    def __init__(self, copy: Copy, backend: Backend, draws_random_numbers: bool) -> None:
        self.call: Model = copy.model
        self.weights: object = copy.model  # whatever holds the tensors that stay in memory

    @staticmethod
    def preload() -> None:
        """Runs in the fork server, so it must start no thread and touch no device."""

    def compilation(self, seconds: float) -> Compilation | None:
        """What was compiled in the first calls, which took `seconds` longer than eager's."""
        return None

    def has_settled(self) -> bool:
        """Whether the latest call compiled nothing new."""
        return True

    def verify(self) -> None:
        """Raises CaseFailed if any call so far fell back to eager."""
