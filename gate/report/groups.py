"""Gathers the findings that have one cause, so that reports show them, and accept them, as one."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ..records import CaseResult, Cause, Effect, Finding, Kind, Run, Verdict
from ..system.files import digest
from ..system.masking import mask
from ..units import count
from . import wording
from .scripts import noun_for

_ID_LENGTH = 6  # hex digits. A choice: easy to type, and it only tells one run's groups apart
_NUMBER = re.compile(r"[-+]?[0-9][0-9.,]*(?:e[-+]?[0-9]+)?")


class Member(NamedTuple):
    result: CaseResult
    finding: Finding


@dataclass(frozen=True)
class Group:
    """The findings of one cause, with the worst case first."""

    id: str
    members: tuple[Member, ...]

    @property
    def worst(self) -> CaseResult:
        return self.members[0].result

    @property
    def cause(self) -> Cause | None:
        return self.members[0].finding.cause

    @property
    def cases(self) -> list[CaseResult]:
        return list({member.result.id: member.result for member in self.members}.values())

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(member.result.name for member in self.members))

    @property
    def findings(self) -> list[Finding]:
        """The ones to show: the worst case's, and the worst of each kind that only others have."""
        shown = [member.finding for member in self.members if member.result is self.worst]
        for member in self.members:
            if member.finding.kind not in {finding.kind for finding in shown}:
                shown.append(member.finding)
        return shown

    def messages_by_case(self) -> dict[str, list[str]]:
        messages: dict[str, list[str]] = {}
        for result, finding in self.members:
            messages.setdefault(result.id, []).append(finding.message)
        return messages

    @property
    def title(self) -> str:
        """The case's id, or how many cases and models there are."""
        cases, models = self.cases, self.models
        if len(cases) == 1:
            return self.worst.id
        of = models[0] if len(models) == 1 else count(len(models), noun_for(cases))
        return f"{count(len(cases), 'case')} of {of}"


def problems(run: Run) -> list[Group]:
    """Returns the groups to explain, the worst first."""
    return grouped(wording.problems(run), lambda result: result.blocking)


def with_verdict(run: Run, verdict: Verdict) -> list[Group]:
    """Returns the groups whose worst case has this verdict, which is anything but a pass."""
    if verdict is Verdict.INCONCLUSIVE:
        undecided = wording.with_verdict(run, verdict)
        return grouped(undecided, lambda result: result.having(Effect.UNDECIDED))
    blocked = wording.with_verdict(run, Verdict.FAIL, Verdict.ERROR)
    groups = grouped(blocked, lambda result: result.blocking)
    return [group for group in groups if group.worst.verdict is verdict]


def grouped(
    results: Iterable[CaseResult], findings_of: Callable[[CaseResult], Iterable[Finding]]
) -> list[Group]:
    members_by_key: dict[str, list[Member]] = {}
    for result in results:
        for finding in findings_of(result):
            members_by_key.setdefault(_key(result, finding), []).append(Member(result, finding))
    # Where no cause is known, all that was found of the same cases is taken to have one.
    merged: dict[object, tuple[str, list[Member]]] = {}
    for key, members in members_by_key.items():
        ids = frozenset(member.result.id for member in members)
        _, alike = merged.setdefault(key if members[0].finding.cause else ids, (key, []))
        alike += members
    return [
        Group(digest(key)[:_ID_LENGTH], _largest_first(members)) for key, members in merged.values()
    ]


def _key(result: CaseResult, finding: Finding) -> str:
    """Returns what the findings of one group share, masked as it is in `results.json`."""
    if cause := finding.cause:
        return mask(f"{cause.name} {cause.file}")
    # With no known cause, findings belong together if they differ in nothing but their numbers.
    parts = [finding.kind.value, _NUMBER.sub("", mask(finding.message))]
    if finding.actual is not None or finding.kind is Kind.ORPHAN:  # which says nothing of others
        parts.append(result.name)
    if finding.kind is Kind.ACCURACY:
        parts.append(result.backend)
    return mask(" ".join(parts))


def _largest_first(members: list[Member]) -> tuple[Member, ...]:
    """Moves the largest change of results to the front. A run ranks all of those alike."""
    changes = [member for member in members if member.finding.kind is Kind.RESULTS]
    if not changes or changes[0].result.verdict is not members[0].result.verdict:
        return tuple(members)
    largest = max(changes, key=lambda member: member.finding.actual or 0).result
    return tuple(sorted(members, key=lambda member: member.result is not largest))
