"""Tells a project's tests from the code that they test, by their paths alone."""

import os
from fnmatch import fnmatchcase
from pathlib import PurePath

# pytest's `python_files` and its plugin file, and the `tests.py` that unittest discovers.
_TEST_FILES = ("test_*.py", "*_test.py", "conftest.py", "tests.py")
# A choice: `testing` is left out, since libraries ship code for their users under that name.
_TEST_FOLDERS = frozenset({"tests", "test"})


def is_test_file(path: str | os.PathLike[str]) -> bool:
    """Returns whether a path, relative to the repository's root, is part of the project's tests."""
    file = PurePath(path)
    if not _TEST_FOLDERS.isdisjoint(file.parent.parts):
        return True
    return any(fnmatchcase(file.name, pattern) for pattern in _TEST_FILES)
