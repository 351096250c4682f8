"""Names what differs between the two sides' environments, in the findings that it may explain."""

from dataclasses import replace

from ...records import Cause, Duel, Effect, Finding, Kind
from ...units import count, lines, some
from ..evidence import Evidence

_CHANGED = "results changed"  # how a finding of changed results starts
_MAX_NAMED = 3  # packages in a message. A choice: it must stay one readable line
# These compare with something else than the base, or report what was not done.
_NOT_AGAINST_THE_BASE = (
    *(Kind.STATUS, Kind.ACCURACY, Kind.MEASUREMENT, Kind.SPEEDUP, Kind.LATENCY_BUDGET),
    *(Kind.MEMORY_BUDGET, Kind.COMPILE_TIME, Kind.KNOWN_FAILURE, Kind.EVIDENCE, Kind.NEW),
)


def with_upgrades(findings: list[Finding], evidence: Evidence) -> list[Finding]:
    """Names the upgrades in each block against the base, or else in a note of their own."""
    duel = evidence.measurement.base
    if not duel or not (duel.upgrades or duel.rebuilt):
        return findings
    named = [_named(finding, duel) if _may_be_caused(finding) else finding for finding in findings]
    if named != findings:
        return named
    note = f"each side ran on its own environment, across {_listed(duel, 'and')}"
    return [*findings, Finding(Kind.UPGRADE, Effect.INFORMS, note)]


def _may_be_caused(finding: Finding) -> bool:
    return finding.effect is Effect.BLOCKS and finding.kind not in _NOT_AGAINST_THE_BASE


def _named(finding: Finding, duel: Duel) -> Finding:
    """Blames the upgrades if the change holds nothing else, and otherwise mentions them."""
    suspects = _listed(duel, "or")
    if duel.has_other_edits:
        message = f"{finding.message}; the change also has {_listed(duel, 'and')}"
    elif finding.message.startswith(_CHANGED):
        message = f"{suspects} changed results{finding.message.removeprefix(_CHANGED)}"
    else:
        message = f"{suspects}: {finding.message}"
    finding = replace(finding, message=message)
    if not duel.has_other_edits and duel.upgrades and finding.kind in (Kind.RESULTS, Kind.CONTRACT):
        finding = replace(finding, cause=Cause(suspects))
    if len(duel.upgrades) <= _MAX_NAMED:
        return finding
    every = ", ".join(map(str, duel.upgrades))
    return replace(finding, detail=lines(finding.detail, f"The packages that moved: {every}."))


def _listed(duel: Duel, conjunction: str) -> str:
    names = [str(upgrade) for upgrade in duel.upgrades[:_MAX_NAMED]]
    if len(duel.upgrades) > _MAX_NAMED:
        names.append(count(len(duel.upgrades) - _MAX_NAMED, "other package"))
    if duel.rebuilt:
        names.append(f"the edit to {some(duel.rebuilt)}")
    *first, last = names
    return f"{', '.join(first)} {conjunction} {last}" if first else last
