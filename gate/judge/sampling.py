"""Says which sample a case needs next, until the rules can decide it or its time is up."""

from collections.abc import Iterable

from ..records import Check, Decision, Effect, Finding, Sampling
from ..stats import LOOKS, keep_sampling
from .cases import decide
from .estimates import clock_fault
from .evidence import Evidence, ModelEvidence, ScriptEvidence
from .rules import budgets, duel, overheads, quality, results, scripts, speed

# The rules that further samples of the speedup can decide.
_SPEEDUP_RULES = (speed.speedup_floor, speed.stored_speedup, speed.stored_latency, budgets.latency)
# A reported speedup should be right within 10%, so its interval is narrowed to a little less.
_USEFUL_MARGIN = 0.08


def next_sampling(evidence: Evidence) -> Sampling | None:
    """Returns what to measure next, or None once the case needs nothing more."""
    if isinstance(evidence, ScriptEvidence):
        return Sampling.SCRIPT_RUN if scripts.needs_another_run(evidence) else None
    assert isinstance(evidence, ModelEvidence)
    if timing := _next_timing(evidence):
        return timing
    # Scores come last, since the examples' shapes may compile graphs that no timing should use.
    if not quality.needs_more_examples(evidence):
        return None
    return Sampling.QUALITY_WITH_BASE if quality.wants_base(evidence) else Sampling.QUALITY


def _next_timing(evidence: ModelEvidence) -> Sampling | None:
    case, measurement = evidence.case, evidence.measurement
    if Check.PERFORMANCE not in case.checks or clock_fault(measurement):
        return None
    spent = measurement.timing_seconds / case.timing_budget
    wants_speedup = keep_sampling(len(measurement.timings), _is_speedup_known(evidence), spent)
    if wants_speedup and _spares_speedup(evidence):
        wants_speedup = False
    is_red = any(finding.blocking for finding in results.findings(evidence))
    pair = duel.next_pair(evidence, is_clear=duel.is_settled(evidence), is_red=is_red)
    if pair is Sampling.DUEL and wants_speedup:
        return Sampling.BOTH
    if pair:
        return pair
    if wants_speedup:
        return Sampling.SPEEDUP
    if is_undecided(budgets.compile_time(evidence)):
        return Sampling.COMPILE_TIME
    if is_undecided(overheads.load_time(evidence)):
        return Sampling.LOAD_TIME
    return None


def _spares_speedup(evidence: ModelEvidence) -> bool:
    """Whether to leave out a speedup that would cost many long calls, and only be shown."""
    return evidence.may_spare_speedup and not _would_be_stored(evidence)


def _would_be_stored(evidence: ModelEvidence) -> bool:
    """Whether `accept` would write the speedup into a baseline row."""
    return evidence.rows is not None and decide(evidence) in (Decision.ADD, Decision.UPDATE)


def _is_speedup_known(evidence: ModelEvidence) -> bool:
    """Whether the speedup's interval is narrow enough for every use that it will be put to."""
    if any(is_undecided(rule(evidence)) for rule in _SPEEDUP_RULES):
        return False
    speedup, samples = evidence.speedup, len(evidence.measurement.timings)
    if not speedup or speedup.margin <= evidence.case.thresholds.slowdown:
        return True
    if evidence.feeds_geomean or (speedup.margin > _USEFUL_MARGIN and samples < LOOKS[3]):
        return False
    # In a baseline row, a wide interval would blunt every later run.
    return samples >= LOOKS[2] or not _would_be_stored(evidence)


def is_undecided(findings: Iterable[Finding]) -> bool:
    return any(finding.effect is Effect.UNDECIDED for finding in findings)
