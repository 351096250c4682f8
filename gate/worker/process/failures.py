"""Turns whatever a worker raises into a `Failure`: a status, and a cause that users can read."""

import shlex
import sys
import traceback
from pathlib import Path

from ...protocol import Stage
from ...records import Failure, Status
from ...system.masking import mask

_WORKER_FOLDER = Path(__file__).parents[1]

# What the message of an error contains when memory has run out.
_OUT_OF_MEMORY_SIGNS = (
    "can't allocate memory",
    "not enough memory",
    "std::bad_alloc",
    "out of memory",  # accelerators
    "_ALLOC_FAILED",  # their libraries
    "RESOURCE_EXHAUSTED",  # XLA
    "Failed to allocate memory",  # ONNX Runtime
)
# A choice: so many characters of an error's message fit in a report. The log has the rest.
_MAX_MESSAGE_LENGTH = 500
_REPEATED_CALLS_REMEDY = (
    "The first calls worked, but timing repeats them many times. If the model's state fills up, "
    "reset it in each call, or use `checks: correctness`."
)


class CaseFailed(Exception):
    """A failure that we found ourselves, whose cause needs no traceback."""

    def __init__(self, status: Status, cause: str, remedy: str = "") -> None:
        super().__init__(cause)
        self.failure = Failure(status, cause, remedy=remedy)


class FailedAt(Exception):
    """Is raised `from` another error, to say in which call, such as "at the largest shapes"."""


def describe(error: BaseException, stage: Stage) -> Failure:
    """Returns the failure that an error means, given the stage of the work that raised it."""
    if isinstance(error, CaseFailed):
        return error.failure
    when = f"while {stage}"
    if isinstance(error, FailedAt) and error.__cause__:
        when += f" {error}"
        error = error.__cause__
    if "No space left on device" in str(error):  # no fault of the model's
        cause = f"the disk is full (while {stage})"
        return Failure(Status.NOT_RUN, cause, remedy="Free some space, and use `--resume`.")
    cause = f"{headline(error)} ({when})"
    if _is_out_of_memory(error):
        return Failure(Status.OOM, cause, remedy="", stage=stage)
    remedy = _REPEATED_CALLS_REMEDY if stage in (Stage.MEASURE, Stage.TIME) else ""
    return Failure(stage.failure_status, cause, remedy=remedy, stage=stage)


def print_traceback(error: BaseException) -> None:
    """Prints an error's traceback to the log, from the first frame that isn't the worker's."""
    if isinstance(error, FailedAt) and error.__cause__:
        error = error.__cause__
    start = error.__traceback__
    while start and Path(start.tb_frame.f_code.co_filename).is_relative_to(_WORKER_FOLDER):
        start = start.tb_next
    if start is None:  # all frames are ours, and so is the bug
        start = error.__traceback__
    traceback.print_exception(type(error), error, start, file=sys.__stderr__)


def pip_install(packages: str) -> str:
    """Returns the command that installs packages into this Python, quoted for a message."""
    return f"`{shlex.quote(sys.executable)} -m pip install {packages}`"


def headline(error: BaseException) -> str:
    """Returns an error's type and first paragraph on one line, with secrets masked."""
    # An exporter's own message is general advice, wrapped around the error that tells why.
    while type(error).__module__.startswith("torch.onnx") and error.__cause__:
        error = error.__cause__
    message = mask(str(error)).strip()
    first_paragraph = message.split("\n\n")[0]
    line = " ".join(first_paragraph.split())
    return f"{type(error).__name__}: {line[:_MAX_MESSAGE_LENGTH]}".removesuffix(": ")


def _is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return any(sign in str(error) for sign in _OUT_OF_MEMORY_SIGNS)
