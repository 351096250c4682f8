"""Finds a project's tests in the current folder, for `init` to offer."""

from collections.abc import Iterable
from pathlib import Path

_FOLDERS = ("tests", "test")
_PATTERNS = ("test_*.py", "*_test.py")  # pytest's default for `python_files`
_DEPTH = 3  # a choice: it reaches `src/package/tests`, and ends before a data set's many folders


def command_for_tests() -> str | None:
    """Returns the command that runs the tests, or None if there are none."""
    for folder in _FOLDERS:
        if any(_has_test(Path(folder).rglob(pattern)) for pattern in _PATTERNS):
            return f"pytest {folder}"
    for depth in range(_DEPTH + 1):
        if any(_has_test(Path().glob("[!.]*/" * depth + pattern)) for pattern in _PATTERNS):
            return "pytest"
    return None


def _has_test(files: Iterable[Path]) -> bool:
    """Looks inside, since `test_model.py` is as often a script that evaluates a model."""
    return any(file.is_file() and b"def test" in file.read_bytes() for file in files)
