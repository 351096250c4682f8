"""Findings about what was asked for, but not done. None of it may pass."""

from collections.abc import Iterator

from ...catalog.metrics import METRICS, Scale
from ...records import Check, Demand, Effect, Finding, Kind
from ...stats import LOOKS
from ...system.files import digest
from ..evidence import Evidence


def findings(evidence: Evidence) -> Iterator[Finding]:
    for gap in evidence.measurement.gaps:
        yield _missing(gap.cause, gap.remedy, since=gap.since)
    yield from _comparison_with_base(evidence)
    if Check.PERFORMANCE in evidence.case.checks and not evidence.measurement.printed:
        yield from _figures(evidence)


def _comparison_with_base(evidence: Evidence) -> Iterator[Finding]:
    if not (duel := evidence.measurement.duel):
        return
    if duel.former_id:
        message = f"compared with `{duel.former_id}`, as the base has no case of this id"
        yield Finding(Kind.DUEL, Effect.INFORMS, message)
    case = evidence.case
    if duel.obstacle:
        has_row = "the baseline" if evidence.rows else "the spec's thresholds"
        lack = "no duel" if Check.PERFORMANCE in case.checks else "no comparison with the base"
        message = f"{lack}, so only {has_row} can gate it: {duel.obstacle}"
        remedy = duel.remedy or "Let the base run. If this change repairs it, accept that."
        yield (
            Finding(Kind.DUEL, Effect.INFORMS, message)
            if duel.is_new
            else _uncompared(evidence, message, remedy)
        )
        return
    if case.compares_results and not duel.results:
        message = (
            "its results were not compared with the base's:"
            f" {duel.uncompared or 'no comparison ran'}"
        )
        yield _uncompared(evidence, message, "Its log may say why. Otherwise, accept that.")
    if duel.unscored and case.results is not Demand.QUALITY:
        message = f"its quality was not compared with the base's: {duel.unscored}"
        if duel.failed_to_score:
            yield _uncompared(evidence, message, "If this change repairs that, accept it.")
        else:
            yield Finding(Kind.QUALITY, Effect.INFORMS, message)
    if duel.pairs and evidence.resized_input and not evidence.duel_answer:
        message = f"no duel, as the two sides' inputs differ in shape: {evidence.resized_input}"
        yield _uncompared(
            evidence, message, "Edit the samples in a change of its own, or accept that."
        )


def _uncompared(evidence: Evidence, message: str, remedy: str) -> Finding:
    return Finding(
        Kind.DUEL,
        Effect.BLOCKS if evidence.is_strict else Effect.MISSING,
        message,
        remedy=remedy,
        acceptable=True,
        signature=f"uncompared:{digest(message.partition(': ')[2])[:8]}",
        since=1 if evidence.is_strict else 2,
    )


def _figures(evidence: Evidence) -> Iterator[Finding]:
    measurement = evidence.measurement
    if len(measurement.timings) < LOOKS[0]:
        yield _missing("it was not timed often enough to be judged", "Run it again.", since=1)
    for metric in METRICS:
        # A count of events is rightly absent where nothing is compiled.
        key = metric.change if metric.kind is Kind.FLOPS else metric.budget
        is_asked = metric.scale is Scale.AMOUNT and evidence.case.thresholds.get(key) is not None
        if is_asked and evidence.metrics.get(metric.name) is None:
            remedy = "Its log may say why. Otherwise, take that threshold off this model."
            yield _missing(f"`{key}` is set, but its figure could not be measured", remedy)


def _missing(message: str, remedy: str, since: int = 2) -> Finding:
    return Finding(Kind.EVIDENCE, Effect.MISSING, message, remedy=remedy, since=since)
