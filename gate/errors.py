"""Every error that a user can meet, with its exit code."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path


class ExitCode(IntEnum):
    PASSED = 0
    FAILED = 1
    BAD_INPUT = 2
    NO_EVIDENCE = 3


class GateError(Exception):
    """Shown without a traceback, so the message names the place, the cause and the remedy."""

    exit_code = ExitCode.BAD_INPUT


@dataclass(frozen=True, order=True)
class Fault:
    """One thing wrong in a file."""

    line: int
    cause: str


class InvalidFileError(GateError):
    """A spec or baseline that can't be used, with all its faults at once."""

    def __init__(self, path: Path, faults: Iterable[Fault]) -> None:
        self.path = path
        self.faults = sorted(set(faults))
        lines = [f"{path}:{fault.line}: {fault.cause}" for fault in self.faults]
        if len(lines) > 1:
            lines.insert(0, f"{path} has {len(lines)} faults:")
        super().__init__("\n".join(lines))


class FileAccessError(GateError):
    """A file that can't be read or written."""


class GitError(GateError):
    """A base that can't be found or checked out."""


class ActionError(GateError):
    """An input, an event or an install step that the action can't go on from."""


class NotAcceptableError(GateError):
    """A run that `accept` or `comment` refuses as a whole."""


class NothingSelectedError(GateError):
    exit_code = ExitCode.NO_EVIDENCE
