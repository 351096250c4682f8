"""What the controller tells the Pythons of a user's command, and what they write back.

The controller leaves a `Watch` in a file that the variable `WATCH_VARIABLE` names. Each Python
appends `Event`s to a file of its own, one on each line, so that a crash loses none. A *part* is a
stretch of a command that is recorded by itself: a test, a shared fixture, a script or a child.
"""

import zlib
from dataclasses import dataclass, field
from pathlib import Path

from ..records import Results, Shard, Word
from ..system.files import slug
from .jobs import Sources
from .messages import Usage
from .steps import Step, Stepping, StepTimes

WATCH_VARIABLE = "TORCHGATE_WATCH"
NO_TEST = ""  # in place of a test's id: the command's own code, outside any test


class Pass(Word):
    """What one run of the tests, or of a script, records."""

    NOTHING = "nothing"  # it is only kept to its own tree's code
    TIMES = "times"  # the time of each optimizer step, and the peak memory
    HASHES = "hashes"
    VALUES = "values"  # the tensors themselves, on disk
    EXACT = "exact"  # what those would be in float64
    RECIPES = "recipes"  # the same, with weights that don't depend on the order of their draws

    @property
    def records_calls(self) -> bool:
        return self not in (Pass.NOTHING, Pass.TIMES)

    @property
    def is_in_float64(self) -> bool:
        return self in (Pass.EXACT, Pass.RECIPES)


@dataclass(frozen=True)
class Selection:
    """Which of the command's tests run, and which calls a pass in float64 traces."""

    only: tuple[str, ...] | None = None
    without: tuple[str, ...] = ()
    shard: Shard | None = None
    edited: dict[str, tuple[str, ...]] = field(default_factory=dict)  # functions' names, by file
    traces_all: bool = False  # since something else than those may have changed

    def is_edited(self, file: str, function: str) -> bool:
        """Takes a function's qualified name, or its plain one."""
        names = self.edited.get(file, ())
        return any(name == function or name.endswith(f".{function}") for name in names)

    def is_in_shard(self, test: str) -> bool:
        if not self.shard:
            return True
        return zlib.crc32(test.encode(errors="replace")) % self.shard.count == self.shard.index - 1


@dataclass(frozen=True)
class Watch:
    """The order for every Python that one run of a command starts."""

    tree: str  # the root of the project's files
    sources: Sources | None
    # By the folder that each writes to. pytest makes them all, and any other command the first.
    passes: dict[str, Pass]
    selection: Selection = field(default_factory=Selection)
    is_base: bool = False
    started: float = 0.0  # the time of day. An older file outside the tree is the user's
    stepping: Stepping = field(default_factory=Stepping)


class Outcome(Word):
    RUNNING = "running"
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"  # or expected to fail


@dataclass(frozen=True)
class TestReport:
    __test__ = False  # for pytest, which would collect it by its name

    id: str
    outcome: Outcome
    message: str = ""
    file: str = ""  # relative to the tree


@dataclass(frozen=True)
class Part:
    """The hashes of all that one part recorded."""

    name: str
    results: str
    state: str  # of what its calls changed in place
    tensors: int
    values: int  # tensors, numbers and text
    fault: str = ""  # why the recording is incomplete


@dataclass(frozen=True)
class Event:
    """One piece of news from the test `test`. Only the fields that have news are set."""

    test: str = NO_TEST
    collected: tuple[str, ...] = ()  # all of the shard's tests, selected or not
    uncollected: str = ""  # why the file that `test` names could not be imported
    report: TestReport | None = None
    has_finished: bool = False  # the test runner came to its end
    part: Part | None = None  # it replaces any earlier one of its name
    lines: dict[str, tuple[int, ...]] = field(default_factory=dict)  # that ran, of changed files
    compiles: bool = False  # so the test may use code that never runs as Python
    usage: Usage | None = None
    step: Step | None = None
    times: StepTimes | None = None
    has_stopped: bool = False  # we ended the command, as it had made its steps
    created: str = (
        ""  # a checkpoint or its folder outside the tree, which the next run must not find
    )


def part_folder(pass_folder: str | Path, part: str) -> Path:
    """Returns where a pass keeps the values of a part."""
    return Path(pass_folder, slug(part))


@dataclass(frozen=True)
class Passes:
    """The folders of one side's passes."""

    values: str
    exact: str
    again: str = ""  # a second pass of values, which shows the calls that vary by themselves


@dataclass(frozen=True)
class Function:
    """A function that the change adds or edits, as this tree has it."""

    name: str
    file: str
    first: int  # its lines
    last: int
    edited: int  # the first of them that differs from the base


@dataclass(frozen=True)
class Examination:
    """Asks how some parts differ between the two sides."""

    parts: tuple[str, ...]
    head: Passes
    base: Passes
    changed: tuple[Function, ...]
    is_by_recipe: bool = False  # both sides' passes are `RECIPES`


@dataclass(frozen=True)
class Answer:
    """How one part differs."""

    part: str
    results: Results | None  # None if no call of the two sides could be matched
    difference: str = ""  # the first value that differs, with both sides' numbers
    size: float | None = None
    allowed: float | None = None
    culprit: Function | None = None
    is_state: bool = False  # the difference is in what a call changed in place
    may_be_other_draws: bool = False
    varying: tuple[str, ...] = ()  # the calls that were set aside, as they differ from run to run
