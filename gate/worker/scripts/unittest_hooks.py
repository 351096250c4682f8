"""Selects the tests of `python -m unittest`, and has the watcher record each by itself."""

import atexit
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ...protocol.watching import Event, Outcome, TestReport

if TYPE_CHECKING:
    from .watcher import Watcher

_MAX_MESSAGE = 300  # characters. A choice: a line or two of a report


def install(watcher: "Watcher", unittest: ModuleType) -> None:
    """Wraps the running of a test and of a class's set-up. Under pytest, neither does anything."""
    run_test = unittest.TestCase.run
    set_up_class = unittest.TestSuite._handleClassSetUp
    selection = watcher.watch.selection
    only = None if selection.only is None else set(selection.only)
    without = set(selection.without)

    def run(case: Any, result: Any = None) -> Any:
        if result is None or not watcher.become_test_runner():
            return run_test(case, result)
        test = case.id()
        if not selection.is_in_shard(test):
            return result
        watcher.write(Event(collected=(test,)))
        if test in without or (only is not None and test not in only):
            return result
        with _reporting(watcher, case, result), watcher.testing(test), watcher.tracing():
            return run_test(case, result)

    def handle_class_set_up(suite: Any, case: Any, result: Any) -> None:
        is_new_class = type(case) is not getattr(result, "_previousTestClass", None)
        if is_new_class and watcher.become_test_runner():
            watcher.seeds.seed_for(type(case).__qualname__)
            atexit.unregister(finish)
            atexit.register(finish)
        errors = len(result.errors)
        set_up_class(suite, case, result)
        for holder, traceback in result.errors[errors:]:  # its tests will not run
            report = TestReport(str(holder), Outcome.FAILED, _last_line(traceback))
            watcher.write(Event(report.id, collected=(report.id,), report=report))

    def finish() -> None:
        watcher.write(Event(has_finished=True))

    unittest.TestCase.run = run
    unittest.TestSuite._handleClassSetUp = handle_class_set_up


@contextmanager
def _reporting(watcher: "Watcher", case: Any, result: Any) -> Iterator[None]:
    """Reports a test's start, and then what it added to the runner's result."""
    test = case.id()
    module_file = getattr(sys.modules.get(type(case).__module__), "__file__", None)
    file = watcher.tracer.name_in_tree(module_file or "")
    watcher.write(Event(test, report=TestReport(test, Outcome.RUNNING, file=file)))
    errors, failures = len(result.errors), len(result.failures)
    skips = len(result.skipped) + len(result.expectedFailures)
    yield
    problems = [*result.errors[errors:], *result.failures[failures:]]
    if problems:
        _, traceback = problems[0]
        report = TestReport(test, Outcome.FAILED, _last_line(traceback), file)
    elif len(result.skipped) + len(result.expectedFailures) > skips:
        report = TestReport(test, Outcome.SKIPPED, file=file)
    else:
        report = TestReport(test, Outcome.PASSED, file=file)
    watcher.write(Event(test, report=report))


def _last_line(traceback: str) -> str:
    return traceback.strip().rpartition("\n")[2][:_MAX_MESSAGE]
