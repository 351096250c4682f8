"""Runs the tests that differ again, sets aside those that vary, and has the rest examined."""

import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...protocol.watching import (
    NO_TEST,
    Answer,
    Examination,
    Outcome,
    Part,
    Pass,
    Passes,
    Selection,
)
from ...records import Results, Status, codec
from ...repo.reach import Reach
from ...system.files import write_text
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
class Examined:
    answers: dict[str, Answer] = field(default_factory=dict)  # by part
    unstable: set[str] = field(default_factory=set)  # the tests that differ from themselves


@dataclass(frozen=True)
class _Passes:
    """One side's passes over the tests that differ."""

    first: Observed  # the one over all tests
    values: Observed
    repeats: list[Observed]
    exact: Observed

    def folders(self, *, is_script: bool) -> Passes:
        again = str(self.repeats[0].folder) if is_script else ""
        return Passes(str(self.values.folder), str(self.exact.folder), again)

    @property
    def native(self) -> list[Observed]:
        return [self.first, self.values, *self.repeats]


@dataclass(frozen=True)
class Reruns:
    head: ScriptSide
    base: ScriptSide
    reach: Reach
    own: Observed  # this tree's hashes
    other: Observed  # the base's

    async def examine(self, parts: set[str], broken: set[str]) -> Examined:
        """Takes the parts whose hashes differ, and the tests that only this tree fails."""
        test_of, is_script = self.own.test_of, not self.own.reports
        selection = self._selection({test_of[name] for name in parts} | broken)
        base = await self._rerun(self.base, self.other, selection)
        head = await self._rerun(self.head, self.own, selection)

        found = Examined(unstable={test for test in broken if _fails_by_chance(test, base, head)})
        for name in parts:
            if test_of[name] != NO_TEST and _varies(name, base, head, lambda part: part.results):
                found.unstable.add(test_of[name])
        steady = sorted(name for name in parts if test_of[name] not in found.unstable)
        folders = head.folders(is_script=is_script), base.folders(is_script=is_script)
        for answer in await self._answers(
            Examination(tuple(steady), *folders, self.reach.functions)
        ):
            is_state_of_test = answer.is_state and not is_script
            if is_state_of_test and _varies(answer.part, base, head, lambda part: part.state):
                found.unstable.add(test_of[answer.part])
            else:
                found.answers[answer.part] = answer
        found.answers |= await self._answers_by_recipe(found.answers)
        return found

    def _selection(self, tests: Iterable[str]) -> Selection:
        edited: dict[str, tuple[str, ...]] = {}
        for function in self.reach.functions:
            edited[function.file] = (*edited.get(function.file, ()), function.name)
        traces_all = self.reach.has_doubt or self.base.has_other_python
        return Selection(only=tuple(tests), edited=edited, traces_all=traces_all)

    async def _rerun(self, side: ScriptSide, first: Observed, selection: Selection) -> _Passes:
        if not self.own.reports:  # a script's calls that vary are set aside one by one
            repeats = [Pass.VALUES] if side.is_base else []
        else:
            repeats = [Pass.HASHES] * (_REPEATS if side.case.runs_pytest else 1)
        *native, exact = await side.observe_each([Pass.VALUES, *repeats, Pass.EXACT], selection)
        return _Passes(first, native[0], native[1:] or native, exact)

    async def _answers_by_recipe(self, answers: dict[str, Answer]) -> dict[str, Answer]:
        """Answers again where draws may be the cause, with none that depends on their order."""
        parts = [
            name
            for name, answer in answers.items()
            if answer.may_be_other_draws and answer.results is Results.CHANGED
        ]
        if not parts:
            return {}
        selection = self._selection({self.own.test_of[name] for name in parts})
        try:
            base = await self.base.observe(Pass.RECIPES, selection)
            head = await self.head.observe(Pass.RECIPES, selection)
        except RunFailedError:  # then nothing proves the difference harmless
            return {}
        # On other weights a test may stop early, and what it then doesn't reach isn't proved.
        whole = [name for name in parts if _size(head, name) == _size(self.own, name)]
        folders = [Passes(str(run.folder), str(run.folder)) for run in (head, base)]
        examination = Examination(
            tuple(whole), folders[0], folders[1], self.reach.functions, is_by_recipe=True
        )
        revised = {}
        for answer in await self._answers(examination):
            if answer.results in (Results.IDENTICAL, Results.ROUNDING):
                revised[answer.part] = Answer(answer.part, Results.OTHER_WEIGHTS)
            elif answer.culprit not in (None, answers[answer.part].culprit):
                # The first difference was only the order of draws, and hid the real one.
                revised[answer.part] = replace(answer, varying=answers[answer.part].varying)
        return revised

    async def _answers(self, examination: Examination) -> list[Answer]:
        if not examination.parts:
            return []
        head = self.head
        folder = Path(tempfile.mkdtemp(dir=head.tree.cache))
        order, answers = folder / "examination.json", folder / "answers.jsonl"
        write_text(order, codec.dumps(examination))
        command = [head.python, str(STARTUP), str(order), str(answers)]
        sinks = head.log.write, head.log.write
        seconds = head.case.timeout * len(examination.parts)
        run = await run_script_async(command, seconds, variables_for(threads=1), sinks, folder)
        if run.failure:
            cause = f"the two sides' results could not be examined: {run.failure}"
            remedy = "Please report this as a bug, with the log."
            raise RunFailedError(Status.NOT_RUN, cause, remedy)
        return [codec.loads(Answer, line) for line in answers.read_bytes().splitlines()]


def _fails_by_chance(test: str, base: _Passes, head: _Passes) -> bool:
    """Tells whether a test that failed ever passes in this tree, or ever fails on the base."""
    return (
        head.values.outcome(test) is not Outcome.FAILED
        or any(run.outcome(test) is Outcome.PASSED for run in head.repeats)
        or any(run.outcome(test) is Outcome.FAILED for run in base.native)
    )


def _varies(name: str, base: _Passes, head: _Passes, hash_of: Callable[[Part], str]) -> bool:
    """Tells whether a hash differs between two processes of the base, or is ever the other side's.

    A repeat within one process may well differ from the first time, as where a cache is filled.
    """

    def hashes(side: _Passes) -> list[str | None]:
        return [hash_of(run.parts[name]) if name in run.parts else None for run in side.native]

    before, now = hashes(base), hashes(head)
    if before[0] != before[1]:
        return True
    return before[0] != now[0] and (before[0] in now or now[0] in before)


def _size(observed: Observed, part: str) -> int:
    return observed.parts[part].values if part in observed.parts else -1
