"""Prints a run's progress and results in a terminal or a CI log.

All text passes through `for_log`, which masks secrets and disarms CI's workflow commands.
"""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

import rich.console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Column
from rich.text import Text

from ..records import (
    AcceptedChange,
    Case,
    CaseResult,
    Decision,
    Device,
    Environment,
    Failure,
    Finding,
    Kind,
    ModelCase,
    Run,
    Status,
    Topic,
    Verdict,
)
from ..units import count, significant, size, some
from . import changes, coverage, figures, groups, shell, wording
from .escaping import for_log
from .groups import Group

_COLOURS = {
    Verdict.PASS: "green",
    Verdict.FAIL: "red",
    Verdict.ERROR: "yellow",
    Verdict.INCONCLUSIVE: "yellow",
    Verdict.KNOWN: "yellow",
    Verdict.SKIPPED: "dim",
}
_BAR_WIDTH = 20  # a choice: it leaves most of the line to the names of the running cases
_MAX_UNCHECKED = 10  # files. A choice: the problems above them must stay on the screen
# Widths of a line's first column, with its space. Further lines are indented by as much.
_VERDICT_WIDTH = 8
_DECISION_WIDTH = 13


class Console:
    def __init__(self) -> None:
        self._screen = rich.console.Console(soft_wrap=True)

    @contextmanager
    def progress(self, total: int, done: int) -> Iterator["_Progress"]:
        """Shows progress as a live bar on a terminal, and as plain lines in a log."""
        if done:
            self._say(f"Resuming, with {count(done, 'case')} finished.")
        is_live = self._screen.is_interactive and self._screen.file.isatty()
        name = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True))
        columns = (BarColumn(_BAR_WIDTH), MofNCompleteColumn(), name)
        # Drawn only between timings, when a case begins or ends.
        bar = Progress(*columns, console=self._screen, transient=True, auto_refresh=False)
        with bar if is_live else nullcontext():
            yield _Progress(self, bar if is_live else None, total, done)

    def tell(self, text: str) -> None:
        self._say(text)

    def warn(self, text: str) -> None:
        self._say(f"Warning: {text}", style="yellow")

    def relay(self, line: str) -> None:
        """Prints a line of another program's output, dimmed."""
        self._say(line.rstrip(), style="dim")

    def show_case(self, result: CaseResult) -> None:
        verdict = f"{result.verdict.upper()} ".ljust(_VERDICT_WIDTH)
        line = for_log(f"{result.id}  {', '.join(_facts(result))}".rstrip())
        self._screen.print(Text.assemble((verdict, _COLOURS[result.verdict]), line))
        for message in (*wording.undecided(result), *map(wording.told, wording.news(result))):
            self._say(message, indent=_VERDICT_WIDTH)

    def show_run(self, run: Run) -> None:
        """Explains each problem, and ends with the verdict, where the eye lands."""
        problems = groups.problems(run)
        for group in problems:
            self._explain(run, group)
        for finding in run.findings:
            self._say(f"\n{finding.kind}", style="bold")
            self._show_finding(finding)
        self._show_unchecked(run)
        if run.loosened:
            self._say("\nThis change weakens the gate that checks it:", style="yellow")
            for line in wording.loosened(run):
                self._say(f"  - {line}")
        self._say(f"\n{wording.headline(run)}", style=f"bold {_COLOURS[run.verdict]}")
        cases_per_model = Counter(result.name for result in run.cases)
        for group in problems:
            is_whole_model = len(group.cases) == cases_per_model[group.worst.name] == 1
            label = group.worst.name if is_whole_model else group.title
            for finding in group.findings:
                self._say(f"  - {label}: {finding.message}")
        for problem in wording.problems_of_run(run):
            self._say(f"  - {problem}")
        established = changes.established(run)
        self._say(f"\n{established}." if established else "")
        self._say(f"{wording.tally(run)} Summary: {Path(run.invocation.out, 'summary.md')}")
        if shell.suggests_accept(run):
            accept = " && ".join(shell.accept_commands(run))
            self._say(f"To record these results in the baseline: {accept}")

    def show_change(self, change: AcceptedChange, file: Path, removed: int) -> None:
        """Says what was accepted of one cause, and what to commit."""
        ids = [case.id for case in change.cases]
        title = ids[0] if len(ids) == 1 else f"{count(len(ids), 'case')}: {some(ids)}"
        self._say("accepted ".ljust(_DECISION_WIDTH) + title)
        for message in change.findings:
            self._say(message, indent=_DECISION_WIDTH)
        acceptances = [item for case in change.cases for item in case.acceptances()]
        if ratios := [item.amount or 1 for item in acceptances if item.topic is Topic.SLOWDOWN]:
            self._say(f"up to {max(ratios):.2f}x the base's time is now allowed", _DECISION_WIDTH)
        cleaned = f", and removed {count(removed, 'outdated file')} there" if removed else ""
        self._say(f"Wrote {file}{cleaned}. Commit that folder with your change.")

    def show_acceptance(
        self, baseline: Path | None, cases: Sequence[tuple[Decision, CaseResult]]
    ) -> None:
        """Says what became of each case's row, and what still blocks."""
        for decision, result in cases:
            if decision is not Decision.KEEP:
                self._say(f"{decision} ".ljust(_DECISION_WIDTH) + result.id)
            for finding in result.blocking:
                if note := _acceptance_note(decision, result, finding):
                    self._say(note, indent=_DECISION_WIDTH)
        decisions = Counter(decision for decision, _ in cases)
        tally = ", ".join(f"{decisions[kind]} {kind}" for kind in Decision if decisions[kind])
        is_written = decisions.keys() - {Decision.KEEP, Decision.IGNORE, Decision.REFUSE}
        reminder = " Commit it with your change." if is_written else ""
        if baseline:
            self._say(f"{baseline}: {tally}.{reminder}")
        if decisions[Decision.REFUSE]:
            self._say(
                "A wrong result or a crash is never accepted: fix it, or see `known_failures`."
            )

    def show_device(self, device: Device, python: str, place: Environment | None) -> None:
        self._say(f"{device.label}: {python}", style="bold")
        if place:
            self._say(figures.environment(place), indent=2)

    def show_backend(self, case: ModelCase, failure: Failure | None) -> None:
        if not failure:
            self._say(f"ok       {case.backend.name}", indent=2, style="green")
            return
        word, style = ("absent ", "dim") if case.is_optional else ("MISSING", "red")
        self._say(f"{word}  {case.backend.name}: {failure.cause}.", indent=2, style=style)

    def _explain(self, run: Run, group: Group) -> None:
        result = group.worst
        self._say(f"\n{group.title}", style="bold")
        if len(group.cases) > 1:
            self._say(f"The worst is {result.id}:", indent=2)
        for finding in group.findings:
            self._show_finding(finding)
        if tail := result.measurement.log_tail:
            log = Path(run.invocation.out, result.measurement.log or "")
            self._say(f"The end of {log}:", indent=2)
            self._say(textwrap.indent(tail, "| "), indent=4, style="dim")
        for step in shell.next_steps(run, group):
            self._say(f"$ {step}", indent=2)

    def _show_unchecked(self, run: Run) -> None:
        lines = coverage.unchecked(run)
        if lines:
            self._say(f"\n{coverage.HEADING}:", style="yellow")
        for line in lines[:_MAX_UNCHECKED]:
            self._say(f"  - {line}")
        if rest := lines[_MAX_UNCHECKED:]:
            self._say(f"  The summary has {len(rest)} more.")
        if run.verdict is Verdict.INCONCLUSIVE and run.is_unchecked:
            self._say("  Add a test or an input that reaches it. `--fail-on inconclusive` blocks.")

    def _show_finding(self, finding: Finding) -> None:
        self._say(finding.message, indent=2)
        for text in filter(None, (finding.detail, finding.remedy)):
            self._say(text, indent=4)

    def _say(self, text: str, indent: int = 0, style: str = "") -> None:
        self._screen.print(Text(textwrap.indent(for_log(text), " " * indent), style=style))


def _facts(result: CaseResult) -> list[str]:
    """Returns the phrases that follow a case's id on its line."""
    metrics = result.metrics
    facts = []
    if result.status is not Status.PASS:
        facts.append(result.status.value)
    if result.results:
        facts.append(f"results {result.results}")
    if any(finding.kind is Kind.CONTRACT for finding in result.blocking):
        facts.append("contract broken")
    if metrics.abs_latency is not None:
        if not result.is_own_reference:  # eager has no speedup over itself
            facts.append(figures.speedup(result))
        facts.append(f"{significant(metrics.abs_latency)} ms")
    if further := figures.further_metrics(result):
        facts.append(further)
    if result.duel:
        facts.append(f"{figures.duel(result)} the base's time")
    if metrics.dynamo_peak_mem is not None:
        facts.append(size(metrics.dynamo_peak_mem))
    if metrics.graph_breaks:
        facts.append(count(metrics.graph_breaks, "graph break"))
    return facts


def _acceptance_note(decision: Decision, result: CaseResult, finding: Finding) -> str | None:
    """Returns what `accept` has to say about a finding that blocked, if anything."""
    if decision is Decision.REFUSE:
        return finding.message
    if not finding.acceptable:
        return f"{result.id} still fails: {finding.message}\n{finding.remedy}"
    return None


class _Progress:
    """Shows cases as they begin and end: on the bar if there is one, or else as lines."""

    def __init__(self, console: Console, bar: Progress | None, total: int, done: int) -> None:
        self._console = console
        self._bar = bar
        self._total = total
        self._done = done
        self._running: dict[str, None] = {}  # the ids, as a set that keeps their order
        if bar:
            bar.add_task("", total=total)

    def begin(self, case: Case) -> None:
        self._running[case.id] = None
        if not self._bar:
            self._console.tell(f"[{self._done + len(self._running)}/{self._total}] {case.id} ...")
        self._draw()

    def end(self, result: CaseResult) -> None:
        del self._running[result.id]
        self._done += 1
        self._console.show_case(result)
        self._draw()

    def _draw(self) -> None:
        if bar := self._bar:
            names = for_log(", ".join(self._running))
            bar.update(bar.task_ids[0], completed=self._done, description=names, refresh=True)
