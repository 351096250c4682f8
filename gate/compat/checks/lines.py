"""What the `check-` commands print. The lines of `check-perf` are PyTorch's, byte for byte."""

import math
from collections.abc import Iterator, Sequence

from ...records import Finding, Kind
from ...units import check_figure
from .records import JudgedRow, ResultRow, Subject, TableCheck

_NAME_WIDTH = 34  # as in PyTorch's `check_perf_csv.py`
# The findings of a figure that missed its target.
_MISSES = (Kind.SPEEDUP, Kind.LATENCY, Kind.MEMORY)
_FAILED = {
    Subject.PERF: "performance regressed",
    Subject.ACCURACY: "changed accuracy status",
    Subject.GRAPH_BREAKS: "changed in graph breaks",
    Subject.MEMORY: "memory compression regressed",
    Subject.STATUS: "did not pass",
}


def check_lines(
    check: TableCheck, judged: Sequence[JudgedRow], gaps: Sequence[str]
) -> Iterator[str]:
    """Yields a line for each row, then the lists of failures, and then the conclusion."""
    yield from _row_lines(check, judged)
    failed = [(row.name, finding) for row, finding, _ in judged if finding]
    flaky = [(row.name, excused) for row, _, excused in judged if excused]
    improved = [(name, finding) for name, finding in failed if _is_improvement(check, finding)]
    regressed = [(name, finding) for name, finding in failed if not _is_improvement(check, finding)]
    yield from _list(flaky, f"Warning {len(flaky)} flaky model(s) failed, which does not block")
    yield from _list(regressed, f"Error {len(regressed)} model(s) {_FAILED[check.subject]}")
    yield from _list(improved, f"Error {len(improved)} model(s) performance improved")
    if gaps and judged:
        yield ""
    for gap in gaps:
        yield f"Error: {gap}"
    if not failed and not gaps:
        what = "the check"
        if check.subject is Subject.PERF:
            what = f"threshold check ({_range(check)})"
        yield f"\nAll {len(judged) - len(flaky)} model(s) passed {what}"


def _row_lines(check: TableCheck, judged: Sequence[JudgedRow]) -> Iterator[str]:
    """Yields each result's figures, under a heading for its file."""
    file = None
    for row, finding, excused in judged:
        failure = finding or excused
        if failure and failure.kind is Kind.ORPHAN:  # an expected row, with no result to show
            continue
        if row.file != file:
            if file:
                yield ""
            file = row.file
            yield f"Checking {file} ({_aim(check)})\n"
        yield f"{row.name.ljust(_NAME_WIDTH)} {_facts(check, row)}".rstrip()


def _aim(check: TableCheck) -> str:
    if check.subject is Subject.PERF:
        return f"{check.column} threshold {_range(check)}"
    return f"{check.column} against {check.expected}" if check.expected else check.column


def _range(check: TableCheck) -> str:
    """Describes the figures that pass, such as `>= 1.10x`."""
    from_file = f"from {check.expected}, scale {check.scale:g}"
    if check.threshold is None:
        return from_file
    low, high = (check_figure(check.column, bound, 2) for bound in check.bounds(check.threshold))
    if check.fail_on_improvement:
        bounds = f">= {low} and <= {high}"
    elif check.is_of_latency:
        bounds = f"<= {high}"
    else:
        bounds = f">= {low}"
    return f"{from_file}, else {bounds}" if check.expected else bounds


def _facts(check: TableCheck, row: ResultRow) -> str:
    if check.subject is not Subject.PERF:
        return f"{check.column}={row.cells.get(check.column, '')}"
    figures = row.figures
    parts = []
    if "speedup" in figures:
        parts.append(f"speedup={figures['speedup']:.3f}x")
    if "abs_latency" in figures:
        parts.append(f"latency={figures['abs_latency']:.1f} ms/iter")
    if "compilation_latency" in figures:
        parts.append(f"compile={figures['compilation_latency']:.3f}s")
    if ratio := figures.get("compression_ratio"):
        parts.append(f"mem_ratio={1 / ratio:.2f}x")
        if "eager_peak_mem" in figures and "dynamo_peak_mem" in figures:
            eager, dynamo = figures["eager_peak_mem"], figures["dynamo_peak_mem"]
            parts[-1] += f" (eager={eager:.1f} GB, dynamo={dynamo:.1f} GB)"
    return ", ".join(parts)


def _is_improvement(check: TableCheck, finding: Finding) -> bool:
    is_above = (finding.actual or 0) > (finding.target or 0)
    is_better = not is_above if check.is_of_latency else is_above
    return finding.kind in _MISSES and is_better


def _list(failed: list[tuple[str, Finding]], heading: str) -> Iterator[str]:
    """Yields the heading, the names, and each failure, the worst first."""

    def badness(item: tuple[str, Finding]) -> float:
        _, finding = item
        if finding.kind in _MISSES:
            return abs(finding.distance or 0)
        return math.inf  # worse than any missed target

    if failed:
        yield f"\n{heading}\n    {' '.join(name for name, _ in failed)}\n"
        for name, finding in sorted(failed, key=lambda item: -badness(item)):
            yield f"  - {name}: {finding.message}"
