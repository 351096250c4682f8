"""The two tasks that compare a model's results with those on the base commit.

A worker on the base writes its weights, inputs and results into the job's `exchange` folder. Then a
worker on this tree reads them, and compares. Both run the model in eager.
"""

from pathlib import Path

from ...protocol import Message, Stage
from ..changes import compare, record
from ..changes.origins import Origins, find_origins
from ..changes.runs import Runs
from ..devices import open_base
from ..model.copies import Copies
from .assignment import Assignment


def record_base(work: Assignment) -> None:
    runs, origins = _prepare(work)
    record.record(runs, origins, Path(work.job.exchange))


def compare_with_base(work: Assignment) -> None:
    runs, origins = _prepare(work)
    change = compare.compare_with_base(
        runs, origins, Path(work.job.exchange), has_first_signature=work.job.has_first_signature
    )
    work.channel.send(Message(change=change))


def _prepare(work: Assignment) -> tuple[Runs, Origins | None]:
    """Builds the model, and returns the ways to run it, and where its weights and inputs come from.

    Their origins are None if both sides are known to have the same ones.
    """
    # The origins come first, so that only one build of a large model is ever held.
    origins = None
    if not work.job.has_same_weights:
        origins = find_origins(work.factory, work.case)
    copies = Copies.from_factory(work.factory, work.case, open_base(work.hardware))
    copies.keeps_dropout = True
    runs = Runs(
        work.factory,
        work.case,
        copies,
        announce=work.trial.enter,
        has_backward=work.job.has_backward,
        random_weights=origins.random_weights if origins else (),
    )
    work.trial.enter(Stage.REFERENCE)
    return runs, origins
