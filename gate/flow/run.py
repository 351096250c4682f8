"""spec -> cases -> measurements -> findings -> reports."""

from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import datetime, timezone
from pathlib import Path

from .. import __version__
from ..baseline import Baseline, read_baseline
from ..baseline.tolerance import ToleranceRow, render_tolerances
from ..judge import Evidence, judge_case, judge_orphan, judge_run, needs_more_timing, worst_first
from ..records import (
    RESULTS_FORMAT,
    Case,
    CaseResult,
    Failure,
    Invocation,
    Measurement,
    Run,
    Status,
)
from ..report.console import Console
from ..report.results import clear_results, write_results
from ..runner import Runner
from ..spec import Spec, load_spec

_NOT_RUN = Measurement(failure=Failure(Status.NOT_RUN, "the run was interrupted"))


def run_gate(invocation: Invocation, console: Console) -> Run:
    out = Path(invocation.out)
    clear_results(out)
    spec = load_spec(Path(invocation.spec))
    baseline = stored_baseline(spec)
    cases = spec.select(invocation.only)
    for pattern in invocation.only:
        if cases and not spec.select((pattern,)):
            console.warn(f"`--only {pattern}` matches no case.")

    results: list[CaseResult] = []
    with suppress(KeyboardInterrupt), closing(Runner(spec.folder, out)) as runner:
        for case in cases:
            with console.running(case, len(results), len(cases)):
                results.append(_gate(case, spec, baseline, runner))
            console.show_case(results[-1])
    unfinished = [
        judge_case(gather(case, _NOT_RUN, spec, baseline)) for case in cases[len(results) :]
    ]
    gone = [] if invocation.only else orphans(spec, baseline)

    judged = worst_first(results + unfinished + gone)
    verdict, gaps = judge_run(judged, list(_gaps(spec, invocation, baseline, bool(unfinished))))
    run = Run(
        format=RESULTS_FORMAT,
        verdict=verdict,
        torchgate=__version__,
        invocation=invocation,
        spec_digest=spec.digest,
        complete=not unfinished,
        gaps=tuple(gaps),
        cases=judged,
    )
    write_results(out, run, Baseline.empty().render(results + unfinished), _tolerances(results))
    console.show_run(run)
    return run


def stored_baseline(spec: Spec) -> Baseline | None:
    return read_baseline(spec.baseline) if spec.baseline and spec.baseline.exists() else None


def gather(case: Case, measurement: Measurement, spec: Spec, baseline: Baseline | None) -> Evidence:
    rows = (baseline or Baseline.empty()).rows.get(case.id, []) if spec.baseline else None
    return Evidence(case, measurement, rows, datetime.now(timezone.utc).date())


def orphans(spec: Spec, baseline: Baseline | None) -> list[CaseResult]:
    ids = {case.id for case in spec.cases}
    stored = baseline.rows if baseline else {}
    return [judge_orphan(rows[0]) for case_id, rows in stored.items() if case_id not in ids]


def _gate(case: Case, spec: Spec, baseline: Baseline | None, runner: Runner) -> CaseResult:
    def wants_more(sofar: Measurement) -> bool:
        return needs_more_timing(gather(case, sofar, spec, baseline))

    measurement = runner.measure(case, spec.stored_outputs(case.id), wants_more)
    return judge_case(gather(case, measurement, spec, baseline))


def _tolerances(results: list[CaseResult]) -> str:
    return render_tolerances(
        ToleranceRow(r.dev, r.name, r.measurement.batch_size, r.measurement.discrepancy, r.id)
        for r in results
    )


def _gaps(
    spec: Spec, invocation: Invocation, baseline: Baseline | None, interrupted: bool
) -> Iterator[str]:
    if not spec.select(invocation.only):
        yield spec.why_nothing_selected(invocation.only)
    if spec.baseline and not baseline:
        yield f"The baseline `{spec.baseline}` isn't there yet. `torchgate accept` writes it."
    if interrupted:
        yield "The run was interrupted before every case had run."
