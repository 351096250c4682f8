"""Tells from this tree's run which tests the change edits, and which it can't have reached."""

from collections.abc import Collection

from ...protocol.watching import NO_TEST, Outcome
from ...repo.reach import Reach
from .events import Observed


def edited_tests(own: Observed, reach: Reach) -> set[str]:
    # An edited helper that ran outside any test may have made the parameters of its whole file.
    files = {function.file for function in reach.test_functions_in(own.lines[NO_TEST])}
    return {
        test
        for test, report in own.reports.items()
        if report.file in files or reach.test_functions_in(own.lines[test])
    }


def unreached_tests(own: Observed, reach: Reach, changed_files: Collection[str]) -> set[str]:
    """Returns the tests that passed or were skipped, and provably did the same on the base."""
    if reach.has_doubt or reach.functions_in(own.lines[NO_TEST]):
        return set()
    reached = {test for test in own.reports if reach.functions_in(own.lines[test])}
    reached |= {own.test_of[name] for name, part in own.parts.items() if part.fault}
    if reach.in_code:
        reached |= set(own.reports) if NO_TEST in own.compiling else own.compiling
    # Only the base can tell whether a test of an edited file is new, or newly skipped.
    reached |= {test for test, report in own.reports.items() if report.file in changed_files}
    return set(own.reports) - reached - own.having(Outcome.FAILED)
