"""Findings about what was asked for and not done. None of it may pass unless it is accepted."""

from collections.abc import Iterator
from dataclasses import replace

from ...catalog.metrics import METRICS, Scale
from ...records import Acceptance, Change, Check, Demand, Effect, Finding, Gap, Kind, Topic
from ...stats import LOOKS
from ...system.files import digest
from ..evidence import Evidence, ModelEvidence
from ..findings import as_accepted, for_gap


def of_any_case(evidence: Evidence) -> Iterator[Finding]:
    for gap in evidence.measurement.gaps:
        yield for_gap(gap)
    duel = evidence.measurement.duel
    if duel and duel.former_id:
        message = f"compared with `{duel.former_id}`, as the base has no case of this id"
        yield Finding(Kind.DUEL, Effect.INFORMS, message)
    if duel and duel.no_base:
        is_timed = Check.PERFORMANCE in evidence.case.checks
        lack = "no duel" if is_timed else "no comparison with the base"
        fallback = "the baseline" if evidence.rows else "the spec's thresholds"
        remedy = duel.no_base.remedy or "Let the base run. If this change repairs it, accept that."
        gap = replace(duel.no_base, remedy=remedy)
        yield _uncompared(evidence, "base", f"{lack}, so only {fallback} can gate it", gap)


def of_model(evidence: ModelEvidence) -> Iterator[Finding]:
    yield from _in_comparison_with_base(evidence)
    if Check.PERFORMANCE in evidence.case.checks:
        yield from map(for_gap, _unmeasured(evidence))


def _in_comparison_with_base(evidence: ModelEvidence) -> Iterator[Finding]:
    case, base = evidence.case, evidence.measurement.base
    if not base:
        return
    if case.compares_results and not base.results:
        cause = base.no_results.cause if base.no_results else "no comparison ran"
        gap = Gap(cause, "Its log may say why. Otherwise, accept that.")
        yield _uncompared(evidence, "results", "its results were not compared with the base's", gap)
    # Where the score is to judge the results, the rule for results tells that there is none.
    if base.no_quality and case.results is not Demand.QUALITY:
        gap = replace(base.no_quality, remedy="If this change repairs that, accept it.")
        lead = "its quality was not compared with the base's"
        finding = _uncompared(evidence, "quality", lead, gap)
        yield replace(finding, kind=Kind.QUALITY) if gap.is_expected else finding
    if base.pairs and evidence.resized_input and not evidence.duel_answer:
        remedy = "Edit the samples in a change of its own, or accept that."
        lead = "no duel, as the two sides' inputs differ in shape"
        yield _uncompared(evidence, "inputs", lead, Gap(evidence.resized_input, remedy))


def _uncompared(evidence: Evidence, what: str, lead: str, gap: Gap) -> Finding:
    """Makes the finding for a gap in the comparison with the base, which is accepted as `what`."""
    finding = for_gap(replace(gap, cause=f"{lead}: {gap.cause}"), Kind.DUEL)
    if gap.is_expected:
        return finding
    acceptance = Acceptance(Topic.UNCOMPARED, what)
    names = (what, digest(gap.cause)[:8])  # baselines may also name a gap by its cause's digest
    if any(accepted.value in names for accepted in evidence.accepted(Topic.UNCOMPARED)):
        return as_accepted(finding, acceptance)
    effect = Effect.BLOCKS if evidence.is_strict else finding.effect
    return replace(finding, effect=effect, acceptable=True, acceptance=acceptance)


def _unmeasured(evidence: ModelEvidence) -> Iterator[Gap]:
    is_settled_by_one_pair = evidence.may_spare_speedup and evidence.duel_answer is Change.UNCHANGED
    if len(evidence.measurement.timings) < LOOKS[0] and not is_settled_by_one_pair:
        yield Gap("it was not timed often enough to be judged", "Run it again.")
    for metric in METRICS:
        if metric.scale is not Scale.AMOUNT:  # events are rightly absent where nothing is compiled
            continue
        key = metric.change if metric.kind is Kind.FLOPS else metric.budget
        is_asked_for = evidence.case.thresholds.get(key) is not None
        if is_asked_for and evidence.metrics.get(metric.name) is None:
            remedy = "Its log may say why. Otherwise, take that threshold off this model."
            yield Gap(f"`{key}` is set, but its figure could not be measured", remedy)
