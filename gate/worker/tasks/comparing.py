"""The two halves of comparing results with the base's."""

from pathlib import Path

from ...protocol import Stage
from ..changes.compare import compare
from ..changes.record import record
from ..changes.runs import Runs
from .assignment import Assignment


def record_base(work: Assignment) -> None:
    record(_runs(work), Path(work.job.exchange), work.job.has_same_weights)


def compare_with_base(work: Assignment) -> None:
    work.send(change=compare(_runs(work), work.case, Path(work.job.exchange)))


def _runs(work: Assignment) -> Runs:
    runs = Runs(work.factory, work.case, work.hardware)
    work.trial.enter(Stage.REFERENCE)
    return runs
