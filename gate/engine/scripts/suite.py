"""Compares the results of a command's tests, or of a plain script, with the base's.

Both sides first record only hashes. Where those differ, just those tests run again to leave their
values, and a process with torch examines them. A *part* is a test, a shared fixture or a script.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from ...protocol.watching import NO_TEST, Outcome, Part, Pass, Selection
from ...records import FailedTest, Results, ScriptResults, Shard, Tests
from ...repo.reach import Reach
from ...suites import is_test_file
from ...units import count, some
from .divergences import divergences
from .events import Observed
from .reached import edited_tests, unreached_tests
from .reruns import Examined, Reruns
from .side import ScriptSide


@dataclass
class Compared:
    """What a comparison showed, and which tests' lines of code it vouches for."""

    results: ScriptResults
    vouched: set[str] = field(default_factory=set)
    does_base_train: bool = False  # then nothing was compared, since its steps are what counts


def without_base(own: Observed) -> ScriptResults:
    """Returns what one side alone shows: that its tests pass."""
    failed = [_failed(own, test, is_compared=False) for test in own.having(Outcome.FAILED)]
    tests = Tests(failed=tuple(failed)) if own.reports else None
    return ScriptResults(tensors=sum(part.tensors for part in own.parts.values()), tests=tests)


@dataclass(frozen=True)
class SuiteComparison:
    """Compares one case. Either side's run may raise `RunFailedError`."""

    head: ScriptSide
    base: ScriptSide
    reach: Reach
    own: Observed  # this tree's hashes
    shard: Shard | None
    tell: Callable[[str], None]  # says what takes long

    async def run(self) -> Compared:
        own = self.own
        edited = edited_tests(own, self.reach)
        unreached: set[str] = set()
        if not self.base.has_other_python:
            unreached = unreached_tests(own, self.reach, self._changed_files) - edited
        other = await self._run_base(without=unreached | (edited & own.having(Outcome.PASSED)))
        if other.steps:
            return Compared(ScriptResults(), does_base_train=True)

        hashes = _Hashes(own, other, edited, unreached)
        examined = Examined()
        if hashes.differing or hashes.broken:
            tests = {own.test_of[name] for name in hashes.differing} | hashes.broken
            what = count(len(tests), "test") if own.reports else "the script"
            self.tell(f"The bits differ in {what}. Rerunning both sides, to see if it matters ...")
            reruns = Reruns(self.head, self.base, self.reach, own, other)
            examined = await reruns.examine(hashes.differing, hashes.broken)
        return self._sum_up(hashes, examined)

    @property
    def _changed_files(self) -> set[str]:
        assert self.base.tree.sources
        return set(self.base.tree.sources.changed)

    async def _run_base(self, without: set[str]) -> Observed:
        own = self.own
        has_same_tests = (
            not any(map(is_test_file, self._changed_files)) and not self.reach.has_doubt
        )
        is_same_command = self.base.commands == self.head.commands
        if own.reports and without == set(own.reports) and has_same_tests and is_same_command:
            return Observed(own.folder, collected=own.collected)
        if tests := set(own.reports) - without:
            self.tell(f"Running {count(len(tests), 'test')} on the base ...")
        selection = Selection(without=tuple(without), shard=self.shard)
        return await self.base.observe(Pass.HASHES, selection)

    def _sum_up(self, hashes: "_Hashes", examined: Examined) -> Compared:
        own = self.own
        counted = _counted_parts(hashes, examined)
        with_results = {own.test_of[part.name] for part in counted if part.values}
        answers = [answer.results for answer in examined.answers.values() if answer.results]
        worst = max(answers, key=list(Results).index, default=Results.IDENTICAL)
        has_tests = own.reports or hashes.other.reports
        results = ScriptResults(
            answer=worst if with_results else None,
            divergences=divergences(examined.answers.values(), own, self.reach),
            tensors=sum(part.tensors for part in counted),
            tests=_tally(hashes, examined.unstable, with_results) if has_tests else None,
            notes=_notes(own, examined),
        )
        return Compared(results, vouched={NO_TEST, *with_results} if with_results else set())


@dataclass(frozen=True)
class _Hashes:
    """Both sides' first passes, and the sets of tests and parts that follow from them."""

    own: Observed
    other: Observed
    edited: set[str]
    unreached: set[str]

    @cached_property
    def new(self) -> set[str]:
        return set(self.own.reports) - self.unreached - self.other.collected

    @cached_property
    def shared(self) -> set[str]:
        """The tests that are the same on both sides, and that the base had to run."""
        return {NO_TEST, *self.own.reports} - self.unreached - self.edited - self.new

    @cached_property
    def broken(self) -> set[str]:
        return self.shared & self.own.having(Outcome.FAILED) & self.other.having(Outcome.PASSED)

    @cached_property
    def unwatched(self) -> set[str]:
        """The tests of which a side's recording is incomplete."""
        own, other = self.own, self.other
        faulty = [name for name in self._paired if own.parts[name].fault or other.parts[name].fault]
        return {own.test_of[name] for name in faulty}

    @cached_property
    def comparable(self) -> set[str]:
        return {name for name in self._paired if self.own.test_of[name] not in self.unwatched}

    @cached_property
    def differing(self) -> set[str]:
        pairs = ((self.own.parts[name], self.other.parts[name]) for name in self.comparable)
        return {
            new.name for new, old in pairs if (new.results, new.state) != (old.results, old.state)
        }

    @cached_property
    def _paired(self) -> set[str]:
        """The parts of the tests that both sides ran to the same end, or that are broken."""
        own, other = self.own, self.other
        tests = {test for test in self.shared if own.outcome(test) == other.outcome(test)}
        tests |= self.broken
        return {name for name, test in own.test_of.items() if test in tests and name in other.parts}


def _counted_parts(hashes: _Hashes, examined: Examined) -> list[Part]:
    """Returns this tree's parts that were compared, or that the change can't have reached."""
    own = hashes.own
    unmatched = {name for name, answer in examined.answers.items() if answer.results is None}
    compared = hashes.comparable - unmatched
    return [
        own.parts[name]
        for name, test in own.test_of.items()
        if test in hashes.unreached or (name in compared and test not in examined.unstable)
    ]


def _tally(hashes: _Hashes, unstable: set[str], with_results: set[str]) -> Tests:
    own, other = hashes.own, hashes.other
    failing, passed_before = own.having(Outcome.FAILED), other.having(Outcome.PASSED)
    ran = own.having(Outcome.PASSED) | failing
    failed_before = (failing & other.having(Outcome.FAILED)) - hashes.edited
    failed = sorted(failing - failed_before - unstable)
    return Tests(
        compared=len((with_results & hashes.shared) - {NO_TEST}),
        unreached=len(hashes.unreached & ran),
        without_results=len((hashes.shared & ran) - with_results - unstable - hashes.unwatched),
        edited=_listed((hashes.edited | hashes.new) & ran),
        unstable=_listed(unstable),
        unwatched=_listed(hashes.unwatched),
        failed=tuple(_failed(own, test, is_compared=test in hashes.broken) for test in failed),
        failed_before=_listed(failed_before),
        skipped=_listed(own.having(Outcome.SKIPPED) & passed_before),
        gone=_listed(passed_before - set(own.reports)),
    )


def _notes(own: Observed, examined: Examined) -> tuple[str, ...]:
    notes = list(dict.fromkeys(part.fault for part in own.parts.values() if part.fault))
    if varying := [name for answer in examined.answers.values() for name in answer.varying]:
        calls = count(len(varying), "call")
        notes.append(f"{calls} set aside, for differing from run to run: {some(varying)}")
    return tuple(notes)


def _failed(observed: Observed, test: str, *, is_compared: bool) -> FailedTest:
    return FailedTest(test, observed.reports[test].message or "its process died", is_compared)


def _listed(tests: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(test for test in tests if test != NO_TEST))
