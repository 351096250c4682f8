"""What a case was not gated on, though nobody asked for it, and what would change that.

None of it blocks. It keeps a pass from claiming more than was checked.
"""

from collections.abc import Iterator

from ...catalog.metrics import COUNTS
from ...records import Check, Demand, Effect, Finding, Kind
from ..evidence import Evidence, ModelEvidence, ScriptEvidence
from . import scripts

# A stored interval that reaches below this share of its speedup lets a slowdown of a third pass.
_TOO_UNCERTAIN = 0.75


def missing_row(evidence: Evidence) -> Iterator[Finding]:
    has_no_figures = isinstance(evidence, ScriptEvidence) and not evidence.case.metrics
    if evidence.rows is None or has_no_figures:
        return
    if not evidence.rows:
        message = "new: it has no baseline row"
    elif not evidence.own_row:
        message = "new on this kind of machine: its baseline rows are from others"
    elif unstored := _unstored_figures(evidence):
        message = f"its baseline row has no {' or '.join(unstored)}"
    else:
        return
    yield Finding(Kind.NEW, Effect.INFORMS, message, acceptable=True)


def notes(evidence: Evidence) -> Iterator[str]:
    if isinstance(evidence, ScriptEvidence):
        yield from scripts.ungated(evidence)
        if evidence.case.compares_results and not evidence.measurement.duel:
            yield "Whether its results changed was not checked: that takes `--base REF`."
    elif isinstance(evidence, ModelEvidence):
        yield from _on_checks(evidence)
        if Check.PERFORMANCE in evidence.case.checks:
            yield from _on_performance(evidence)


def _on_checks(evidence: ModelEvidence) -> Iterator[str]:
    case, measurement = evidence.case, evidence.measurement
    if measurement.compilation and measurement.compilation.is_warm:
        yield "Compile time was not measured, as the compile cache was warm."
    for check in Check:
        if check not in case.checks:
            yield f"{check.capitalize()} was not checked. Add it to the model's `checks`."
    unstored = _unstored_figures(evidence)
    if unstored and not evidence.duel_overrules:  # a duel's base stands in for the row
        remedy = "Run `torchgate accept` on a run from this kind of machine."
        if evidence.rows is None:
            remedy = "Add `baseline: baseline.csv` to the spec, then run `torchgate accept`."
        yield f"No baseline for {', '.join(unstored)}. {remedy}"
    if Check.CORRECTNESS in case.checks and case.results is Demand.IGNORE:
        yield "Results are not compared with the base's, as the model has `results: ignore`."
    elif case.compares_results and not measurement.duel:
        yield "Whether its results changed was not checked: that takes `--base REF`."


def _on_performance(evidence: ModelEvidence) -> Iterator[str]:
    case, measurement, stored = evidence.case, evidence.measurement, evidence.stored
    if case.is_own_reference:
        yield "Speedup needs a backend other than `eager`, which is its own reference."
    elif case.thresholds.speedup is None:
        yield "No minimum speedup. Set `thresholds.speedup` to have one on every machine."
    if evidence.may_spare_speedup and not measurement.timings:
        yield "Latency and speedup were not sampled, as its calls are long and no limit needs them."
    if measurement.memory and evidence.metrics.dynamo_peak_mem is None:
        yield "Peak memory was not measured: this backend or device keeps it out of torch's sight."
    is_uncertain = (
        stored.speedup
        and stored.speedup_low
        and stored.speedup_low < stored.speedup * _TOO_UNCERTAIN
    )
    if is_uncertain and evidence.speedup and not evidence.duel_overrules:
        yield "The baseline's speedup is too uncertain to catch much. Delete its row, and accept."
    has_trusted_latency = case.device.dedicated and stored.abs_latency
    if not measurement.duel and not has_trusted_latency:
        yield (
            "Latency was not compared: that takes a duel with `--base REF`, "
            "or a `dedicated` runner's baseline row."
        )


def _unstored_figures(evidence: Evidence) -> list[str]:
    """Returns the names of the gated figures that this run has, and the baseline lacks."""
    if not isinstance(evidence, ModelEvidence):
        return [name for name in evidence.metrics.scores if name not in evidence.stored.scores]
    names = []
    for metric in COUNTS:
        is_gated = not metric.change or evidence.case.thresholds.get(metric.change) is not None
        is_measured = evidence.metrics.get(metric.name) is not None
        if is_gated and is_measured and not evidence.stored_count(metric):
            names.append(metric.plural)
    if evidence.speedup and evidence.stored.speedup is None:
        names.append("speedup")
    return names
