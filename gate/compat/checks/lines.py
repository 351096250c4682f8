"""The lines of the `check-` commands. Those of `check-perf` are PyTorch's, byte for byte."""

import math
from collections.abc import Iterator, Sequence

from ...records import Finding, Kind
from ...units import check_figure
from .records import JudgedRow, ResultRow, Subject, TableCheck

_NAME_WIDTH = 34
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
    file = None
    for row, finding, excused in judged:
        if (why := finding or excused) and why.kind is Kind.ORPHAN:
            continue
        if row.file != file:
            yield from [""] * bool(file)
            yield f"Checking {(file := row.file)} ({_aim(check)})\n"
        yield f"{row.name.ljust(_NAME_WIDTH)} {_facts(check, row)}".rstrip()
    failed = [(row.name, finding) for row, finding, _ in judged if finding]
    flaky = [(row.name, excused) for row, _, excused in judged if excused]
    yield from _list(flaky, f"Warning {len(flaky)} flaky model(s) failed, which does not block")
    improved = [item for item in failed if _is_improvement(check, item[1])]
    regressed = [item for item in failed if not _is_improvement(check, item[1])]
    yield from _list(regressed, f"Error {len(regressed)} model(s) {_FAILED[check.subject]}")
    yield from _list(improved, f"Error {len(improved)} model(s) performance improved")
    yield from [""] * bool(gaps and judged)
    yield from (f"Error: {gap}" for gap in gaps)
    if not failed and not gaps:
        what = (
            f"threshold check ({_range(check)})" if check.subject is Subject.PERF else "the check"
        )
        yield f"\nAll {len(judged) - len(flaky)} model(s) passed {what}"


def _aim(check: TableCheck) -> str:
    if check.subject is Subject.PERF:
        return f"{check.column} threshold {_range(check)}"
    return f"{check.column} against {check.expected}" if check.expected else check.column


def _range(check: TableCheck) -> str:
    own = [f"from {check.expected}, scale {check.scale:g}"] * bool(check.expected)
    if check.threshold is None:
        return own[0]
    low, high = (check_figure(check.column, bound, 2) for bound in check.bounds(check.threshold))
    one_sided = f"<= {high}" if check.is_of_latency else f">= {low}"
    return ", else ".join(
        [*own, f">= {low} and <= {high}" if check.fail_on_improvement else one_sided]
    )


def _facts(check: TableCheck, row: ResultRow) -> str:
    if check.subject is not Subject.PERF:
        return f"{check.column}={row.cells.get(check.column, '')}"
    figures, parts = row.figures, []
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
    return finding.kind in _MISSES and is_above != check.is_of_latency


def _list(failed: list[tuple[str, Finding]], heading: str) -> Iterator[str]:
    def badness(item: tuple[str, Finding]) -> float:
        return -abs(item[1].distance or 0) if item[1].kind in _MISSES else -math.inf

    if failed:
        yield f"\n{heading}\n    {' '.join(name for name, _ in failed)}\n"
        yield from (
            f"  - {name}: {finding.message}" for name, finding in sorted(failed, key=badness)
        )
