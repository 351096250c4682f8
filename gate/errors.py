"""Every error that a user can meet, with its exit code."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

_MAX_SHOWN = 100  # faults of one file. A choice: nobody fixes more in one go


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
        lines = [f"{path}:{fault.line}: {fault.cause}" for fault in self.faults[:_MAX_SHOWN]]
        if len(lines) > 1:
            title = f"{path} has {len(self.faults)} faults"
            if len(self.faults) > _MAX_SHOWN:
                title += f", of which these are the first {_MAX_SHOWN}"
            lines.insert(0, f"{title}:")
        super().__init__("\n".join(lines))


class FileAccessError(GateError):
    """A file that can't be read or written."""


class DiskFullError(FileAccessError):
    exit_code = ExitCode.NO_EVIDENCE


class GitError(GateError):
    """A base that can't be found or checked out."""


class ActionError(GateError):
    """An input, an event or an install step that the action can't go on from."""


class NotAcceptableError(GateError):
    """A run that `accept` or `comment` refuses as a whole."""


class SelectionError(GateError):
    """A case or model that a command can't take."""


class BusyError(GateError):
    """A folder that another run is writing to."""


class NoEvidenceError(GateError):
    """A command that had all it asked for, and still reached no answer."""

    exit_code = ExitCode.NO_EVIDENCE


class BenchmarkError(RuntimeError):
    """A run of a sweep failed. For the Python API."""
