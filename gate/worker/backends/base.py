"""What every backend provides, and how a case's backend is found.

A candidate is a copy of the model on a backend. It is compared with the reference, which is
another copy that runs in eager.
"""

from pathlib import Path
from typing import cast

from ...catalog.backends import traits
from ...records import Compilation, ModelCase
from ..lookup import find_code
from ..model.copies import Copy, Model
from ..model.snapshot import Role


class Candidate:
    """The `eager` backend, which runs the model unchanged.

    Every other backend is a subclass that overrides `convert`, and whatever else it needs.
    """

    graphs = 0  # how many it has compiled so far
    has_own_threads = False  # whether it runs on threads other than torch's, which a fork loses
    is_unchanged = False  # whether it was meant to convert the model, but changed nothing
    shares_generator = True  # whether it can draw the very random numbers that eager does
    unseen: tuple[Role, ...] = ()  # the side effects that it doesn't show, so they aren't compared

    def __init__(self, copy: Copy, case: ModelCase, folder: Path) -> None:
        self.copy = copy
        self.case = case
        self.folder = folder  # for an exported model. It lasts as long as the case
        # What holds the candidate's tensors, for peak memory. None if torch can't see them.
        self.weights: object = copy.model

    @staticmethod
    def preload() -> None:
        """Does slow imports once, in the fork server. It may start no thread and use no device."""

    @staticmethod
    def require(case: ModelCase) -> None:
        """Raises CaseFailed, with what to install, unless the backend is there."""

    def convert(self) -> Model:
        """Returns what is called in place of the model. It runs once, as part of compile time."""
        return self.copy.model

    def compilation(self, seconds: float) -> Compilation | None:
        """Describes what was compiled by the end of the first calls, or returns None if nothing.

        `seconds` is how much longer converting and those calls took than eager's first calls.
        """
        return None

    def nested(self, output: object) -> object:
        """Returns a call's output in the model's own containers, as the user's code expects it."""
        return output

    def failed_guards(self) -> tuple[str, ...]:
        """Returns the reason for each function that was compiled more than once."""
        return ()

    def verify(self) -> None:
        """Raises CaseFailed if any call so far fell back to something other than this backend."""


def find(case: ModelCase) -> type[Candidate]:
    """Returns the class of the case's backend."""
    name = case.backend.use
    if name == "eager" and case.device.name == "xla":
        name = "lazy"  # XLA traces and compiles even an unchanged model
    return cast(type[Candidate], find_code("backends", traits(name).code))
