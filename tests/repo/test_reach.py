"""Which tests a change can reach, and which it edits."""

import pytest

from support import Project
from torchgate.protocol import Sources
from torchgate.repo.reach import Reach

CODE = """
    import functools
    SCALE = 2

    class Base:
        def size(self):
            return 1

    class Layer(Base):
        def size(self):
            return 2

        def forward(self, x):
            # doubled
            y = x + 1
            return y * SCALE

    @functools.cache
    def table():
        return [1]
"""
TESTS = """
    from lib import Layer, table
    ROWS = 3

    def test_rows():
        assert Layer().forward(ROWS)

    def test_table():
        assert table()
"""


@pytest.fixture
def reach_of(tmp_path):
    def reach_of(*edits):
        base, head = Project(tmp_path / "base"), Project(tmp_path / "head")
        for tree in (base, head):
            tree.write("lib.py", CODE)
            tree.write("test_lib.py", TESTS)
            tree.write("notes.md", "a")
            tree.write("config.json", "a")
        for edit in edits:
            head.edit(*edit)
        changed = tuple({name for name, *_ in edits})
        return Reach.of(Sources(str(base.folder), str(head.folder), changed, {}))

    return reach_of


def edited_tests(reach):
    return [
        found.name for found in reach.test_functions_in([("test_lib.py", n) for n in range(20)])
    ]


def test_an_edited_function_is_reached_by_its_body_and_not_by_its_definition(reach_of):
    reach = reach_of(("lib.py", "y * SCALE", "y / SCALE"), ("notes.md", "a", "b"))
    [function] = reach.functions_in([("lib.py", 14)])
    assert (function.name, function.edited, reach.has_doubt) == ("Layer.forward", 15, False)
    assert reach.functions_in([("lib.py", 12), ("lib.py", 10)]) == []


def test_comments_and_layout_reach_nothing(reach_of):
    reach = reach_of(("lib.py", "# doubled", '"""Doubles."""'), ("lib.py", "x + 1", "(x+1)"))
    assert (reach.functions, reach.has_doubt) == ((), False)


@pytest.mark.parametrize(
    "edit",
    [
        ("lib.py", "SCALE = 2", "SCALE = 3"),
        ("lib.py", "    def size(self):\n        return 2\n", ""),  # the inherited one takes over
        ("lib.py", "[1]", "[2]"),  # only the first test to use a cache would run it
        ("lib.py", "    def forward", "    @staticmethod\n    def forward"),
        ("lib.py", "import functools", "import functools("),
        ("config.json", "a", "b"),
    ],
)
def test_a_change_that_needs_no_edited_function_to_run_reaches_every_test(reach_of, edit):
    assert reach_of(edit).has_doubt


def test_a_test_is_edited_by_its_constant_but_not_by_following_a_rename(reach_of):
    assert edited_tests(reach_of(("test_lib.py", "ROWS = 3", "ROWS = 4"))) == ["test_rows"]
    assert edited_tests(reach_of(("test_lib.py", "table()\n", "Layer()\n"))) == ["test_table"]
    renames = [("lib.py", "forward", "call"), ("test_lib.py", "forward", "call")]
    assert edited_tests(reach_of(*renames)) == []


def test_an_acceptance_covers_the_edits_that_ran_and_no_further_one(reach_of):
    first, other = ("lib.py", "x + 1", "x + 2"), ("lib.py", "return 1", "return 0")
    ran = [("lib.py", 14)]
    accepted = reach_of(first).digests(ran)
    assert reach_of(first, other).digests(ran) == accepted
    assert reach_of(("lib.py", "x + 1", "x + 3")).digests(ran) != accepted
    assert reach_of(first, ("lib.py", "SCALE = 2", "SCALE = 3")).digests(ran) != accepted
    assert reach_of(first, ("config.json", "a", "b")).digests(ran) != accepted
