"""What a case could not be gated on, and what would change that."""

from collections.abc import Iterator

from ..records import Check, Effect, Finding, Kind
from .evidence import Evidence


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
    for check in Check:
        if check not in case.checks:
            yield f"{check.capitalize()} was not checked. Add it to the model's `checks`."
    if lacking := _without_stored_figure(evidence):
        remedy = (
            "Add `baseline: baseline.csv` to the spec, then run `torchgate accept`."
            if evidence.rows is None
            else "Run `torchgate accept` on a run from this kind of machine."
        )
        yield f"No baseline for {', '.join(lacking)}. {remedy}"
    if Check.PERFORMANCE not in case.checks:
        return
    if case.is_own_reference:
        yield "Speedup needs a backend other than `eager`, which is its own reference."
    elif case.thresholds.speedup is None:
        yield "No speedup floor. Set `thresholds.speedup` to have one on every machine."
    yield (
        "Latency never blocks, because a time from another run is only a suspicion. That would "
        "take timing the base commit in the same run, which this version can't do."
    )


def _without_stored_figure(evidence: Evidence) -> list[str]:
    metrics, stored = evidence.metrics, evidence.stored
    pairs = {
        "graph breaks": (metrics.graph_breaks, evidence.stored_graph_breaks),
        "peak memory": (metrics.dynamo_peak_mem, stored.dynamo_peak_mem),
        "speedup": (None if evidence.case.is_own_reference else metrics.speedup, stored.speedup),
    }
    return [name for name, (now, then) in pairs.items() if now is not None and then is None]
