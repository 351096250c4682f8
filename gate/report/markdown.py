"""`summary.md`: the verdict and the regressions first, the passes folded away."""

from collections.abc import Iterable, Iterator, Sequence

from ..records import CaseResult, Effect, Finding, Run, Status, Verdict
from ..units import count, significant, size
from . import wording
from .escaping import code, code_block, prose, table_cell

_ICONS = {Verdict.PASS: "✅", Verdict.FAIL: "❌", Verdict.ERROR: "⚠️"}
_MAX_NAMED = 3


def render_summary(run: Run) -> str:
    blocks = [
        f"## {_ICONS[run.verdict]} {wording.headline(run)}",
        wording.tally(run),
        *(f"> {prose(gap)}" for gap in run.gaps),
        *_regressions(run),
        *_unsure(run),
        *_explanations(run),
        *_news(run),
        *_passes(run),
        *_ungated(run),
        *_footer(run),
    ]
    return "\n\n".join(blocks) + "\n"


def _regressions(run: Run) -> Iterator[str]:
    if failed := wording.with_verdict(run, Verdict.FAIL):
        yield _findings_table("Regression", failed, Effect.BLOCKS)


def _unsure(run: Run) -> Iterator[str]:
    if errors := wording.with_verdict(run, Verdict.ERROR):
        yield _findings_table("No evidence", errors, Effect.BLOCKS)
    if undecided := wording.with_verdict(run, Verdict.INCONCLUSIVE):
        yield _findings_table("Too close to call; does not block", undecided, Effect.UNDECIDED)


def _findings_table(heading: str, results: list[CaseResult], effect: Effect) -> str:
    rows = (
        [f"**{code(result.name)}**", prose(finding.message), code(result.id)]
        for result in results
        for finding in result.having(effect)
    )
    return _table(["Model", heading, "Case"], rows)


def _explanations(run: Run) -> Iterator[str]:
    for result in wording.with_verdict(run, Verdict.FAIL, Verdict.ERROR):
        if result.status is Status.NOT_RUN:
            continue
        yield f"### {code(result.id)}"
        yield "\n".join(map(_explanation, result.having(Effect.BLOCKS)))
        yield code_block("\n".join(wording.next_steps(run, result)), "sh")
        if result.measurement.log_tail:
            log = result.measurement
            yield from _folded("The end of its log", code(log.log or ""), code_block(log.log_tail))


def _explanation(finding: Finding) -> str:
    reasons = filter(None, [*finding.detail.split("\n"), finding.remedy])
    return "\n".join([f"- {prose(finding.message)}", *(f"  - {prose(line)}" for line in reasons)])


def _news(run: Run) -> Iterator[str]:
    lines = [
        f"- {code(result.id)}: {prose(message)}"
        for result in run.cases
        for message in wording.news(result)
    ]
    if lines:
        yield "### Worth knowing"
        yield "\n".join(lines)
    if wording.suggests_accept(run):
        yield "To record these results in the baseline:"
        yield code_block(wording.command("accept", run.invocation), "sh")


def _passes(run: Run) -> Iterator[str]:
    headings = ["Case", "Speedup [99% interval]", "Latency", "Peak memory", "Graph breaks"]
    headings += ["Compile time", "Max error"]
    if passed := wording.with_verdict(run, Verdict.PASS):
        table = _table(headings, map(_figures, passed))
        yield from _folded(f"{count(len(passed), 'case')} passed", table)
    others = wording.with_verdict(run, Verdict.FAIL, Verdict.INCONCLUSIVE)
    if measured := [result for result in others if result.status is Status.PASS]:
        yield from _folded("Figures of the other cases", _table(headings, map(_figures, measured)))


def _figures(result: CaseResult) -> list[str]:
    metrics = result.metrics
    latency, seconds = metrics.abs_latency, metrics.compilation_latency
    return [
        code(result.id),
        wording.speedup(result),
        "" if latency is None else f"{significant(latency)} ms",
        "" if metrics.dynamo_peak_mem is None else size(metrics.dynamo_peak_mem),
        "" if metrics.graph_breaks is None else str(metrics.graph_breaks),
        "" if seconds is None else f"{seconds:.1f} s",
        "" if metrics.error_max is None else f"{metrics.error_max:.1e}",
    ]


def _ungated(run: Run) -> Iterator[str]:
    cases_by_note: dict[str, list[str]] = {}
    for result in run.cases:
        for note in (*result.ungated, *result.measurement.notes):
            cases_by_note.setdefault(note, []).append(result.id)
    lines = []
    for note, ids in cases_by_note.items():
        named = ", ".join(map(code, ids[:_MAX_NAMED]))
        more = f" and {len(ids) - _MAX_NAMED} more" if len(ids) > _MAX_NAMED else ""
        cases = "all cases" if len(ids) == len(run.cases) else named + more
        lines.append(f"- {prose(note)} ({cases})")
    if lines:
        yield from _folded("What was not gated", "\n".join(lines))


def _footer(run: Run) -> Iterator[str]:
    environments = dict.fromkeys(result.measurement.environment for result in run.cases)
    places = [
        prose(f"{place.machine}, torch {place.torch}, Python {place.python}.")
        for place in filter(None, environments)
    ]
    again = code(wording.run_command(run, run.invocation.only))
    yield " ".join([*places, f"torchgate {prose(run.torchgate)}. To run this again: {again}"])


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(table_cell, cells))} |" for cells in lines)


def _folded(title: str, *blocks: str) -> Iterator[str]:
    yield from (f"<details><summary>{title}</summary>", *blocks, "</details>")
