"""Accepted changes: what a report offers to accept of one cause, and what `accept` then stores."""

from dataclasses import dataclass, field

from .codec import NEVER_WRITTEN
from .rows import Acceptance

ACCEPTED_FOLDER = "torchgate-accepted"  # beside the spec, with a file for each accepted change


@dataclass(frozen=True)
class AcceptedCase:
    """What was accepted of one case."""

    id: str
    machine: str
    accepts: tuple[str, ...]  # each `Acceptance`, as `topic:value`
    rows: tuple[str, ...] = ()  # digests of the baseline's rows whose figures it amends

    def acceptances(self, mark: str = "") -> list[Acceptance]:
        parsed = (Acceptance.parse(text, mark) for text in self.accepts)
        return [acceptance for acceptance in parsed if acceptance]

    @property
    def figures(self) -> dict[str, float]:
        return dict(item.figure for item in self.acceptances() if item.figure)


@dataclass(frozen=True)
class AcceptedChange:
    """One cause, accepted in all its cases. Its file is never edited, so it can't conflict."""

    findings: tuple[str, ...]  # as the report worded them, for a reviewer
    origin: str  # a digest of the cause, the spec and the machines, to know it when it comes again
    cases: tuple[AcceptedCase, ...]
    spec: str = ""  # the name of the spec whose baseline it amends
    sequence: int = 0  # where two changes amend one figure, the higher counts
    removed: tuple[str, ...] = ()  # the marks of the lapsed changes that went when it came
    mark: str = field(default="", metadata=NEVER_WRITTEN)  # its file's name, without the suffix


@dataclass(frozen=True)
class Offer:
    """All that `accept` needs to accept one cause without the run that found it."""

    name: str  # of the cause, for the file's name
    change: AcceptedChange
    lapsed: tuple[str, ...] = ()  # the marks that the run's base had
    orphans: tuple[str, ...] = ()  # the ids of baseline rows whose case has left the spec
    has_spec: bool = True
