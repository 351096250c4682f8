"""What the rules share: how a figure, a gap or an acceptance turns into a finding."""

from collections.abc import Iterable
from dataclasses import replace

from ..records import Acceptance, Effect, Finding, Gap, Kind, Verdict
from ..stats import Estimate, Outcome

_MORE_TIME = "Raise `timing_budget`, or use a quieter runner."


def verdict_by(findings: Iterable[Finding], otherwise: Verdict = Verdict.PASS) -> Verdict:
    effects = {finding.effect for finding in findings}
    if Effect.BLOCKS in effects:
        return Verdict.FAIL
    if Effect.MISSING in effects:
        return Verdict.ERROR
    return Verdict.INCONCLUSIVE if Effect.UNDECIDED in effects else otherwise


def for_gap(gap: Gap, kind: Kind = Kind.EVIDENCE, detail: str = "") -> Finding:
    """Makes the finding for missing evidence. No other code gives a finding that effect."""
    if gap.is_expected:
        return Finding(kind, Effect.INFORMS, gap.cause, detail=detail)
    return Finding(kind, Effect.MISSING, gap.cause, detail=detail, remedy=gap.remedy)


def for_outcome(outcome: Outcome, miss: Finding, is_strict: bool = False) -> Finding:
    """Fits `miss`, the finding for a figure that misses its limit, to how sure that is.

    With `is_strict`, anything undecided will block, so a very large value needs nothing more.
    """
    if outcome is Outcome.MISSED:
        return miss
    if outcome is Outcome.TOO_LARGE and not is_strict:
        gap = Gap(f"undecided, but too large to pass: {miss.message}", _MORE_TIME)
        return replace(for_gap(gap, miss.kind, miss.detail), actual=miss.actual, target=miss.target)
    return replace(miss, effect=Effect.UNDECIDED, acceptable=False, acceptance=None)


def as_accepted(finding: Finding, acceptance: Acceptance) -> Finding:
    """Returns a finding that only informs. It keeps the acceptance, which reports look for."""
    return replace(
        finding,
        effect=Effect.INFORMS,
        message=f"accepted: {finding.message}",
        remedy="",
        acceptable=False,
        acceptance=acceptance,
    )


def blocking_if_undecided(finding: Finding) -> Finding:
    if finding.effect is not Effect.UNDECIDED:
        return finding
    return replace(
        finding,
        effect=Effect.BLOCKS,
        message=f"inconclusive: {finding.message}",
        remedy=f"An undecided timing is set to fail. {_MORE_TIME}",
    )


def resolution_note(outcome: Outcome, estimate: Estimate) -> str:
    """Returns the end of an undecided finding's message, which says how fine the run was."""
    if not outcome.is_undecided:
        return ""
    return f"; the smallest change that this run could have seen is {estimate.margin:.1%}"


def budget_remedy(key: str) -> str:
    return f"This budget is set in the spec. If it is too tight, raise `{key}` there."
