"""How the results of a command, such as `pytest` or a training script, compare with the base's."""

from dataclasses import dataclass

from .gaps import Gap
from .words import Results


@dataclass(frozen=True)
class Divergence:
    """One cause of other results, with all the tests that it moves."""

    answer: Results
    summary: str = ""  # for training: what differs, in a trainer's words
    function: str = ""  # in which it starts
    file: str = ""
    line: int = 0
    detail: str = ""  # the first value that differs, with both sides' numbers
    size: float | None = None  # the largest error, or for lost precision its factor
    allowed: float | None = None
    tests: tuple[str, ...] = ()
    step: int | None = None
    # A digest of each piece of the change that could have led to it. `accept` records these.
    edits: tuple[str, ...] = ()


@dataclass(frozen=True)
class FailedTest:
    id: str
    message: str
    is_compared: bool  # it passed on the base, rather than being new or edited


@dataclass(frozen=True)
class Tests:
    """What became of a command's tests."""

    __test__ = False  # for pytest, which would collect it by its name

    compared: int = 0
    unreached: int = 0  # they ran no changed code, so the base didn't run them
    without_results: int = 0  # they got no value from the project's code
    edited: tuple[str, ...] = ()  # or new, so they were not compared
    unstable: tuple[str, ...] = ()  # they differ from themselves, so they were set aside
    unwatched: tuple[str, ...] = ()  # their recording is incomplete
    failed: tuple[FailedTest, ...] = ()
    failed_before: tuple[str, ...] = ()  # they fail on the base too
    skipped: tuple[str, ...] = ()  # they passed on the base
    gone: tuple[str, ...] = ()


@dataclass(frozen=True)
class Curves:
    """One side's training, with a value for each step. What wasn't seen is NaN."""

    name: str
    loss: tuple[float, ...]
    gradient_norm: tuple[float, ...]
    learning_rate: tuple[float, ...]


@dataclass(frozen=True)
class ScriptResults:
    answer: Results | None = None  # the worst of all, or None if nothing was compared
    divergences: tuple[Divergence, ...] = ()
    tensors: int = 0  # how many this tree's calls returned or changed
    tests: Tests | None = None
    steps: int = 0  # how many optimizer steps were compared
    curves: tuple[Curves, ...] = ()  # this tree's first
    same_as: str = ""  # the entry that it was compared with, in place of the base
    is_shard: bool = False  # of the tests, so that only `merge` sees all of them
    gaps: tuple[Gap, ...] = ()
    notes: tuple[str, ...] = ()  # on what was left out of the comparison
