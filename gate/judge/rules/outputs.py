"""Findings about the reference's own results."""

from collections.abc import Iterator

from ...records import Effect, Finding, Kind
from ..evidence import Evidence
from .status import with_distance


def stored_outputs(evidence: Evidence) -> Iterator[Finding]:
    stored = evidence.measurement.stored_outputs
    if stored and stored.change:
        yield Finding(
            Kind.STORED_OUTPUTS,
            Effect.BLOCKS,
            with_distance(stored.change),
            stored.change.error,
            stored.change.allowed,
            detail="Eager's own results changed since they were accepted, through the model's "
            "code, its weights, its samples or torch.",
            acceptable=True,
        )
    elif stored and stored.has_other_weights:
        message = "other random weights than its stored outputs had, but the same function"
        yield Finding(Kind.STORED_OUTPUTS, Effect.INFORMS, message, acceptable=True)
    elif stored and not stored.found:
        message = "its outputs are not stored yet, so they were not compared"
        remedy = "Accept this run, and commit the outputs. Check that git doesn't ignore them."
        yield Finding(Kind.NEW, Effect.MISSING, message, remedy=remedy, acceptable=True, since=2)


def warnings(evidence: Evidence) -> Iterator[Finding]:
    for warning in evidence.measurement.warnings:
        yield Finding(Kind.WARNING, Effect.INFORMS, f"warning: {warning}")
