"""Writes the job summary and the pull request's comment, in GitHub's markdown.

The verdict and the regressions come first, and the passes are folded away. A page is a list of
blocks, such as paragraphs and tables, and its lists are cut until it fits GitHub's limit.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from ..records import CaseResult, Finding, Run, Status, Verdict
from ..units import count, relative_size, significant, size, some
from . import changes, coverage, figures, groups, shell, wording
from .bars import distance_bars
from .escaping import code, code_block, prose, table_cell
from .grid import Grid, cell_text
from .groups import Group
from .scripts import noun_for

T = TypeVar("T")

# GitHub drops a longer summary whole, and refuses a longer comment.
SUMMARY_BYTES = 2**20
COMMENT_BYTES = 2**16

_ICONS = {
    Verdict.PASS: "✅",
    Verdict.FAIL: "❌",
    Verdict.ERROR: "⚠️",
    Verdict.INCONCLUSIVE: "❔",
    Verdict.KNOWN: "🐞",
    Verdict.SKIPPED: "⏭️",
}
# These are all choices between a complete page and one that can be read.
_SUMMARY_ROWS = 1000
_COMMENT_ROWS = 50  # nobody reads more of them in a thread
_ROWS_PER_EXPLANATION = 10  # an explanation counts as this many rows
_MAX_REASONS = 12  # findings of one case, or lines of one finding
_MAX_COLUMNS = 30

_FIGURE_HEADINGS = (
    "Speedup",
    "Eager",
    "Latency",
    "Peak memory",
    "Graph breaks",
    "Compile time",
    "Error against eager",
)


def render_summary(run: Run, room: int = SUMMARY_BYTES) -> str:
    return _fit(_Page.summary, _Page(run, rows=_SUMMARY_ROWS), room)


def render_comment(run: Run, room: int = COMMENT_BYTES) -> str:
    return _fit(_Page.comment, _Page(run, _COMMENT_ROWS), room)


def render_error(message: str) -> str:
    """Returns the page that stands in for the summary or the comment when nothing could run."""
    return f"## {_ICONS[Verdict.ERROR]} torchgate could not run\n\n{code_block(message)}\n"


def _fit(blocks: Callable[["_Page"], list[str]], page: "_Page", room: int) -> str:
    """Cuts the lists by a third until the page fits in `room` bytes. The worst cases stay."""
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
            *self._unchecked(),
            *self._picture(),
            *self._grid(),
            *self._explanations(),
            *self._news(),
            *self._passes(),
            *self._ungated(),
            self._footer(),
        ]

    def comment(self) -> list[str]:
        blocks = list(self._top())
        explanations = [*self._explanations(), *self._accept_all()]
        if explanations and self.run.verdict is not Verdict.PASS:
            blocks += _folded("Why, and what to do", *explanations)
        blocks += self._unchecked()
        blocks += self._list(self._lines(wording.caveats))
        blocks.append(self._footer())
        return blocks

    def _top(self) -> Iterator[str]:
        run = self.run
        title = wording.headline(run)
        if established := changes.established(run):
            title += f". {established}"
        yield f"## {_ICONS[run.verdict]} {title}"
        if run.loosened:
            yield "**⚠️ This change weakens the gate that checks it:**"
            yield from self._list(list(map(prose, wording.loosened(run))))
        yield wording.tally(run)
        notes = [*map(str, run.gaps), *run.notes]
        for note in notes[: self.rows + 1]:  # one stays, even on the shortest page
            yield f"> {prose(note)}"
        for finding in run.findings:
            yield f"**{code(finding.kind)}**"
            yield _explanation(finding)
        yield from self._findings("Regression", Verdict.FAIL)
        yield from self._findings("No evidence", Verdict.ERROR)
        undecided = "Undecided, which does not block. More `timing_budget` would help"
        yield from self._findings(undecided, Verdict.INCONCLUSIVE)

    def _findings(self, heading: str, verdict: Verdict) -> Iterator[str]:
        def row(group: Group) -> list[str]:
            messages = (prose(finding.message) for finding in group.findings[:_MAX_REASONS])
            if len(group.cases) == 1:
                models, cases = code(group.worst.name), code(wording.variant(group.worst))
            else:
                models, cases = prose(some(group.models)), f"the worst of {len(group.cases)} cases"
            return [f"**{models}**", "<br>".join(messages), cases]

        found = groups.with_verdict(self.run, verdict)
        subject = noun_for(group.worst for group in found).capitalize()
        return self._table([subject, heading, "Case"], found, row)

    def _unchecked(self) -> Iterator[str]:
        lines = list(map(prose, coverage.unchecked(self.run)))
        if len(lines) > _MAX_REASONS:
            yield from _folded(coverage.HEADING, *self._list(lines))
        elif lines:
            yield from (f"**{coverage.HEADING}:**", *self._list(lines))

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
        problems = groups.problems(self.run)
        shown = problems[: math.ceil(self.rows / _ROWS_PER_EXPLANATION)]
        for group in shown:
            yield from self._explanation(group)
        yield from _left_out(len(problems) - len(shown), "explanation")

    def _explanation(self, group: Group) -> Iterator[str]:
        has_one_case = len(group.cases) == 1
        yield f"### {code(group.title) if has_one_case else prose(group.title)}"
        if not has_one_case:
            yield f"The worst is {code(group.worst.id)}:"
        yield "\n".join(map(_explanation, group.findings[:_MAX_REASONS]))
        if steps := "\n".join(shell.steps_to_look(self.run, group.worst, group.findings)):
            yield code_block(steps, "sh")
        if steps := "\n".join(shell.steps_to_accept(self.run, group, is_at_hand=False)):
            yield "If it is intended, run this on the branch, and commit what it writes:"
            yield code_block(steps, "sh", most=COMMENT_BYTES)  # a command that is cut is no use
        measurement = group.worst.measurement
        if measurement.log_tail:
            path = code(measurement.log or "")
            yield from _folded("The end of its log", path, code_block(measurement.log_tail))
        if not has_one_case:
            lines = [
                f"{code(case_id)}: {prose('; '.join(messages))}"
                for case_id, messages in group.messages_by_case().items()
            ]
            yield from _folded(f"All {len(lines)} cases", *self._list(lines))

    def _lines(self, findings_of: Callable[[CaseResult], list[Finding]]) -> list[str]:
        """Returns a line for each thing that was found, which starts with its case or cases."""
        lines = []
        for group in groups.grouped(self.run.cases, findings_of):
            title = code(group.title) if len(group.cases) == 1 else prose(group.title)
            lines += [f"{title}: {prose(wording.told(finding))}" for finding in group.findings]
        return lines

    def _news(self) -> Iterator[str]:
        if lines := self._lines(wording.news):
            yield "### Worth knowing"
            yield from self._list(lines)
        yield from self._accept_all()

    def _passes(self) -> Iterator[str]:
        headings = ["Case", "Results", "Time / base's", *_FIGURE_HEADINGS, "Metrics"]

        def row(result: CaseResult) -> list[str]:
            against_base = [result.results or "", figures.duel(result)]
            further = prose(figures.further_metrics(result))
            return [code(result.id), *against_base, *_figure_cells(result), further]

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
        if shell.suggests_accept(self.run):
            yield "To record these results in the baseline:"
            yield code_block("\n".join(shell.accept_commands(self.run)), "sh")

    def _footer(self) -> str:
        run = self.run
        ci = run.invocation.ci
        distinct = dict.fromkeys(result.measurement.environment for result in run.cases)
        environments = [place for place in distinct if place]
        facts = [prose(figures.environment(place)) for place in environments[: self.rows]]
        if ci and ci.commit:
            facts.append(f"Commit {code(figures.short_commit(ci.commit))}.")
        if run.base_commit:
            facts.append(f"Base {code(figures.short_commit(run.base_commit))}.")
        facts.append(f"torchgate {prose(run.torchgate)}.")
        if ci:
            facts.append(f"[The whole report]({ci.url}).")
        facts.append(f"To run this again: {code(shell.run_command(run, run.invocation.only))}")
        return f"<sub>{' '.join(facts)}</sub>"

    def _table(
        self, headings: Sequence[str], items: Sequence[T], row: Callable[[T], Sequence[str]]
    ) -> Iterator[str]:
        """Yields a table, without the columns that are empty all the way down."""
        if shown := items[: self.rows]:
            columns = zip(headings, ["---"] * len(headings), *map(row, shown), strict=True)
            lines = zip(*(column for column in columns if any(column[2:])), strict=True)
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


def _figure_cells(result: CaseResult) -> list[str]:
    """Returns a cell for each of `_FIGURE_HEADINGS`."""
    metrics = result.metrics
    is_eager = result.is_own_reference  # which has no speedup over itself, and no error
    times = (None if is_eager else metrics.eager_latency, metrics.abs_latency)
    error = None if is_eager else metrics.error_max
    seconds = metrics.compilation_latency
    return [
        "" if is_eager else f"{figures.speedup(result)} {figures.significance(result)}".strip(),
        *("" if time is None else f"{significant(time)} ms" for time in times),
        "" if metrics.dynamo_peak_mem is None else size(metrics.dynamo_peak_mem),
        "" if metrics.graph_breaks is None else str(metrics.graph_breaks),
        "" if seconds is None else f"{seconds:.1f} s",
        "" if error is None else relative_size(error),
    ]


def _folded(title: str, *blocks: str) -> Iterator[str]:
    yield from (f"<details><summary>{title}</summary>", *blocks, "</details>")
