"""Compares the results of a command's tests, or of a plain script, with the base's.

Both sides first record only hashes. Where those differ, just those tests run again to leave their
values, and a process with torch examines them. A *part* is a test, a shared fixture or a script.
"""

import tempfile
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...protocol.watching import (
    NO_TEST,
    Answer,
    Examination,
    Function,
    Outcome,
    Part,
    Pass,
    Passes,
    Selection,
)
from ...records import (
    Divergence,
    FailedTest,
    Results,
    ScriptResults,
    Shard,
    Status,
    Tests,
    codec,
)
from ...repo.reach import Reach
from ...suites import is_test_file
from ...system.files import write_text
from ...units import count, some
from ..workers.environment import variables_for
from .command_line import STARTUP
from .events import Observed
from .failure import RunFailedError
from .process import run_script_async
from .side import ScriptSide

# Further runs of a test that differs, which pytest makes cheaply. With the two others of each side,
# a test that tosses a coin is then blamed once in 500 runs. A choice: each costs that test's time.
_REPEATS = 3


@dataclass
class Compared:
    """What a comparison showed, and which tests' lines of code it vouches for."""

    results: ScriptResults
    vouched: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class _Reruns:
    """One side's further passes over the tests that differ."""

    first: Observed  # the pass before those, over all tests
    values: Observed
    repeats: list[Observed]
    exact: Observed

    def passes(self, *, is_script: bool) -> Passes:
        again = str(self.repeats[0].folder) if is_script else ""
        return Passes(str(self.values.folder), str(self.exact.folder), again)

    @property
    def native(self) -> list[Observed]:
        return [self.first, self.values, *self.repeats]


def without_base(own: Observed) -> ScriptResults:
    """Returns what one side alone shows: that its tests pass."""
    failed = [_failed(own, test, is_compared=False) for test in _having(own, Outcome.FAILED)]
    tests = Tests(failed=tuple(failed)) if own.reports else None
    return ScriptResults(tensors=sum(part.tensors for part in own.parts.values()), tests=tests)


class SuiteComparison:
    """Compares one case. Either side's run may raise `RunFailedError`."""

    def __init__(
        self, head: ScriptSide, base: ScriptSide, reach: Reach, own: Observed, shard: Shard | None
    ) -> None:
        self._head = head
        self._base = base
        self._reach = reach
        self._own = own  # this tree's hashes
        self._shard = shard
        self._unstable: set[str] = set()  # tests
        self._unwatched: set[str] = set()
        self._answers: dict[str, Answer] = {}  # by part

    async def run(self) -> Compared:
        own = self._own
        edited = self._edited_tests()
        unreached = self._unreached_tests() - edited
        other = await self._run_base(without=unreached | (edited & _having(own, Outcome.PASSED)))
        new = set(own.reports) - unreached - other.collected
        shared = {NO_TEST, *own.reports} - unreached - edited - new

        parts = self._comparable_parts(other, shared)
        differing = {
            name for name in parts if _hashes(own.parts.get(name)) != _hashes(other.parts.get(name))
        }
        broken = shared & _having(own, Outcome.FAILED) & _having(other, Outcome.PASSED)
        if differing or broken:
            await self._look_closer(other, differing, broken)

        set_aside = self._unstable | self._unwatched
        counted = [
            own.parts[name]
            for name in parts
            if name in own.parts and own.test_of[name] not in set_aside
        ]
        counted = [part for part in counted if self._is_matched(part.name)]
        counted += [part for name, part in own.parts.items() if own.test_of[name] in unreached]
        with_results = {own.test_of[part.name] for part in counted if part.values}
        failed_before = _having(own, Outcome.FAILED) & _having(other, Outcome.FAILED) - edited
        failed = _having(own, Outcome.FAILED) - failed_before - self._unstable
        ran = _having(own, Outcome.PASSED) | _having(own, Outcome.FAILED)
        tests = Tests(
            compared=len(with_results & shared - {NO_TEST}),
            unreached=len(unreached & ran),
            without_results=len(shared & ran - with_results - set_aside),
            edited=_listed((edited | new) & ran),
            unstable=_listed(self._unstable),
            unwatched=_listed(self._unwatched),
            failed=tuple(_failed(own, test, is_compared=test in broken) for test in sorted(failed)),
            failed_before=_listed(failed_before),
            skipped=_listed(_having(own, Outcome.SKIPPED) & _having(other, Outcome.PASSED)),
            gone=_listed(_having(other, Outcome.PASSED) - set(own.reports)),
        )
        answers = [answer.results for answer in self._answers.values() if answer.results]
        results = ScriptResults(
            answer=max(answers, key=list(Results).index, default=Results.IDENTICAL),
            divergences=self._divergences(),
            tensors=sum(part.tensors for part in counted),
            tests=tests if own.reports or other.reports else None,
            notes=self._notes(),
        )
        if not with_results:
            return Compared(replace(results, answer=None))
        return Compared(results, vouched={NO_TEST, *with_results})

    def _edited_tests(self) -> set[str]:
        own, reach = self._own, self._reach
        # An edited helper that ran outside any test may have made the parameters of its whole file.
        files = {function.file for function in reach.test_functions_in(own.lines[NO_TEST])}
        return {
            test
            for test, report in own.reports.items()
            if report.file in files or reach.test_functions_in(own.lines[test])
        }

    def _unreached_tests(self) -> set[str]:
        """Returns the tests that passed or were skipped, and provably did the same on the base."""
        own, reach = self._own, self._reach
        sources = self._base.tree.sources
        assert sources
        if reach.has_doubt or self._base.has_other_python or reach.functions_in(own.lines[NO_TEST]):
            return set()
        reached = {test for test in own.reports if reach.functions_in(own.lines[test])}
        reached |= {own.test_of[name] for name, part in own.parts.items() if part.fault}
        if reach.in_code:
            reached |= set(own.reports) if NO_TEST in own.compiling else own.compiling
        # Only the base can tell whether a test of an edited file is new, or newly skipped.
        reached |= {test for test, report in own.reports.items() if report.file in sources.changed}
        return set(own.reports) - reached - _having(own, Outcome.FAILED)

    async def _run_base(self, without: set[str]) -> Observed:
        own, sources = self._own, self._base.tree.sources
        assert sources
        has_same_tests = not any(map(is_test_file, sources.changed)) and not self._reach.has_doubt
        is_same_command = self._base.commands == self._head.commands
        if own.reports and without == set(own.reports) and has_same_tests and is_same_command:
            return Observed(own.folder, collected=own.collected)
        selection = Selection(without=tuple(without), shard=self._shard)
        return await self._base.observe(Pass.HASHES, selection)

    def _comparable_parts(self, other: Observed, shared: set[str]) -> set[str]:
        """Returns the parts of the tests that both sides ran to the same end."""
        own = self._own
        tests = {test for test in shared if own.outcome(test) == other.outcome(test)}
        tests |= shared & _having(own, Outcome.FAILED) & _having(other, Outcome.PASSED)
        parts = {
            name for name, test in own.test_of.items() if test in tests and name in other.parts
        }
        for name in parts:
            if own.parts[name].fault or other.parts[name].fault:
                self._unwatched.add(own.test_of[name])
        return {name for name in parts if own.test_of[name] not in self._unwatched}

    async def _look_closer(self, other: Observed, parts: set[str], broken: set[str]) -> None:
        """Runs the tests that differ again, sets aside those that vary, and examines the rest."""
        own = self._own
        selection = Selection(only=tuple({own.test_of[name] for name in parts} | broken))
        base = await self._rerun(self._base, other, selection)
        head = await self._rerun(self._head, own, selection)
        for test in broken:
            has_passed = any(run.outcome(test) is not Outcome.FAILED for run in head.native[:2])
            has_passed |= any(run.outcome(test) is Outcome.PASSED for run in head.repeats)
            if has_passed or any(run.outcome(test) is Outcome.FAILED for run in base.native):
                self._unstable.add(test)
        steady = []
        for name in sorted(parts):
            test = own.test_of[name]
            if test != NO_TEST and _varies(name, base, head, "results"):
                self._unstable.add(test)
            elif test not in self._unstable:
                steady.append(name)

        is_script = not own.reports
        passes = head.passes(is_script=is_script), base.passes(is_script=is_script)
        answers = await self._examine(Examination(tuple(steady), *passes, self._reach.functions))
        for answer in answers:
            if answer.is_state and not is_script and _varies(answer.part, base, head, "state"):
                self._unstable.add(own.test_of[answer.part])
            else:
                self._answers[answer.part] = answer
        await self._excuse_other_draws()

    async def _rerun(self, side: ScriptSide, first: Observed, selection: Selection) -> _Reruns:
        if not self._own.reports:  # a script's calls that vary are set aside one by one
            repeats = [Pass.VALUES] if side.is_base else []
        else:
            repeats = [Pass.HASHES] * (_REPEATS if side.case.runs_pytest else 1)
        kinds = [Pass.VALUES, *repeats]
        *native, exact = await side.observe_each([*kinds, Pass.EXACT], selection)
        return _Reruns(first, native[0], native[1:] or native, exact)

    async def _excuse_other_draws(self) -> None:
        """Passes the parts that agree once no draw depends on the order of the layers."""
        own = self._own
        parts = [name for name, answer in self._answers.items() if answer.may_be_other_draws]
        parts = [name for name in parts if self._answers[name].results is Results.CHANGED]
        if not parts:
            return
        selection = Selection(only=tuple({own.test_of[name] for name in parts}))
        try:
            base = await self._base.observe(Pass.RECIPES, selection)
            head = await self._head.observe(Pass.RECIPES, selection)
        except RunFailedError:  # then nothing proves the difference harmless
            return
        # On other weights a test may stop early, and what it then doesn't reach isn't proved.
        whole = [name for name in parts if _size(head.parts.get(name)) == _size(own.parts[name])]
        head_passes, base_passes = (
            Passes(str(run.folder), str(run.folder)) for run in (head, base)
        )
        examination = Examination(tuple(whole), head_passes, base_passes, (), is_by_recipe=True)
        for answer in await self._examine(examination):
            if answer.results in (Results.IDENTICAL, Results.ROUNDING):
                self._answers[answer.part] = Answer(answer.part, Results.OTHER_WEIGHTS)

    async def _examine(self, examination: Examination) -> list[Answer]:
        if not examination.parts:
            return []
        head = self._head
        folder = Path(tempfile.mkdtemp(dir=head.tree.cache))
        order, answers = folder / "examination.json", folder / "answers.jsonl"
        write_text(order, codec.dumps(examination))
        command = [head.python, str(STARTUP), str(order), str(answers)]
        sinks = head.log.write, head.log.write
        seconds = head.case.timeout * len(examination.parts)
        run = await run_script_async(command, seconds, variables_for(threads=1), sinks, folder)
        if run.failure:
            cause = f"the two sides' results could not be examined: {run.failure}"
            raise RunFailedError(
                Status.NOT_RUN, cause, "Please report this as a bug, with the log."
            )
        return [codec.loads(Answer, line) for line in answers.read_bytes().splitlines()]

    def _is_matched(self, part: str) -> bool:
        return part not in self._answers or self._answers[part].results is not None

    def _divergences(self) -> tuple[Divergence, ...]:
        """Groups the parts that differ by the function in which that starts."""
        groups: dict[Function | None, list[Answer]] = defaultdict(list)
        for answer in self._answers.values():
            if answer.results in (Results.CHANGED, Results.LESS_PRECISE):
                groups[self._culprit(answer)].append(answer)
        found = [self._divergence(culprit, answers) for culprit, answers in groups.items()]
        return tuple(sorted(found, key=lambda divergence: -len(divergence.tests)))

    def _culprit(self, answer: Answer) -> Function | None:
        """Prefers the only edited function that the test ran, which needs no trace to be sure."""
        own, reach = self._own, self._reach
        reached = reach.functions_in(own.lines[own.test_of[answer.part]])
        if len(reached) == 1 and not (reach.has_doubt and answer.culprit):
            return reached[0]
        return answer.culprit

    def _divergence(self, culprit: Function | None, answers: list[Answer]) -> Divergence:
        own = self._own
        worst = max(answers, key=lambda a: (a.results is Results.CHANGED, a.size or 0))
        assert worst.results
        tests = list(dict.fromkeys(own.test_of[answer.part] for answer in (worst, *answers)))
        lines = {line for test in (NO_TEST, *tests) for line in own.lines[test]}
        has_unseen_code = bool(own.compiling.intersection([NO_TEST, *tests]))
        return Divergence(
            worst.results,
            function=culprit.name if culprit else "",
            file=culprit.file if culprit else "",
            line=culprit.edited if culprit else 0,
            detail=worst.difference,
            size=worst.size,
            allowed=worst.allowed,
            tests=tuple(test for test in tests if test != NO_TEST),
            edits=self._reach.digests(None if has_unseen_code else lines),
        )

    def _notes(self) -> tuple[str, ...]:
        notes = list(dict.fromkeys(part.fault for part in self._own.parts.values() if part.fault))
        if varying := [name for answer in self._answers.values() for name in answer.varying]:
            calls = count(len(varying), "call")
            notes.append(f"{calls} set aside, for differing from run to run: {some(varying)}")
        return tuple(notes)


def _varies(part: str, base: _Reruns, head: _Reruns, what: str) -> bool:
    """Tells whether a hash differs between two processes of the base, or is ever the other side's.

    A repeat within one process may well differ from the first time, as where a cache is filled.
    """

    def hashes(side: _Reruns) -> list[str | None]:
        return [getattr(run.parts.get(part), what, None) for run in side.native]

    before, now = hashes(base), hashes(head)
    if before[0] != before[1]:
        return True
    return before[0] != now[0] and (before[0] in now or now[0] in before)


def _hashes(part: Part | None) -> tuple[str, str] | None:
    return (part.results, part.state) if part else None


def _size(part: Part | None) -> int:
    return part.values if part else -1


def _having(observed: Observed, outcome: Outcome) -> set[str]:
    return {test for test in observed.reports if observed.outcome(test) is outcome}


def _failed(observed: Observed, test: str, *, is_compared: bool) -> FailedTest:
    return FailedTest(test, observed.reports[test].message or "its process died", is_compared)


def _listed(tests: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(test for test in tests if test != NO_TEST))
