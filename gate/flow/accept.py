"""Writes a finished run into the baseline."""

import secrets
from pathlib import Path

from ..baseline import Baseline
from ..errors import NotAcceptableError, NothingSelectedError
from ..files import access, write_bytes, write_text
from ..globs import is_selected
from ..judge import decide, judge_case
from ..protocol import new_outputs_name
from ..records import Allowance, CaseResult, Decision, Invocation, Kind, Run
from ..report.console import Console
from ..report.results import read_results
from ..spec import Spec
from .bench import Bench, Standard


def accept_run(invocation: Invocation, console: Console) -> list[CaseResult]:
    """Returns the cases that could not be accepted."""
    own = Standard.of(invocation)
    spec = own.spec
    if spec.baseline is None:
        raise NotAcceptableError(
            f"{invocation.spec}: it names no baseline. Add `baseline: baseline.csv`, and try again."
        )
    run = read_results(Path(invocation.out))
    _check_origin(run, spec, invocation)
    bench = Bench(own, own, run.timed_cases)

    # Judged anew, since the baseline may have changed since the run.
    measurements = {result.id: result.measurement for result in run.cases}
    evidence = [
        bench.evidence(case, measurements[case.id])
        for case in spec.select(invocation.only)
        if case.id in measurements
    ]
    decided = [(decide(item), judge_case(item)) for item in evidence] + [
        (Decision.REMOVE, orphan)
        for orphan in own.orphans()
        if is_selected(invocation.only, orphan.name, orphan.id)
    ]
    if not decided:
        raise NothingSelectedError(
            f"{invocation.out}: the run has no case to accept. Check --only, here and in that run."
        )

    def having(*decisions: Decision) -> list[CaseResult]:
        return [result for decision, result in decided if decision in decisions]

    written, removed = having(Decision.ADD, Decision.UPDATE), having(Decision.REMOVE)
    _store_outputs(spec, Path(invocation.out), written, removed)
    if written or removed:
        baseline, gone = own.baseline or Baseline.empty(), {result.id for result in removed}
        write_text(spec.baseline, baseline.render(written, gone, _allowances(written)))
    console.show_acceptance(spec.baseline, decided)
    return having(Decision.REFUSE)


def _allowances(written: list[CaseResult]) -> dict[str, Allowance]:
    mark = f"m{secrets.token_hex(4)}"  # the letter keeps a spreadsheet from reading a number
    return {
        result.id: Allowance(result.metrics.duel_high, mark)
        for result in written
        if result.metrics.duel_high
        if any(finding.kind is Kind.DUEL and finding.acceptable for finding in result.findings)
    }


def _store_outputs(
    spec: Spec, out: Path, written: list[CaseResult], removed: list[CaseResult]
) -> None:
    files: dict[str, bytes | None] = dict.fromkeys(result.id for result in removed)
    for result in written:  # all are read before any is written
        stored = result.measurement.stored_outputs
        if stored and (stored.change or not stored.found):
            with access(source := out / new_outputs_name(result.id), "read"):
                files[result.id] = source.read_bytes()
    for case_id, data in files.items():
        path = spec.stored_outputs(case_id)
        assert path
        if data is None:
            with access(path, "remove"):
                path.unlink(missing_ok=True)
        else:
            write_bytes(path, data)


def _check_origin(run: Run, spec: Spec, invocation: Invocation) -> None:
    if not run.complete:
        problem = "was cut short"
    elif run.spec_digest != spec.digest:
        problem = f"was made from another spec than {invocation.spec}, or before its last edit"
    else:
        return
    remedy = "Run the gate again."
    if run.invocation.ci and run.complete:
        remedy = "CI runs a pull request merged with its base branch, so merge that branch first."
    raise NotAcceptableError(f"{invocation.out}: this run {problem}. {remedy}")
