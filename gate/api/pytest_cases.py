"""The plugin behind `pytest --torchgate SPEC`, which makes a test of each of the spec's cases.

The first test runs all the selected cases at once, and the others look up their results. Under
xdist, no process knows beforehand which tests it will get, so each test runs its own case.
"""

import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from ..commands.run import run_gate
from ..errors import GateError
from ..records import DEFAULT_OUT, CaseResult, Invocation, Run, Verdict
from ..report import shell, wording
from ..report.console import Console
from ..report.escaping import for_log
from ..store.project import Project
from ..units import lines


class SpecTests:
    def __init__(
        self, spec: str, base: str | None, ids: list[str], folder: Path, worker: str
    ) -> None:
        self._spec = spec
        self._base = base
        self._ids = ids
        self._folder = folder  # where pytest was started
        self._worker = worker  # xdist's name for this process, or empty without xdist
        self._run: Run | None = None

    @classmethod
    def from_config(cls, config: pytest.Config) -> "SpecTests":
        """Loads the spec that pytest's options name."""
        spec = config.getoption("torchgate")
        base = config.getoption("torchgate_base")
        if base == "":  # an unset variable must not switch the comparison off
            raise pytest.UsageError("`--torchgate-base` is empty. Name a commit.")
        try:
            ids = [case.id for case in Project.load(spec, None).spec.cases]
        except GateError as error:
            raise pytest.UsageError(str(error)) from None
        worker = getattr(config, "workerinput", {}).get("workerid", "")
        return cls(spec, base, ids, config.invocation_params.dir, worker)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """Adds the spec to whatever else the session collects."""
        report = yield
        if isinstance(collector, pytest.Session):
            path = self._folder / self._spec
            spec = _SpecFile.from_parent(collector, path=path, nodeid=self._spec)
            spec.tests = self
            spec.ids = self._ids
            report.result.append(spec)
        return report

    def judge(self, item: pytest.Item) -> None:
        """Ends a test with its case's verdict, after running the case if that is still to do."""
        if self._worker or not self._run:
            chosen = [item] if self._worker else item.session.items
            self._run = self._start([i.name for i in chosen if isinstance(i, _CaseTest)])
        if self._run.was_interrupted:
            raise KeyboardInterrupt
        result = next(result for result in self._run.cases if result.id == item.name)
        if result.verdict in (Verdict.FAIL, Verdict.ERROR):
            pytest.fail(_explanation(self._run, result), pytrace=False)
        if self._worker:  # an xdist worker has no say in the exit status, so the test fails
            problems = self._problems_of_the_run()
            if problems:
                pytest.fail(problems, pytrace=False)
        if result.verdict in (Verdict.PASS, Verdict.INCONCLUSIVE):
            for text in (*wording.undecided(result), *map(wording.told, wording.caveats(result))):
                item.warn(UserWarning(text))
        elif result.verdict is Verdict.KNOWN:
            pytest.xfail(lines(*map(wording.told, wording.news(result))))
        elif result.verdict is Verdict.SKIPPED:
            pytest.skip(lines(*map(wording.told, wording.news(result))))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._problems_of_the_run() and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if problems := self._problems_of_the_run():
            terminalreporter.section("torchgate fails the run as a whole", red=True)
            terminalreporter.line(problems)
        elif self._run and self._run.verdict is Verdict.INCONCLUSIVE:
            terminalreporter.section(wording.headline(self._run), yellow=True)

    def _start(self, ids: list[str]) -> Run:
        only = () if len(ids) == len(self._ids) else tuple(ids)
        out = str(Path(DEFAULT_OUT, self._worker))
        previous_folder = Path.cwd()  # another test may have changed it
        os.chdir(self._folder)
        try:
            return run_gate(Invocation(self._spec, out, only, base=self._base), Console())
        except GateError as error:
            raise pytest.fail.Exception(for_log(str(error)), pytrace=False) from None
        finally:
            os.chdir(previous_folder)

    def _problems_of_the_run(self) -> str:
        """Describes the problems that belong to no test, such as a missing baseline."""
        run = self._run
        if not run:
            return ""
        others = (result for result in run.cases if result.id not in self._ids)
        found = (f"{r.id}: {finding.message}" for r in others for finding in r.blocking)
        return for_log(lines(*wording.problems_of_run(run), *found))


class _SpecFile(pytest.File):
    tests: SpecTests
    ids: list[str]

    def collect(self) -> list["_CaseTest"]:
        return [_CaseTest.from_parent(self, name=case_id) for case_id in self.ids]


class _CaseTest(pytest.Item):
    parent: _SpecFile

    def runtest(self) -> None:
        self.parent.tests.judge(self)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def _explanation(run: Run, result: CaseResult) -> str:
    found = (lines(f.message, f.detail, f.remedy) for f in result.blocking)
    steps = (f"$ {step}" for step in shell.steps_by_case(run).get(result.id, ()))
    return for_log(lines(*found, result.measurement.log_tail, *steps))
