"""What a case could not be gated on, and what would change that."""

from collections.abc import Iterator

from ...catalog.metrics import COUNTS
from ...records import Check, Demand, Effect, Finding, Kind
from ..evidence import Evidence
from . import scripts

_BLUNT = 0.75  # a stored interval that reaches below this share of its speedup


def missing_row(evidence: Evidence) -> Iterator[Finding]:
    if evidence.rows is None:
        return
    if not evidence.rows:
        message = "new: it has no baseline row"
    elif not evidence.own_row:
        message = "new on this kind of machine: its baseline rows are from others"
    elif lacking := _without_stored_figure(evidence):
        message = f"its baseline row has no {' or '.join(lacking)}"
    else:
        return
    yield Finding(Kind.NEW, Effect.INFORMS, message, acceptable=True)


def ungated(evidence: Evidence) -> Iterator[str]:
    case = evidence.case
    if case.is_script:
        yield from scripts.ungated(evidence)
        return
    if (compilation := evidence.measurement.compilation) and compilation.is_warm:
        yield "Compile time was not measured, as the compile cache was warm."
    for check in Check:
        if check not in case.checks:
            yield f"{check.capitalize()} was not checked. Add it to the model's `checks`."
    # A duel's base stands in for the row.
    if not evidence.duel_overrules and (lacking := _without_stored_figure(evidence)):
        remedy = (
            "Add `baseline: baseline.csv` to the spec, then run `torchgate accept`."
            if evidence.rows is None
            else "Run `torchgate accept` on a run from this kind of machine."
        )
        yield f"No baseline for {', '.join(lacking)}. {remedy}"
    if Check.CORRECTNESS in case.checks and case.results is Demand.IGNORE:
        yield "Results are not compared with the base's, as the model has `results: ignore`."
    elif case.compares_results and not evidence.measurement.duel:
        yield "Whether its results changed was not checked: that takes `--base REF`."
    if Check.PERFORMANCE not in case.checks:
        return
    if case.is_own_reference:
        yield "Speedup needs a backend other than `eager`, which is its own reference."
    elif case.thresholds.speedup is None:
        yield "No minimum speedup. Set `thresholds.speedup` to have one on every machine."
    if evidence.measurement.memory and evidence.metrics.dynamo_peak_mem is None:
        yield "Peak memory was not measured: this backend or device keeps it out of torch's sight."
    stored, low = evidence.stored.speedup, evidence.stored.speedup_low
    if (
        evidence.speedup
        and stored
        and low
        and low < stored * _BLUNT
        and not evidence.duel_overrules
    ):
        yield "The baseline's speedup is too uncertain to catch much. Delete its row, and accept."
    if not evidence.measurement.duel and not (
        case.device.dedicated and evidence.stored.abs_latency
    ):
        yield (
            "Latency was not compared: that takes a duel with `--base REF`, "
            "or a `dedicated` runner's baseline row."
        )


def _without_stored_figure(evidence: Evidence) -> list[str]:
    thresholds = evidence.case.thresholds
    lacking = [
        metric.plural
        for metric in COUNTS
        if not metric.change or thresholds.get(metric.change) is not None
        if evidence.metrics.get(metric.name) is not None and not evidence.stored_count(metric)
        if metric.since <= evidence.case.version
    ]
    lacking += [name for name in evidence.metrics.scores if name not in evidence.stored.scores]
    return lacking + ["speedup"] * bool(evidence.speedup and evidence.stored.speedup is None)
