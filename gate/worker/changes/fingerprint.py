"""Settles the usual case from runs that are made anyway: nothing has changed at all."""

from ...records import Case, Fingerprint
from ...system.files import digest
from ..model.copies import Copy
from ..model.digests import digest_of
from ..model.snapshot import Snapshot, leaves
from .runs import compared
from .weights import checkpoint, named_tensors, ties


def before_running(copy: Copy) -> Fingerprint:
    inputs = digest_of(dict(leaves([sample.by_name for sample in copy.samples], "")))
    weights = digest_of(named_tensors(copy.model)), sorted(checkpoint(copy.model)), ties(copy.model)
    return Fingerprint(digest(weights)[:16], inputs, None)


def of_results(snapshots: list[Snapshot], copy: Copy, case: Case) -> str:
    known: dict[int, str] = {}
    seen = compared(snapshots, case, set(checkpoint(copy.model)))
    return digest([(s.role, s.moment, digest_of(s.leaves, known)) for s in seen], copy.dropout)[:16]
