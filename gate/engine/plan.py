"""What a caller tells the runner: the options of the whole run, and a plan for each case."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from ..judge import Evidence, next_sampling
from ..records import Duel, Sampling, Shard
from ..repo.base import Side
from ..repo.changes import Changes

# Returns which sample to take next, or None once the case is decided.
Rule = Callable[[Evidence], Sampling | None]


@dataclass(frozen=True)
class Options:
    """The command line's options of the same names."""

    out: Path
    python: str | None = None
    base_python: str | None = None
    jobs: int | None = None
    compile_cache: str | None = None
    shard: Shard | None = None

    @property
    def written(self) -> list[Path]:
        """Lists the folders that the run itself writes to."""
        return [Path(folder) for folder in (self.out, self.compile_cache) if folder]


@dataclass(frozen=True)
class Plan:
    """What it takes to measure one case."""

    evidence: Evidence  # all that the judge needs, apart from the measurement
    head: Side  # the case as the working tree has it
    base: Side | None = None  # the case as the base commit has it
    duel: Duel | None = None  # what is known beforehand of their comparison, even without a base
    stored_outputs: Path | None = None
    changes: Changes | None = None  # with these, a case that they don't touch is skipped
    gate_files: Collection[Path] = ()  # the spec, the baseline and the like
    rule: Rule = next_sampling
    finds_stage: bool = True  # whether to look for the stage that causes a backend's fault
    tell: Callable[[str], None] = lambda _: None  # says what takes long
