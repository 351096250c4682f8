"""Which lines a change counts, and which of them ran. The code really runs, under the watcher."""

import runpy
import sys
import textwrap
import threading

import pytest

from torchgate.protocol import Sources
from torchgate.repo.edits import find_edits
from torchgate.repo.statements import that_ran
from torchgate.suites import is_test_file
from torchgate.worker.process.lines import LineWatcher

LIBRARY = '''
    """A library."""
    from math import floor as whole
    from typing import TYPE_CHECKING

    __all__ = ["main"]
    SCALE = 2
    DOUBLE = 2 * SCALE
    SPARE = 3
    ELSEWHERE = 4

    class Used:
        size = 5
        def __init__(self):
            self.items = []
        def extra(self):
            return 0

    class Unused:
        size = 6
        def __init__(self):
            self.others = []
        def more(self):
            return 0

    def idle(x, shift=7):
        x = x + SPARE
        x = x - shift
        return x

    def brief(x): return x + 8

    def main(x=1, rare=False):
        Used()
        if rare:
            x = x + 9
        x = x * DOUBLE
        y = (
            x + 10
            if not rare
            else x + 11
        )
        return max(
            whole(y),
            12,
        )
'''
NEW_FUNCTION = '''
    import os
    __all__ = ["main", "fresh"]
    LIMIT = 1
    def fresh(x):
        """Is never called."""
        return os.sep * LIMIT
    if TYPE_CHECKING:
        Alias = int
'''


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))


def edits_between(folder, before, now):
    write(folder / "base", before)
    write(folder / "head", now)
    sources = Sources(str(folder / "base"), str(folder / "head"), tuple(before | now), {})
    return sources, find_edits(sources)


def outcomes(folder, text, name="lib.py"):
    """Runs `main`, and tells for each changed line and each place of a removal whether it ran."""
    sources, edits = edits_between(folder, {"lib.py": LIBRARY}, {name: text})
    watcher = LineWatcher.of_change(sources)
    with watcher.watching():
        runpy.run_path(str(folder / "head" / name))["main"]()
    ran = that_ran(edits[name].statements, watcher.ran[name])
    lines = text.splitlines()
    return [
        {lines[item.line - 1].strip(): item in ran for item in items}
        for items in (edits[name].changed, edits[name].at_removals)
    ]


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("x * DOUBLE", "DOUBLE * x", {"x = DOUBLE * x": True}),
        ("x + 9", "x - 9", {"x = x - 9": False}),
        ("x + 10", "x - 10", {"x - 10": True}),
        ("x + 11", "x - 11", {"else x - 11": False}),
        ("12,", "13,", {"return max(": True}),
        ("        x = x * DOUBLE", "            x = x * DOUBLE", {"x = x * DOUBLE": False}),
        ("x=1", "x=2", {"def main(x=2, rare=False):": True}),
        ("shift=7", "shift=8", {"def idle(x, shift=8):": False}),
        ("def idle", "def lazy", {"def lazy(x, shift=7):": False}),
        ("x + 8", "x - 8", {"def brief(x): return x - 8": False}),
        ("SCALE = 2", "SCALE = 1", {"SCALE = 1": True}),
        ("SPARE = 3", "SPARE = 1", {"SPARE = 1": False}),
        ("ELSEWHERE = 4", "ELSEWHERE = 1", {"ELSEWHERE = 1": True}),
        ("size = 5", "size = 1", {"size = 1": True}),
        ("size = 6", "size = 1", {"size = 1": False}),
        ("floor as", "ceil as", {"from math import ceil as whole": True}),
        (
            '    __all__ = ["main"]',
            NEW_FUNCTION,
            {"LIMIT = 1": False, "return os.sep * LIMIT": False},
        ),
        ("A library.", "A good library.", {}),
        ("x = x + SPARE", "x: int = (\n      x + SPARE)  # the same", {}),
        ("def idle(x, shift=7):", "def idle(x: int, shift: int = 7) -> int:", {}),
    ],
)
def test_only_edited_code_counts_and_importing_it_is_not_running_it(tmp_path, old, new, changed):
    assert old in LIBRARY
    assert outcomes(tmp_path, LIBRARY.replace(old, new))[0] == changed


@pytest.mark.parametrize(
    ("removed", "places"),
    [
        ("        Used()\n", {"if rare:": True}),
        ("        x = x - shift\n", {"return x": False}),
        ("        def extra(self):\n            return 0\n", {"class Used:": True}),
        ("        def more(self):\n            return 0\n", {"class Unused:": False}),
        ("    def brief(x): return x + 8\n", {}),
        ("    ELSEWHERE = 4\n", {}),
    ],
)
def test_a_removal_is_checked_where_the_code_was(tmp_path, removed, places):
    assert removed in LIBRARY
    assert outcomes(tmp_path, LIBRARY.replace(removed, "")) == [{}, places]


def test_a_renamed_file_counts_by_its_edits(tmp_path):
    moved = outcomes(tmp_path, LIBRARY.replace("x + 9", "x - 9"), "moved/library.py")
    assert moved == [{"x = x - 9": False}, {}]


def test_a_file_that_cannot_be_parsed_counts_by_its_lines(tmp_path):
    before, now = {"new.py": "a = 1\n"}, {"new.py": "a = 1\n# why\n\nlazy syntax of tomorrow\n"}
    _, edits = edits_between(tmp_path, before, now | {"tests/helper.py": "b = 2\n"})
    assert {name: [item.line for item in edits[name].changed] for name in edits} == {"new.py": [4]}


def test_tests_are_told_by_their_paths():
    tests = ["test_a.py", "a/b_test.py", "conftest.py", "a/tests/b/util.py", "test/util.py"]
    assert all(map(is_test_file, tests))
    assert not any(map(is_test_file, ["a/testing/util.py", "latest.py", "contest/a.py"]))


def test_an_installed_copy_is_followed_and_a_thread_is_let_go_afterwards(tmp_path):
    text = (
        "def work(go):\n    go.wait()\n    go.wait()\n    import sys\n    return sys.gettrace()\n"
    )
    write(tmp_path, {"src/lib.py": text, "site-packages/lib.py": text, "other/lib.py": text})
    go, tracers, own = threading.Event(), [], sys.gettrace()
    watcher = LineWatcher(tmp_path, ["src/lib.py"])
    other, installed = (
        runpy.run_path(str(tmp_path / name / "lib.py"))["work"]
        for name in ("other", "site-packages")
    )
    done = threading.Event()
    done.set()
    with watcher.watching():
        other(done)
        assert not watcher.ran
        thread = threading.Thread(target=lambda: tracers.append(installed(go)))
        thread.start()
        while not watcher.ran:
            thread.join(0.01)
    go.set()
    thread.join()
    assert (watcher.ran, tracers, sys.gettrace()) == ({"src/lib.py": (2,)}, [None], own)
