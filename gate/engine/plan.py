"""What it takes to measure a case."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..judge import Evidence, next_sampling
from ..records import Duel, Sampling
from ..repo.base import Side
from ..repo.changes import Changes

Rule = Callable[[Evidence], Sampling | None]  # which sample to take next, if any


@dataclass(frozen=True)
class Options:
    out: Path
    python: str | None = None
    base_python: str | None = None
    jobs: int | None = None
    compile_cache: str | None = None

    @property
    def written(self) -> list[Path]:
        return [Path(folder) for folder in (self.out, self.compile_cache) if folder]


@dataclass(frozen=True)
class Plan:
    evidence: Evidence  # all but the measurement
    head: Side
    base: Side | None = None
    duel: Duel | None = None  # what is known of it beforehand, also where there is no base
    stored_outputs: Path | None = None
    changes: Changes | None = None  # with these, a case that they don't touch is skipped
    rule: Rule = next_sampling
    finds_stage: bool = True  # of a backend's fault
