"""The two halves of comparing results with the base's."""

from pathlib import Path

from ...protocol import Stage
from ..changes import compare, record
from ..changes.origins import Origins, find_origins
from ..changes.runs import Runs
from ..devices import open_base
from ..model.copies import Copies
from .assignment import Assignment


def record_base(work: Assignment) -> None:
    record.record(*_prepare(work), Path(work.job.exchange))


def compare_with_base(work: Assignment) -> None:
    folder, has_first_signature = Path(work.job.exchange), work.job.has_first_signature
    work.send(change=compare.compare_with_base(*_prepare(work), folder, has_first_signature))


def _prepare(work: Assignment) -> tuple[Runs, Origins | None]:
    """The origins come first, so that only one build of a large model is ever held."""
    origins = None if work.job.has_same_weights else find_origins(work.factory, work.case)
    copies = Copies.from_factory(work.factory, work.case, open_base(work.hardware))
    copies.keeps_dropout = True
    runs = Runs(
        work.factory,
        work.case,
        copies,
        announce=work.trial.enter,
        has_backward=work.job.has_backward,
        random=origins.random_weights if origins else (),
    )
    work.trial.enter(Stage.REFERENCE)
    return runs, origins
