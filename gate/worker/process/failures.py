"""Turns whatever a worker raises into a failure."""

import shlex
import sys
import traceback
from pathlib import Path

from ...protocol import Stage
from ...records import Failure, Status
from ...system.masking import mask

_OUT_OF_MEMORY = (
    *("can't allocate memory", "not enough memory", "std::bad_alloc"),
    *("out of memory", "_ALLOC_FAILED"),  # accelerators and their libraries
    *("RESOURCE_EXHAUSTED", "Failed to allocate memory"),  # XLA and ONNX Runtime
)
_MAX_CAUSE = 500
_REPEATED_CALLS = (
    "The first calls worked, but timing repeats them many times. If the model's state fills up, "
    "reset it in each call, or use `checks: correctness`."
)


class CaseFailed(Exception):
    """A failure that we found ourselves, whose cause needs no traceback."""

    def __init__(self, status: Status, cause: str, remedy: str = "") -> None:
        super().__init__(cause)
        self.failure = Failure(status, cause, remedy=remedy)


class FailedAt(Exception):
    """Says with which inputs the error that caused it was raised."""


def describe(error: BaseException, stage: Stage) -> Failure:
    if isinstance(error, CaseFailed):
        return error.failure
    place = ""
    if isinstance(error, FailedAt) and error.__cause__:
        place, error = f" {error}", error.__cause__
    if "No space left on device" in str(error):  # no fault of the model's
        cause = f"the disk is full (while {stage})"
        return Failure(Status.NOT_RUN, cause, remedy="Free some space, and use `--resume`.")
    out_of_memory = (
        isinstance(error, MemoryError)
        or type(error).__name__ == "OutOfMemoryError"
        or any(sign in str(error) for sign in _OUT_OF_MEMORY)
    )
    remedy = _REPEATED_CALLS if stage in (Stage.MEASURE, Stage.TIME) and not out_of_memory else ""
    status = Status.OOM if out_of_memory else stage.failure_status
    return Failure(status, f"{headline(error)} (while {stage}{place})", remedy=remedy, stage=stage)


def print_traceback(error: BaseException) -> None:
    """From the first frame that isn't ours. If all of them are, the bug is ours: show them."""
    if isinstance(error, FailedAt) and error.__cause__:
        error = error.__cause__
    frames = error.__traceback__
    while frames and Path(frames.tb_frame.f_code.co_filename).is_relative_to(
        Path(__file__).parents[1]
    ):
        frames = frames.tb_next
    traceback.print_exception(
        type(error), error, frames or error.__traceback__, file=sys.__stderr__
    )


def pip_install(packages: str) -> str:
    return f"`{shlex.quote(sys.executable)} -m pip install {packages}`"


def headline(error: BaseException) -> str:
    # An exporter's own message is general advice, wrapped around the error that tells why.
    while type(error).__module__.startswith("torch.onnx") and error.__cause__:
        error = error.__cause__
    paragraph = " ".join(mask(str(error)).strip().split("\n\n")[0].split())
    return f"{type(error).__name__}: {paragraph[:_MAX_CAUSE]}".removesuffix(": ")
