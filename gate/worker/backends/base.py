"""What every backend provides."""

from pathlib import Path

from ...records import Compilation, ModelCase
from ..model.copies import Copy, Model
from ..model.snapshot import Role


class Candidate:
    """The `eager` backend, which runs the model unchanged. The others override what they need."""

    graphs = 0  # how many it has compiled so far
    has_own_threads = False
    is_unchanged = False  # though it was meant to be converted
    shares_generator = True  # whether it can draw the very random numbers that eager does
    unseen: tuple[Role, ...] = ()

    def __init__(self, copy: Copy, case: ModelCase, folder: Path) -> None:
        """`folder` is for an exported model. It lasts as long as the case."""
        self.call: Model = copy.model
        self.weights: object = copy.model  # what holds its tensors, or None if torch can't see them

    @staticmethod
    def preload() -> None:
        """Runs in the fork server, so it must start no thread and touch no device."""

    @staticmethod
    def require(case: ModelCase) -> None:
        """Raises CaseFailed, with what to install, unless the backend is there."""

    def compilation(self, seconds: float) -> Compilation | None:
        """What was compiled in the first calls, which took `seconds` longer than eager's."""
        return None

    def nested(self, output: object) -> object:
        """What a call returned, in the model's own containers, for the user's code."""
        return output

    def failed_guards(self) -> tuple[str, ...]:
        """Why it compiled anything a second time."""
        return ()

    def verify(self) -> None:
        """Raises CaseFailed if any call so far fell back to something else."""
