"""A pytest plugin that selects the tests, and has the watcher record each by itself.

The controller names it in `PYTEST_PLUGINS`, so xdist's workers load it too.
"""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

from ...protocol.watching import Event, Outcome, TestReport
from .watcher import Watcher, current

_MAX_MESSAGE = 300  # characters. A choice: a line or two of a report
# Other plugins' options that would make two runs differ, end one early, or take over the tracing.
_OVERRIDES = {
    "maxfail": 0,
    "randomly_seed": 0,
    "random_order_seed": "0",
    "no_cov": True,
    "lf": False,
    "stepwise": False,
}
# For a few tests that run again: no xdist, and the kind of traceback that is quickest to write.
_AGAIN = {"numprocesses": 0, "dist": "no", "tx": [], "tbstyle": "native"}

_Wrapper = Generator[None, Any, None]


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> _Wrapper:
    if current().kind.records_calls:
        early_config.known_args_namespace.no_cov = True  # pytest-cov starts this early
    yield


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> _Wrapper:
    watcher = current()
    if watcher.become_test_runner():
        _set_options(config, _OVERRIDES)
        if watcher.watch.selection.only is not None:
            _set_options(config, _AGAIN)
        if watcher.watch.is_base:  # it may lack what the change adds
            _leave_out_missing_paths(config)
        config.pluginmanager.register(_Session(watcher))
    yield


def _set_options(config: pytest.Config, values: dict[str, Any]) -> None:
    for name, value in values.items():
        if hasattr(config.option, name):
            setattr(config.option, name, value)


def _leave_out_missing_paths(config: pytest.Config) -> None:
    if not config.option.pyargs:
        config.args = [word for word in config.args if Path(word.partition("::")[0]).exists()]


class _Session:
    """The hooks of a session that is watched."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._reports: list[pytest.TestReport] | None = None  # of the running test
        self._lines_by_fixture: dict[str, set[tuple[str, int]]] = {}

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.Module):  # its parameters may be random
            self._watcher.seeds.seed_for(collector.nodeid)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            last_line = report.longreprtext.strip().rpartition("\n")[2].removeprefix("E ").strip()
            self._watcher.write(Event(report.nodeid, uncollected=last_line[:_MAX_MESSAGE]))

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        selection = self._watcher.watch.selection
        by_id = {self._id(item): item for item in items}
        in_shard = [test for test in by_id if selection.is_in_shard(test)]
        self._watcher.write(Event(collected=tuple(in_shard)))
        wanted = set(in_shard if selection.only is None else selection.only)
        wanted -= set(selection.without)
        items[:] = [item for item in items if self._id(item) in wanted]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> _Wrapper:
        """Makes the further passes in this process, which saves starting it again."""
        self._watcher.tracer.stop()  # from here on, only the tests' own code is traced
        yield
        failures = session.testsfailed
        _, *further = self._watcher.watch.passes
        for folder in further:
            self._watcher.begin_pass(folder)
            successors = [*session.items[1:], None]
            for item, successor in zip(session.items, successors, strict=False):
                item.ihook.pytest_runtest_protocol(item=item, nextitem=successor)
            self._watcher.write(Event(has_finished=True))
        session.testsfailed = failures  # the exit code speaks of the first pass alone
        self._watcher.begin_pass(next(iter(self._watcher.watch.passes)))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> _Wrapper:
        watcher, test = self._watcher, self._id(item)
        file = watcher.tracer.name_in_tree(str(item.path))
        watcher.write(Event(test, report=TestReport(test, Outcome.RUNNING, file=file)))
        self._reports = []
        with watcher.testing(test):
            yield
            for name in getattr(item, "fixturenames", ()):
                watcher.lines |= self._lines_by_fixture.get(name, set())
        outcome, message = _outcome(self._reports)
        self._reports = None
        watcher.write(Event(test, report=TestReport(test, outcome, message, file)))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._reports is not None:  # xdist's controller hears of tests that it doesn't run
            self._reports.append(report)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self) -> _Wrapper:
        with self._watcher.tracing():
            yield

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> _Wrapper:
        if fixturedef.scope == "function":
            with self._watcher.tracing():
                yield
        else:
            with self._shared(fixturedef.argname, request), self._watcher.tracing():
                yield

    def pytest_sessionfinish(self) -> None:
        self._watcher.write(Event(has_finished=True))

    @contextmanager
    def _shared(self, fixture: str, request: Any) -> Iterator[None]:
        """Records a fixture that outlives its test by itself, whichever test needs it first."""
        watcher = self._watcher
        name = f"{request.node.nodeid}::{fixture}[{request.param_index}]".lstrip(":")
        own_lines, watcher.lines = watcher.lines, set()
        try:
            with watcher.seeds.set_aside(name), watcher.recording(f"fixture {name}"):
                yield
        finally:
            self._lines_by_fixture.setdefault(fixture, set()).update(watcher.lines)
            watcher.lines |= own_lines

    def _id(self, item: pytest.Item) -> str:
        """Returns a test's id without the tree's path, which a parameter may hold."""
        return item.nodeid.replace(f"{self._watcher.watch.tree}/", "")


def _outcome(reports: list[pytest.TestReport]) -> tuple[Outcome, str]:
    for report in reports:
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            text = crash.message if crash else report.longreprtext
            return Outcome.FAILED, " ".join(text.split())[:_MAX_MESSAGE]
    is_skipped = any(report.skipped for report in reports if type(report) is pytest.TestReport)
    return Outcome.SKIPPED if is_skipped else Outcome.PASSED, ""
