"""Takes each case of a run through the runner, which measures it, and then the judge.

Each measurement also goes into the journal, from which `--resume` recalls it.
"""

from collections.abc import Iterator, Sequence

from ..engine.environments import Environments
from ..engine.plan import Options, Plan
from ..engine.runner import open_runner
from ..judge import judge_case, loosening
from ..records import Case, CaseResult, Check, Failure, Loosening, Measurement, Status
from ..repo.base import Bases, Side
from ..repo.changes import Changes, gate_files
from ..repo.installed import SourceTree
from ..report.console import Console
from ..store.journal import Journal
from ..store.project import Criteria

_NOT_RUN = Measurement(failure=Failure(Status.NOT_RUN, "the run ended first"))


class Session:
    def __init__(
        self,
        criteria: Criteria,
        bases: Bases | None,
        options: Options,
        code: SourceTree,
        changes: dict[str, Changes],
    ) -> None:
        self._criteria = criteria
        self._spec = criteria.own.spec
        self._bases = bases
        self._options = options
        self._code = code
        self._gate_files = gate_files(criteria.own)
        self._changes = changes  # by base commit, and empty unless unchanged cases are skipped

    @classmethod
    def open(
        cls, criteria: Criteria, bases: Bases | None, options: Options, *, skips_unchanged: bool
    ) -> "Session":
        """Reads the working tree's files, and if needed, what has changed since each base."""
        code = SourceTree.around(criteria.own.spec.folder)
        changes = {}
        if bases and skips_unchanged:
            has_other_python = bool(options.base_python)
            for base in (bases.usual, *bases.by_case.values()):
                if base.commit not in changes:
                    changes[base.commit] = Changes.since(base, has_other_python=has_other_python)
        return cls(criteria, bases, options, code, changes)

    def notes(self) -> Iterator[str]:
        if self._bases and self._bases.note:
            yield self._bases.note
        for doubt in {changes.doubt for changes in self._changes.values() if changes.doubt}:
            yield f"Every case runs, since {doubt}."

    def measure_and_judge(
        self, cases: Sequence[Case], journal: Journal, console: Console, deadline: float | None
    ) -> list[CaseResult]:
        """Returns a result for every case, also those that an early end left unfinished."""
        results = {}
        for case in cases:
            if recalled := journal.recall(case):
                results[case.id] = self._judge(case, recalled)

        def begin(case: Case) -> Plan:
            progress.begin(case)
            return plans[case.id]

        def end(case: Case, measurement: Measurement) -> None:
            journal.record(case, measurement)
            results[case.id] = self._judge(case, measurement)
            progress.end(results[case.id])

        # The longest first, so that no core is left with one at the end.
        durations = self._criteria.own.durations(cases)
        pending = [case for case in cases if case.id not in results]
        pending.sort(key=lambda case: (self._may_skip(case), -durations[case.id]))
        # Beforehand, since a plan may have to build the base's environment.
        environments = Environments(self._options, console)
        plans = {case.id: self._plan(case, environments, console) for case in pending}
        with (
            console.progress(len(cases), len(results)) as progress,
            open_runner(self._spec, self._options) as runner,
        ):
            runner.measure_all(pending, begin, end, deadline)
        return [results.get(case.id) or self._judge(case, _NOT_RUN) for case in cases]

    def loosened(self, cases: Sequence[Case], results: Sequence[CaseResult]) -> Iterator[Loosening]:
        """Yields the ways in which the gate got easier to pass that only measurements show."""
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

    def _plan(self, case: Case, environments: Environments, console: Console) -> Plan:
        is_duelled = Check.PERFORMANCE in case.checks or case.compares_results
        base, duel = None, None
        if self._bases and is_duelled:
            base, duel = environments.side(self._bases.of(case), case)
        return Plan(
            self._criteria.evidence(case, Measurement()),
            Side(case, self._spec.folder, self._code),
            base,
            duel,
            stored_outputs=self._criteria.reference.spec.stored_outputs(case.id),
            changes=self._changes_of(case),
            gate_files=self._gate_files,
            tell=console.tell,
        )
