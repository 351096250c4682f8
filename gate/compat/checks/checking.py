"""Runs a check of result CSVs, and turns its outcome into a `Run` for the reports."""

import math
import sys
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ... import __version__
from ...judge import worst_first
from ...records import (
    RESULTS_FORMAT,
    CaseResult,
    Effect,
    Finding,
    Gap,
    Invocation,
    Kind,
    Metrics,
    Run,
    Status,
    Verdict,
)
from ...report.escaping import for_log
from .lines import check_lines
from .reading import read_expected, read_rows
from .records import JudgedRow, ResultRow, Subject, TableCheck
from .rules import disagreements, judge_rows

_STATUS_BY_KIND = {Kind.STATUS: Status.FAIL_TO_RUN, Kind.ORPHAN: Status.REMOVED}
_STATUSES = {status.lower(): status for status in Status}


@dataclass(frozen=True)
class Checked:
    """This is the outcome of a check."""

    check: TableCheck
    judged: list[JudgedRow]
    gaps: list[str]  # a message for each file that is missing or empty
    notes: list[str]

    @property
    def verdict(self) -> Verdict:
        has_failed = self.gaps or any(item.finding for item in self.judged)
        return Verdict.FAIL if has_failed else Verdict.PASS

    def as_run(self, invocation: Invocation) -> Run:
        """Returns a run with a case for each row, so that every report can show the check."""
        uses = Counter(item.row.name for item in self.judged)
        cases = (self._result(item, is_repeated=uses[item.row.name] > 1) for item in self.judged)
        return Run(
            format=RESULTS_FORMAT,
            verdict=self.verdict,
            torchgate=__version__,
            invocation=replace(invocation, check=_command(self.check)),
            spec_digest="",
            complete=True,
            gaps=tuple(map(Gap, self.gaps)),
            cases=worst_first(cases),
            notes=tuple(self.notes),
        )

    def _result(self, item: JudgedRow, is_repeated: bool) -> CaseResult:
        row, finding, excused = item
        status = _STATUSES.get(row.cells.get(self.check.column, "").lower(), Status.PASS)
        verdict = Verdict.SKIPPED if status is Status.SKIPPED else Verdict.PASS
        if finding:
            status = _STATUS_BY_KIND.get(finding.kind, status)
            verdict = Verdict.FAIL
        elif excused:
            verdict = Verdict.KNOWN
            finding = Finding(Kind.STATUS, Effect.INFORMS, f"flaky: {excused.message}")
        elif status not in (Status.PASS, Status.SKIPPED):  # it failed, as was expected
            verdict = Verdict.KNOWN
        case_id = f"{row.name}/{row.file}:{row.line}" if is_repeated else row.name
        dev = row.cells.get("dev", "")
        findings = (finding,) if finding else ()
        return CaseResult(case_id, row.name, dev, "", status, verdict, _metrics(row), findings)


def check_tables(check: TableCheck) -> Checked:
    """Reads and judges the files. It prints the result, and any notes on standard error."""
    gaps: list[str] = []
    notes: list[str] = []

    def read(file: str, *, are_targets: bool = False) -> list[ResultRow]:
        if not Path(file).exists():
            gaps.append(f"File {file} not found")
            return []
        reader = read_expected if are_targets else read_rows
        rows = reader(Path(file), check.column, notes)
        if not rows:
            gaps.append(f"File {file} has no rows")
        if file != str(Path(file)):  # print it as it was given, such as ./perf.csv
            return [row._replace(file=file) for row in rows]
        return rows

    expected = read(check.expected, are_targets=True) if check.expected else []
    rows = [row for file in check.files for row in read(file)]
    judged = judge_rows(check, rows, expected) if rows else []
    notes += disagreements(judged)
    print(for_log("\n".join(check_lines(check, judged, gaps))), flush=True)
    for note in notes:
        print(for_log(note), file=sys.stderr)
    return Checked(check, judged, gaps, notes)


def _metrics(row: ResultRow) -> Metrics:
    figures: dict[str, Any] = {k: v for k, v in row.figures.items() if 0 <= v < math.inf}
    if "graph_breaks" in figures:
        figures["graph_breaks"] = int(figures["graph_breaks"])
    return Metrics(**figures)


def _command(check: TableCheck) -> tuple[str, ...]:
    """Returns the arguments of `torchgate` that repeat the check."""
    file_flag = "-f" if check.subject in (Subject.PERF, Subject.STATUS) else "--actual"
    words = [f"check-{check.subject}"]
    for file in check.files:
        words += [file_flag, file]
    if check.expected:
        words += ["--expected", check.expected]
    if check.threshold is not None:
        words += ["-t", f"{check.threshold:g}"]
    if check.scale != 1:
        words += ["-s", f"{check.scale:g}"]
    if check.is_of_latency:
        words += ["--metric", check.column]
    if check.subject is Subject.STATUS:
        words += ["--column", check.column]
    if check.is_partial:
        words.append("--partial")
    for glob in check.flaky:
        words += ["--flaky", glob]
    if check.fail_on_improvement:
        words.append("--fail-on-improvement")
    return tuple(words)
