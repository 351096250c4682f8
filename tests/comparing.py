"""Both halves of the comparison with the base, in this process."""

import gc
import tempfile
from pathlib import Path

from support import make_case
from torchgate.records import Results
from torchgate.worker.changes.compare import compare_with_base
from torchgate.worker.changes.origins import find_origins
from torchgate.worker.changes.record import record
from torchgate.worker.changes.runs import Runs
from torchgate.worker.changes.stored import compare_and_save
from torchgate.worker.devices import Hardware
from torchgate.worker.model.copies import Copies
from torchgate.worker.tasks.trial import Trial

gc.freeze()  # as a worker does, or each collection would walk all of torch

PASSING = (Results.IDENTICAL, Results.ROUNDING, Results.OTHER_WEIGHTS)


def change(base, head, has_first_signature=False, **settings):
    """Also checks that the quick way, by fingerprints, would not have missed a difference."""
    case = make_case(use="eager", **settings)
    before, now = (fingerprint(factory, case) for factory in (base, head))
    is_same = (before.weights, before.inputs) == (now.weights, now.inputs)
    needs_origins = has_first_signature or not is_same
    with tempfile.TemporaryDirectory() as folder:
        record(*_side(base, case, needs_origins), Path(folder))
        runs, origins = _side(head, case, needs_origins)
        found = compare_with_base(
            runs, origins, Path(folder), has_first_signature=has_first_signature
        )
    assert before != now or not now.results or (found.is_bitwise and passes(found))
    return found


def against_stored(factory, stored, new):
    case = make_case(use="eager")
    return compare_and_save(
        factory, Copies.from_factory(factory, case, Hardware(case.device)), case, stored, new
    )


def passes(found):
    return found.answer in PASSING and not found.breaches


def fingerprint(factory, case):
    trial = Trial(case, checked=False, announce=lambda stage: None, fingerprinted=True)
    trial.run_reference(factory, Hardware(case.device))
    return trial.measurement.fingerprint


def _side(factory, case, needs_origins):
    origins = find_origins(factory, case) if needs_origins else None
    copies = Copies.from_factory(factory, case, Hardware(case.device))
    copies.keeps_dropout = True
    random_weights = origins.random_weights if origins else ()
    return Runs(factory, case, copies, random_weights=random_weights), origins
