"""Writes a finished run into the baseline."""

from pathlib import Path

from ..baseline import Baseline
from ..errors import NotAcceptableError, NothingSelectedError
from ..files import write_text
from ..judge import Evidence, decide, judge_case
from ..records import CaseResult, Decision, Invocation, Run
from ..report.console import Console
from ..report.results import read_results
from ..spec import Spec, is_selected, load_spec
from .run import orphans, rows_for, stored_baseline


def accept_run(invocation: Invocation, console: Console) -> list[CaseResult]:
    """Returns the cases that could not be accepted."""
    spec = load_spec(Path(invocation.spec))
    if spec.baseline is None:
        raise NotAcceptableError(
            f"{invocation.spec}: it names no baseline. Add `baseline: baseline.csv`, and try again."
        )
    run = read_results(Path(invocation.out))
    _check_origin(run, spec, invocation)
    baseline = stored_baseline(spec)

    # Judged anew, since the baseline may have changed since the run.
    measurements = {result.id: result.measurement for result in run.cases}
    evidence = [
        Evidence(case, measurements[case.id], rows_for(case, spec, baseline))
        for case in spec.select(invocation.only)
        if case.id in measurements
    ]
    decided = [(decide(item), judge_case(item)) for item in evidence] + [
        (Decision.REMOVE, orphan)
        for orphan in orphans(spec, baseline)
        if is_selected(invocation.only, orphan.name, orphan.id)
    ]
    if not decided:
        raise NothingSelectedError(
            f"{invocation.out}: the run has no case to accept. Check --only, here and in that run."
        )

    def having(*decisions: Decision) -> list[CaseResult]:
        return [result for decision, result in decided if decision in decisions]

    written, removed = having(Decision.ADD, Decision.UPDATE), having(Decision.REMOVE)
    if written or removed:
        text = (baseline or Baseline.empty()).render(written, {result.id for result in removed})
        write_text(spec.baseline, text)
    console.show_acceptance(spec.baseline, decided)
    return having(Decision.REFUSE)


def _check_origin(run: Run, spec: Spec, invocation: Invocation) -> None:
    if not run.complete:
        problem = "was cut short"
    elif run.spec_digest != spec.digest:
        problem = f"was made from another spec than {invocation.spec}, or before its last edit"
    else:
        return
    raise NotAcceptableError(f"{invocation.out}: this run {problem}. Run the gate again.")
