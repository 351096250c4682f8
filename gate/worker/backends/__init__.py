"""Backends turn a copy of the model into the candidate. A new one is a file and a table entry."""

from contextlib import suppress

from ... import records
from ...records import Case, Status
from ..failures import CaseFailed
from .base import Candidate
from .converted import Converted
from .inductor import Inductor

__all__ = ["Candidate", "Converted", "find", "preload"]

_BACKENDS: dict[str, type[Candidate]] = {"eager": Candidate, "inductor": Inductor}


def find(backend: records.Backend) -> type[Candidate]:
    if ":" in backend.use:
        return Converted
    if backend.use not in _BACKENDS:
        cause = f"this version of torchgate has no `{backend.use}` backend"
        raise CaseFailed(Status.UNAVAILABLE, cause)
    return _BACKENDS[backend.use]


def preload(case: Case) -> None:
    """Does in the fork server what each of a backend's workers would otherwise repeat."""
    with suppress(Exception):  # the worker meets the same error, and reports it with its case
        find(case.backend).preload()
