"""The summary and the comment: the verdict and the regressions first, the passes folded away."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from ..records import CaseResult, Effect, Finding, Run, Status, Verdict
from ..units import count, significant, size, some
from . import wording
from .bars import distance_bars
from .escaping import code, code_block, prose, table_cell
from .grid import Grid, cell_text

T = TypeVar("T")

# GitHub drops a longer summary whole, and refuses a longer comment.
SUMMARY_BYTES, COMMENT_BYTES = 2**20, 2**16

_ICONS = {
    Verdict.PASS: "✅",
    Verdict.FAIL: "❌",
    Verdict.ERROR: "⚠️",
    Verdict.INCONCLUSIVE: "❔",
    Verdict.KNOWN: "🐞",
    Verdict.SKIPPED: "⏭️",
}
_COMMENT_ROWS = 50  # nobody reads more of them in a thread
_ROWS_PER_EXPLANATION = 10
_MAX_REASONS = 12
_MAX_COLUMNS = 30


def render_summary(run: Run, room: int = SUMMARY_BYTES) -> str:
    return _fit(_Page.summary, _Page(run, rows=1000), room)


def render_comment(run: Run, room: int = COMMENT_BYTES) -> str:
    return _fit(_Page.comment, _Page(run, _COMMENT_ROWS), room)


def render_error(message: str) -> str:
    """In place of either, when nothing could run."""
    return f"## {_ICONS[Verdict.ERROR]} torchgate could not run\n\n{code_block(message)}\n"


def _fit(blocks: Callable[["_Page"], list[str]], page: "_Page", room: int) -> str:
    """The fullest page that fits. Cases come worst first, so it is the best that go."""
    while True:
        text = "\n\n".join(blocks(page)) + "\n"
        if len(text.encode()) <= room or not page.rows:
            return text
        page = replace(page, rows=page.rows * 2 // 3)


@dataclass(frozen=True)
class _Page:
    run: Run
    rows: int  # the most in any one list

    def summary(self) -> list[str]:
        return [
            *self._top(),
            *self._picture(),
            *self._grid(),
            *self._explanations(),
            *self._news(),
            *self._passes(),
            *self._ungated(),
            self._footer(),
        ]

    def comment(self) -> list[str]:
        explanations = [*self._explanations(), *self._accept_all()]
        has_problems = self.run.verdict is not Verdict.PASS and explanations
        return [
            *self._top(),
            *(_folded("Why, and what to do", *explanations) if has_problems else ()),
            *self._list([f"{code(r.id)}: {prose(text)}" for r, text in self._caveats()]),
            self._footer(),
        ]

    def _top(self) -> Iterator[str]:
        run = self.run
        yield f"## {_ICONS[run.verdict]} " + ". ".join(
            filter(None, (wording.headline(run), wording.established(run)))
        )
        if run.loosened:
            yield "**⚠️ This change weakens the gate that checks it:**"
            yield from self._list(list(map(prose, wording.loosened(run))))
        yield wording.tally(run)
        yield from (
            f"> {prose(text)}" for text in (*map(str, run.gaps), *run.notes)[: self.rows + 1]
        )
        for finding in run.findings:
            yield f"**{code(finding.kind)}**"
            yield _explanation(finding)
        yield from self._findings("Regression", Verdict.FAIL)
        yield from self._findings("No evidence", Verdict.ERROR)
        undecided = "Undecided, which does not block. More `timing_budget` would help"
        yield from self._findings(undecided, Verdict.INCONCLUSIVE)

    def _findings(self, heading: str, verdict: Verdict) -> Iterator[str]:
        def row(result: CaseResult) -> list[str]:
            findings = result.blocking or result.having(Effect.UNDECIDED)
            messages = (prose(finding.message) for finding in findings[:_MAX_REASONS])
            return [
                f"**{code(result.name)}**",
                "<br>".join(messages),
                code(wording.variant(result)),
            ]

        return self._table(["Model", heading, "Case"], wording.with_verdict(self.run, verdict), row)

    def _picture(self) -> Iterator[str]:
        if self.rows and (bars := distance_bars(self.run.cases)):
            yield from ("### Distance from the time limit", code_block(bars, "diff"))

    def _grid(self) -> Iterator[str]:
        grid = Grid.of(self.run.cases)
        columns = grid.columns[: min(self.rows, _MAX_COLUMNS)]

        def row(title: str) -> list[str]:
            results = map(grid.rows[title].get, columns)
            cells = (f"{_ICONS[r.verdict]} {cell_text(r)}".rstrip() if r else "" for r in results)
            return [code(title), *cells]

        if len(columns) > 1:
            yield "### Models against backends"
            yield from self._table(["Model", *map(code, columns)], list(grid.rows), row)
            yield from _left_out(len(grid.columns) - len(columns), "backend")

    def _explanations(self) -> Iterator[str]:
        problems = wording.problems(self.run)
        shown = problems[: -(-self.rows // _ROWS_PER_EXPLANATION)]
        for result in shown:
            yield f"### {code(result.id)}"
            yield "\n".join(map(_explanation, result.blocking[:_MAX_REASONS]))
            if steps := "\n".join(wording.next_steps(self.run, result)):
                yield code_block(steps, "sh")
            if (log := result.measurement).log_tail:
                yield from _folded(
                    "The end of its log", code(log.log or ""), code_block(log.log_tail)
                )
        yield from _left_out(len(problems) - len(shown), "explanation")

    def _caveats(self) -> list[tuple[CaseResult, str]]:
        """What a reviewer should know even of a green run."""
        return [(result, text) for result in self.run.cases for text in wording.caveats(result)]

    def _news(self) -> Iterator[str]:
        run = self.run
        if lines := [f"{code(r.id)}: {prose(text)}" for r in run.cases for text in wording.news(r)]:
            yield "### Worth knowing"
            yield from self._list(lines)
        yield from self._accept_all()

    def _passes(self) -> Iterator[str]:
        has_base = self.run.base_commit is not None
        headings = ["Case", *["Results", "Time / base's"] * has_base, "Speedup", "Eager", "Latency"]
        headings += ["Peak memory", "Graph breaks", "Compile time", "Error against eager"]

        has_more = any(map(wording.further_metrics, self.run.cases))
        headings += ["Metrics"] * has_more

        def row(result: CaseResult) -> list[str]:
            scores = [prose(wording.further_metrics(result))] * has_more
            return [
                code(result.id),
                *[result.results or "", wording.duel(result)] * has_base,
                *_figures(result),
                *scores,
            ]

        if passed := wording.with_verdict(self.run, Verdict.PASS):
            title = f"{count(len(passed), 'case')} passed"
            yield from _folded(title, *self._table(headings, passed, row))
        others = wording.with_verdict(self.run, Verdict.FAIL, Verdict.ERROR, Verdict.INCONCLUSIVE)
        if measured := [r for r in others if r.status is Status.PASS and r.measurement.environment]:
            yield from _folded("Figures of the cases above", *self._table(headings, measured, row))
        if unchanged := [code(r.id) for r in self.run.cases if r.status is Status.UNCHANGED]:
            title = f"{count(len(unchanged), 'case')} unchanged since the base, and not run"
            yield from _folded(title, *self._list(unchanged))

    def _ungated(self) -> Iterator[str]:
        cases_by_note: dict[str, list[str]] = {}
        for result in self.run.cases:
            for note in (*result.ungated, *result.measurement.notes):
                cases_by_note.setdefault(note, []).append(result.id)
        lines = [
            prose(f"{note} ({some(ids) if len(ids) < len(self.run.cases) else 'all cases'})")
            for note, ids in cases_by_note.items()
        ]
        if lines:
            yield from _folded("What was not gated, and other notes", *self._list(lines))

    def _accept_all(self) -> Iterator[str]:
        if wording.suggests_accept(self.run):
            yield "To record these results in the baseline:"
            yield code_block("\n".join(wording.accept_commands(self.run)), "sh")

    def _footer(self) -> str:
        run = self.run
        environments = dict.fromkeys(result.measurement.environment for result in run.cases)
        facts = [
            prose(wording.environment(place))
            for place in [*filter(None, environments)][: self.rows]
        ]
        ci = run.invocation.ci
        facts += [f"Commit {code(ci.commit[:12])}."] if ci and ci.commit else []
        facts += [f"Base {code(run.base_commit[:12])}."] if run.base_commit else []
        facts.append(f"torchgate {prose(run.torchgate)}.")
        facts += [f"[The whole report]({ci.url})."] if ci else []
        facts.append(f"To run this again: {code(wording.run_command(run, run.invocation.only))}")
        return f"<sub>{' '.join(facts)}</sub>"

    def _table(
        self, headings: Sequence[str], items: Sequence[T], row: Callable[[T], Sequence[str]]
    ) -> Iterator[str]:
        if shown := items[: self.rows]:
            lines = [headings, ["---"] * len(headings), *map(row, shown)]
            yield "\n".join(f"| {' | '.join(map(table_cell, cells))} |" for cells in lines)
        yield from _left_out(len(items) - len(shown), "case")

    def _list(self, lines: Sequence[str]) -> Iterator[str]:
        if shown := lines[: self.rows]:
            yield "\n".join(f"- {line}" for line in shown)
        yield from _left_out(len(lines) - len(shown), "line")


def _left_out(number: int, noun: str) -> Iterator[str]:
    if number:
        yield f"*{count(number, f'more {noun}')} left out here. `results.json` has everything.*"


def _explanation(finding: Finding) -> str:
    reasons = filter(None, [*finding.detail.split("\n")[:_MAX_REASONS], finding.remedy])
    return "\n".join([f"- {prose(finding.message)}", *(f"  - {prose(line)}" for line in reasons)])


def _figures(result: CaseResult) -> list[str]:
    metrics = result.metrics
    times, seconds = (metrics.eager_latency, metrics.abs_latency), metrics.compilation_latency
    return [
        f"{wording.speedup(result)} {wording.significance(result)}".strip(),
        *("" if time is None else f"{significant(time)} ms" for time in times),
        "" if metrics.dynamo_peak_mem is None else size(metrics.dynamo_peak_mem),
        "" if metrics.graph_breaks is None else str(metrics.graph_breaks),
        "" if seconds is None else f"{seconds:.1f} s",
        "" if metrics.error_max is None or result.is_own_reference else f"{metrics.error_max:.1e}",
    ]


def _folded(title: str, *blocks: str) -> Iterator[str]:
    yield from (f"<details><summary>{title}</summary>", *blocks, "</details>")
