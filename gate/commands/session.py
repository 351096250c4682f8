"""Takes a run's cases through the runner, the journal and the judge."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ..engine.runner import Plan, open_runner
from ..engine.workers.environment import base_python_for, installed_packages, python_for
from ..judge import judge_case, loosening, next_sampling
from ..protocol import Usage
from ..records import (
    Case,
    CaseResult,
    Check,
    Failure,
    Invocation,
    Loosening,
    Measurement,
    Status,
    Verdict,
)
from ..repo.base import Bases
from ..repo.changes import Changes
from ..repo.identity import Code
from ..repo.installed import SourceTree
from ..report.console import Console
from ..store.journal import Journal, Origin
from ..store.project import Criteria
from ..system.files import digest

_NOT_RUN = Measurement(failure=Failure(Status.NOT_RUN, "the run ended first"))


class Session:
    def __init__(
        self,
        criteria: Criteria,
        bases: Bases | None,
        code: Code,
        invocation: Invocation,
        console: Console,
    ) -> None:
        self.loosened: list[Loosening] = []
        self._criteria, self._bases = criteria, bases
        self._invocation, self._console = invocation, console
        self._code = SourceTree.around(criteria.own.spec.folder)
        base = bases.usual if bases else None
        in_use = [base, *bases.by_case.values()] if bases and base and invocation.changed else []
        distinct = {one.commit: one for one in in_use}
        self._changes = {c: Changes(one, criteria.own, invocation) for c, one in distinct.items()}
        origin = Origin(
            spec=criteria.own.spec.digest,
            code=digest(code),
            base=digest(base and base.commit, invocation.base_baseline, invocation.changed),
            environment=digest(*map(installed_packages, self._pythons())),
        )
        self._journal = Journal(Path(invocation.out), origin, criteria.own.spec, invocation.resume)

    def notes(self) -> Iterator[str]:
        if self._invocation.resume and not self._journal.is_resumed:
            yield "There was no run to resume, so every case runs."
        if self._invocation.changed and not self._changes:
            yield "Without a base, no case can be shown to be unchanged, so every one runs."
        for doubt in {changes.doubt for changes in self._changes.values() if changes.doubt}:
            yield f"Every case runs, since {doubt}."

    def judge(self, cases: Sequence[Case], deadline: float | None) -> list[CaseResult]:
        """A result for every case, also those that an early end left unfinished."""
        results = {c.id: self._judge(c, found) for c in cases if (found := self._journal.recall(c))}

        def begin(case: Case) -> Plan:
            progress.begin(case)
            return self._errand(case)

        def end(case: Case, measurement: Measurement) -> None:
            self._journal.record(case, measurement)
            results[case.id] = self._judge(case, measurement)
            progress.end(results[case.id])

        with (
            self._console.progress(len(cases), len(results)) as progress,
            open_runner(self._criteria.own.spec.folder, self._invocation) as runner,
        ):
            runner.measure_all(
                self._in_order([c for c in cases if c.id not in results]), begin, end, deadline
            )
        judged = [results.get(case.id) or self._judge(case, _NOT_RUN) for case in cases]
        for case, result in zip(cases, judged, strict=True):
            if self._bases and (before := self._bases.of(case).standard):
                evidence = self._criteria.evidence(case, result.measurement)
                edits = loosening.in_run(evidence, before.rows(case.id))
                self.loosened += [Loosening(case.id, case.name, message) for message in edits]
        return judged

    def _in_order(self, cases: Sequence[Case]) -> list[Case]:
        """The longest first, so that no core is left with one at the end."""
        durations = self._criteria.own.durations(cases)
        return sorted(cases, key=lambda c: (bool(self._test_for(c)), -durations[c.id]))

    def _test_for(self, case: Case) -> Callable[[Measurement, Usage], bool] | None:
        if not self._changes or not self._bases:
            return None
        return self._changes[self._bases.of(case).commit].test_for(case)

    def _judge(self, case: Case, measurement: Measurement) -> CaseResult:
        return judge_case(self._criteria.evidence(case, measurement))

    def _errand(self, case: Case) -> Plan:
        return Plan(
            case,
            wanted=lambda sofar: next_sampling(self._criteria.evidence(case, sofar)),
            stored_outputs=self._criteria.reference.spec.stored_outputs(case.id),
            rival=self._bases.of(case).rival(case) if self._bases else None,
            is_unchanged=self._test_for(case),
            stale_copy=self._code.stale_copy,
            wants_culprit=lambda found: (
                Check.CORRECTNESS in case.checks
                and self._judge(case, found).verdict is Verdict.FAIL
            ),
        )

    def _pythons(self) -> list[str]:
        spec, invocation = self._criteria.own.spec, self._invocation
        devices = {case.device for case in spec.cases}
        heads = {python_for(device, spec.folder, invocation.python) for device in devices}
        return sorted(heads | {base_python_for(d, spec.folder, invocation) for d in devices})
