"""`torchgate bisect`: finds the commit that broke or slowed a case.

It first learns the symptom, which is how the bad commit is worse than the good one. A binary
search then tries commits for that symptom, each in a scratch folder, and a last trial confirms it.
If that commit upgrades packages, a second search finds which.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import NamedTuple, TypeVar

from ..engine.environments import Environments, Inventory, upgrades_between
from ..engine.plan import Options, Plan, Rule
from ..engine.runner import Runner, open_runner
from ..engine.workers.environment import python_for
from ..errors import NoEvidenceError
from ..judge import Evidence, estimates, evidence_for
from ..protocol import new_outputs_name
from ..records import Case, Check, Duel, Failure, Kind, Measurement, ModelCase, Results, Status
from ..repo.base import Side, check_out
from ..repo.git import SHORT_HASH, Repository
from ..report.console import Console
from ..store.project import Project
from ..system.files import access, make_ignored_folder, scratch_folder
from ..units import count
from .packages import Steps
from .symptoms import Symptom, full_duel

T = TypeVar("T")

_VERDICTS = {True: "bad", False: "good", None: "skip"}  # the words of `git bisect`
_CAUSE_LENGTH = 100  # characters. A choice: each commit gets about one line


def bisect_case(
    pattern: str, good: str, bad: str, own: Project, options: Options, console: Console
) -> None:
    case = own.spec.find_one(pattern)
    repository = Repository.around(own.spec.folder)
    good, bad = repository.commit(good), repository.commit(bad)
    commits = [good, *repository.path(good, bad)]
    make_ignored_folder(options.out)
    options = replace(options, out=options.out / "bisect")
    console.tell(f"{case.id}: {count(len(commits) - 1, 'commit')} to search.")
    with open_runner(own.spec, options) as runner:
        trials = _Trials(
            case, own, options, runner, Environments(options, console, is_lenient=True)
        )
        symptom = trials.symptom(good, bad)
        console.tell(f"At {bad[:SHORT_HASH]}: {symptom.description}\n")

        def is_bad(commit: str) -> bool | None:
            evidence = trials.compare(_Point(commit), good, symptom)
            verdict = symptom.is_in(evidence)
            console.tell(f"{_VERDICTS[verdict]:5} {repository.describe(commit)}{_gist(evidence)}")
            return verdict

        last_good, *suspects = _search(commits, is_bad)
        proof = trials.confirm(_Point(suspects[-1]), _Point(last_good), symptom)
        package = ""
        if proof and len(suspects) == 1:
            package = _find_package(suspects[0], last_good, symptom, trials, console)
    names = "".join(f"\n  {repository.describe(commit)}" for commit in suspects)
    if not proof:
        raise NoEvidenceError(
            f"\nThe search ended at the following, but it could not be confirmed against "
            f"{last_good[:SHORT_HASH]}. The change may have come in small steps, or the runner "
            f"is too noisy: raise `timing_budget`.{names}"
        )
    if len(suspects) > 1:
        raise NoEvidenceError(f"\nIt is one of these, of which only the last can run:{names}")
    console.tell(f"\nThe first bad commit is {suspects[0]}{names}\nAgainst its parent: {proof}")
    if package:
        console.tell(package)


def _find_package(
    commit: str, parent: str, symptom: Symptom, trials: "_Trials", console: Console
) -> str:
    """Says which of a commit's upgrades brings the symptom, or returns "" if it has none."""
    with ExitStack() as stack:
        old, new = trials.inventory(parent, stack), trials.inventory(commit, stack)
        upgrades = upgrades_between(old, new)
        if not upgrades:
            return ""
        steps = Steps(old, new, upgrades, stack.enter_context(scratch_folder()))
        console.tell(f"\n{commit[:SHORT_HASH]} moves {count(len(upgrades), 'package')}.")

        def point(step: int) -> _Point:
            return _Point(commit, steps.python(step))

        def is_bad(step: int) -> bool | None:
            evidence = trials.compare(point(step), parent, symptom)
            verdict = symptom.is_in(evidence)
            console.tell(f"{_VERDICTS[verdict]:5} {steps.describe(step)}{_gist(evidence)}")
            return verdict

        is_bad_without = is_bad(0)
        if is_bad_without:
            return "Its own edits are the cause, as it is bad on its parent's packages too."
        last_good, *suspects = _search(list(range(len(upgrades) + 1)), is_bad)
        names = [str(upgrades[step - 1]) for step in suspects]
        if last_good == 0 and is_bad_without is None:
            names.insert(0, "its own edits")
        elif not trials.confirm(point(suspects[-1]), point(last_good), symptom):
            return "No single upgrade could be confirmed as the cause."
    if len(names) > 1:
        return f"The cause is among these, which only run together: {', '.join(names)}"
    return f"The cause is {names[0]}"


def _search(commits: list[T], is_bad: Callable[[T], bool | None]) -> list[T]:
    """Returns the commits from the last good one to the first bad one.

    `commits` starts good and ends bad. Any left in between are those for which `is_bad` gave None.
    """
    low, high = 0, len(commits) - 1
    skipped: set[int] = set()
    while untried := [index for index in range(low + 1, high) if index not in skipped]:
        middle = min(untried, key=lambda index: abs(index - (low + high) / 2))
        verdict = is_bad(commits[middle])
        if verdict is None:
            skipped.add(middle)
        elif verdict:
            high = middle
        else:
            low = middle
    return commits[low : high + 1]


class _Point(NamedTuple):
    """A commit, on what it asks for or else on this Python."""

    commit: str
    python: str | None = None


class _Trials:
    """Measures one case at any commit."""

    def __init__(
        self, case: Case, own: Project, options: Options, runner: Runner, environments: Environments
    ) -> None:
        self._case = case
        self._own = own
        self._out = options.out
        self._python = python_for(case.device, own.spec.folder, options.python)
        self._environments = environments
        self._runner = runner
        self._outputs: Path | None = None  # where the good commit's outputs are kept
        if isinstance(case, ModelCase) and case.stored_outputs:
            self._outputs = options.out / "good.npz"

    def symptom(self, good: str, bad: str) -> Symptom:
        """Checks that `good` runs, and returns the way in which `bad` is worse."""
        if failure := self._measure(_Point(good)).measurement.failure:
            cause = f"{failure.status}: {failure.cause}"
            raise NoEvidenceError(
                f"{good[:SHORT_HASH]} is not good: {cause}. Name another `--good`."
            )
        if self._outputs:  # the good commit's own, whatever has been accepted since
            with access(self._outputs, "write"):
                Path(self._out, new_outputs_name(self._case.id)).replace(self._outputs)
        evidence = self._measure(_Point(bad), _Point(good), full_duel)
        symptom = Symptom.of(evidence)
        if not symptom:
            cause = f"{bad[:SHORT_HASH]} is not shown to be worse than {good[:SHORT_HASH]}"
            cause += _gist(evidence)
            raise NoEvidenceError(f"{cause}. Only commits count, not edits in the working tree.")
        return symptom

    def compare(self, commit: _Point, good: str, symptom: Symptom) -> Evidence:
        """Measures a commit, beside the good one if the symptom only shows in a comparison."""
        if symptom.status is not Status.PASS or symptom.kind is Kind.STORED_OUTPUTS:
            return self._measure(commit)
        return self._measure(commit, _Point(good), symptom.sampling)

    def confirm(self, commit: _Point, parent: _Point, symptom: Symptom) -> str | None:
        """Describes the symptom as a fresh trial against the parent shows it, or returns None.

        The search's own trials are biased, since they were picked for pointing at this commit.
        """
        if symptom.status is Status.PASS:
            found = Symptom.of(self._measure(commit, parent, full_duel))
        elif self._measure(parent).measurement.failure:
            return None
        else:
            found = Symptom.of(self._measure(commit))
        return found.description if found and found.status is symptom.status else None

    def inventory(self, commit: str, checkouts: ExitStack) -> Inventory:
        """Returns the packages that a commit runs on, which last as long as `checkouts`."""
        side, _ = self._side(_Point(commit), checkouts)
        return Inventory.of(side.python if side and side.python else self._python)

    def _measure(
        self, commit: _Point, against: _Point | None = None, rule: Rule = lambda _: None
    ) -> Evidence:
        """Measures a commit with no baseline, so that its only reference is `against`."""
        evidence = evidence_for(self._case, Measurement(), rows=None, today=date.min)
        with ExitStack() as checkouts:
            head, absence = self._side(commit, checkouts)
            if not head:
                assert absence.no_base
                cause = absence.no_base.cause.replace("the base", "this commit")
                if absence.no_base.is_expected:
                    cause = "it has no such case"
                return replace(
                    evidence, measurement=Measurement(failure=Failure(Status.NOT_RUN, cause))
                )
            is_timed = Check.PERFORMANCE in self._case.checks or self._case.compares_results
            base, duel = None, None
            if against and is_timed:
                base, duel = self._side(against, checkouts)
            if isinstance(head.case, ModelCase):
                head = replace(head, case=replace(head.case, stored_outputs=bool(self._outputs)))
            plan = Plan(
                evidence,
                head,
                base,
                duel,
                stored_outputs=self._outputs,
                rule=rule,
                finds_stage=False,
            )
            return replace(evidence, measurement=self._runner.measure(plan))

    def _side(self, point: _Point, checkouts: ExitStack) -> tuple[Side | None, Duel]:
        bases = checkouts.enter_context(check_out(point.commit, self._own, [self._out.parent]))
        side, duel = self._environments.side(bases.usual, self._case)
        if side and point.python:
            side = replace(side, python=point.python)
        # Those are counted from the working tree, which takes no part in a trial.
        return side, replace(duel, upgrades=(), rebuilt=())


def _gist(evidence: Evidence) -> str:
    """Sums up a trial, as text to append to its commit's line."""
    if failure := evidence.measurement.failure:
        return f": {failure.status}: {failure.cause[:_CAUSE_LENGTH]}"
    duel = evidence.measurement.duel
    if duel and duel.no_base:
        return f": {duel.no_base.cause}"
    parts = []
    if ratio := estimates.duel_ratio(evidence.measurement, evidence.timed_cases):
        parts.append(f"{ratio.value:.3f}x [{ratio.low:.2f}, {ratio.high:.2f}]")
    if duel and duel.results and duel.results.answer is not Results.IDENTICAL:
        parts.append(f"results: {duel.results.answer}")
    return f": {', '.join(parts)}" if parts else ""
