"""Finds the commit that broke or slowed a case. Each one is tried in a scratch folder."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from datetime import date
from pathlib import Path

from ..engine.runner import Plan, Runner, Side, open_runner
from ..errors import NoEvidenceError
from ..judge import Evidence
from ..protocol import new_outputs_name
from ..records import Case, Check, Failure, Invocation, Kind, Measurement, Sampling, Status
from ..repo.base import check_out
from ..repo.git import Repository
from ..report.console import Console
from ..store.project import Project
from ..system.files import access, make_ignored_folder
from ..units import count
from .symptoms import Symptom, full_duel

_VERDICTS = {True: "bad", False: "good", None: "skip"}


def bisect(pattern: str, good: str, bad: str, invocation: Invocation, console: Console) -> None:
    own = Project.of(invocation)
    case = own.spec.find_one(pattern)
    repository = Repository.around(own.spec.folder)
    good, bad = repository.commit(good), repository.commit(bad)
    commits = [good, *repository.path(good, bad)]
    make_ignored_folder(Path(invocation.out))
    invocation = replace(invocation, out=str(Path(invocation.out, "bisect")))
    console.tell(f"{case.id}: {count(len(commits) - 1, 'commit')} to search.")
    with open_runner(own.spec.folder, invocation) as runner:
        trials = _Trials(case, own, invocation, runner)
        symptom = trials.symptom(good, bad)
        console.tell(f"At {bad[:12]}: {symptom.description}\n")

        def is_bad(commit: str) -> bool | None:
            evidence = trials.compare(commit, good, symptom)
            verdict = symptom.is_in(evidence)
            console.tell(f"{_VERDICTS[verdict]:5} {repository.describe(commit)}{_gist(evidence)}")
            return verdict

        last_good, *suspects = _search(commits, is_bad)
        proof = trials.confirm(suspects[-1], last_good, symptom)
    names = "".join(f"\n  {repository.describe(commit)}" for commit in suspects)
    if not proof:
        raise NoEvidenceError(
            f"\nThe search ended at the following, but it could not be confirmed against "
            f"{last_good[:12]}. The change may have come in small steps, or the runner is too "
            f"noisy: raise `timing_budget`.{names}"
        )
    if len(suspects) > 1:
        raise NoEvidenceError(f"\nIt is one of these, of which only the last can run:{names}")
    console.tell(f"\nThe first bad commit is {suspects[0]}{names}\nAgainst its parent: {proof}")


def _search(commits: list[str], is_bad: Callable[[str], bool | None]) -> list[str]:
    """From the last good commit to the first bad one. Those in between could not tell."""
    low, high, skipped = 0, len(commits) - 1, set[int]()
    while untried := [index for index in range(low + 1, high) if index not in skipped]:
        middle = min(untried, key=lambda index: abs(2 * index - low - high))
        if (verdict := is_bad(commits[middle])) is None:
            skipped.add(middle)
        else:
            low, high = (low, middle) if verdict else (middle, high)
    return commits[low : high + 1]


class _Trials:
    def __init__(self, case: Case, own: Project, invocation: Invocation, runner: Runner) -> None:
        self._case, self._own, self._invocation, self._runner = case, own, invocation, runner
        self._outputs = Path(invocation.out, "good.npz") if case.stored_outputs else None

    def symptom(self, good: str, bad: str) -> Symptom:
        if failure := self._measure(good, None, _once).measurement.failure:
            cause = f"{failure.status}: {failure.cause}"
            raise NoEvidenceError(f"{good[:12]} is not good: {cause}. Name another `--good`.")
        if self._outputs:  # the good commit's own, whatever has been accepted since
            with access(self._outputs, "write"):
                Path(self._invocation.out, new_outputs_name(self._case.id)).replace(self._outputs)
        evidence = self._measure(bad, good, full_duel)
        if not (symptom := Symptom.of(evidence)):
            cause = f"{bad[:12]} is not shown to be worse than {good[:12]}{_gist(evidence)}"
            raise NoEvidenceError(f"{cause}. Only commits count, not edits in the working tree.")
        return symptom

    def compare(self, commit: str, good: str, symptom: Symptom) -> Evidence:
        if symptom.status is not Status.PASS or symptom.kind is Kind.STORED_OUTPUTS:
            return self._measure(commit, None, _once)
        return self._measure(commit, good, symptom.sampling)

    def confirm(self, commit: str, parent: str, symptom: Symptom) -> str | None:
        """In a fresh trial, as the search's own answers were picked for pointing here."""
        if symptom.status is Status.PASS:
            found = Symptom.of(self._measure(commit, parent, full_duel))
        elif self._measure(parent, None, _once).measurement.failure:
            return None
        else:
            found = Symptom.of(self._measure(commit, None, _once))
        return found.description if found and found.status is symptom.status else None

    def _measure(
        self, commit: str, against: str | None, wanted: Callable[[Evidence], Sampling | None]
    ) -> Evidence:
        with ExitStack() as checkouts:
            side = self._side(commit, checkouts)
            if not side.case:
                obstacle = (side.duel.obstacle or "").replace("the base", "this commit")
                cause = "it has no such case" if side.duel.is_new else obstacle
                return self._evidence(Measurement(failure=Failure(Status.NOT_RUN, cause)))
            is_timed = against and Check.PERFORMANCE in self._case.checks
            rival = self._side(against, checkouts) if against and is_timed else None
            plan = Plan(
                replace(
                    side.case,
                    id=self._case.id,
                    checks=self._case.checks,
                    stored_outputs=bool(self._outputs),
                ),
                stored_outputs=self._outputs,
                stale_copy=side.stale_copy,
                wanted=lambda sofar: wanted(self._evidence(sofar)),
                rival=rival,
                stand_in=side,
            )
            return self._evidence(self._runner.measure(plan))

    def _side(self, commit: str, checkouts: ExitStack) -> Side:
        bases = checkouts.enter_context(check_out(commit, self._invocation, self._own))
        assert bases
        return bases.usual.side(self._case)

    def _evidence(self, measurement: Measurement) -> Evidence:
        """With no baseline, so that only the other commit is the measure."""
        return Evidence(self._case, measurement, rows=None, today=date.min)


def _once(evidence: Evidence) -> Sampling | None:
    is_unrun = evidence.case.is_script and not evidence.measurement.printed
    return Sampling.SCRIPT if is_unrun else None


def _gist(evidence: Evidence) -> str:
    if failure := evidence.measurement.failure:
        return f": {failure.status}: {failure.cause:.100}"
    if (duel := evidence.measurement.duel) and duel.obstacle:
        return f": {duel.obstacle}"
    ratio = evidence.duel_ratio
    return f": {ratio.value:.3f}x [{ratio.low:.2f}, {ratio.high:.2f}]" if ratio else ""
