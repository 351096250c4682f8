"""Takes a run's cases through the journal, the runner and the judge."""

from collections.abc import Iterator, Sequence

from ..engine.plan import Options, Plan
from ..engine.runner import open_runner
from ..judge import judge_case, loosening
from ..records import Case, CaseResult, Check, Failure, Loosening, Measurement, Status
from ..repo.base import Bases, Side
from ..repo.changes import Changes
from ..repo.installed import SourceTree
from ..report.console import Console
from ..store.journal import Journal
from ..store.project import Criteria

_NOT_RUN = Measurement(failure=Failure(Status.NOT_RUN, "the run ended first"))


class Session:
    def __init__(
        self, criteria: Criteria, bases: Bases | None, options: Options, skips_unchanged: bool
    ) -> None:
        self._criteria, self._bases, self._options = criteria, bases, options
        self._spec = criteria.own.spec
        self._code = SourceTree.around(self._spec.folder)
        every = [bases.usual, *bases.by_case.values()] if bases and skips_unchanged else []
        distinct = {base.commit: base for base in every}
        self._changes = {c: Changes(b, bool(options.base_python)) for c, b in distinct.items()}

    def notes(self) -> Iterator[str]:
        for doubt in {changes.doubt for changes in self._changes.values() if changes.doubt}:
            yield f"Every case runs, since {doubt}."

    def judge(
        self, cases: Sequence[Case], journal: Journal, console: Console, deadline: float | None
    ) -> list[CaseResult]:
        """A result for every case, also those that an early end left unfinished."""
        results = {c.id: self._judge(c, found) for c in cases if (found := journal.recall(c))}

        def begin(case: Case) -> Plan:
            progress.begin(case)
            return self._plan(case)

        def end(case: Case, measurement: Measurement) -> None:
            journal.record(case, measurement)
            results[case.id] = self._judge(case, measurement)
            progress.end(results[case.id])

        # The longest first, so that no core is left with one at the end.
        durations = self._criteria.own.durations(cases)
        pending = [case for case in cases if case.id not in results]
        pending.sort(key=lambda case: (self._may_skip(case), -durations[case.id]))
        with (
            console.progress(len(cases), len(results)) as progress,
            open_runner(self._spec, self._options) as runner,
        ):
            runner.measure_all(pending, begin, end, deadline)
        return [results.get(case.id) or self._judge(case, _NOT_RUN) for case in cases]

    def loosened(self, cases: Sequence[Case], results: Sequence[CaseResult]) -> Iterator[Loosening]:
        for case, result in zip(cases, results, strict=True):
            if self._bases and (before := self._bases.of(case).project):
                evidence = self._criteria.evidence(case, result.measurement)
                for message in loosening.in_run(evidence, before.rows(case.id)):
                    yield Loosening(case.id, case.name, message)

    def _judge(self, case: Case, measurement: Measurement) -> CaseResult:
        return judge_case(self._criteria.evidence(case, measurement))

    def _changes_of(self, case: Case) -> Changes | None:
        return self._changes.get(self._bases.of(case).commit) if self._bases else None

    def _may_skip(self, case: Case) -> bool:
        changes = self._changes_of(case)
        return bool(changes and changes.may_skip(case))

    def _plan(self, case: Case) -> Plan:
        is_duelled = Check.PERFORMANCE in case.checks or case.compares_results
        base, duel = self._bases.of(case).side(case) if self._bases and is_duelled else (None, None)
        return Plan(
            self._criteria.evidence(case, Measurement()),
            Side(case, self._spec.folder, self._code),
            base,
            duel,
            stored_outputs=self._criteria.reference.spec.stored_outputs(case.id),
            changes=self._changes_of(case),
        )
