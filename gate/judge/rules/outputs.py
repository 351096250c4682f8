"""Findings about the eager model's outputs: against the stored ones, and the worker's doubts."""

from collections.abc import Iterator
from dataclasses import replace

from ...records import Effect, Finding, Gap, Kind
from ..evidence import Evidence
from ..findings import for_gap
from .status import with_distance


def stored_outputs(evidence: Evidence) -> Iterator[Finding]:
    stored = evidence.measurement.stored_outputs
    if not stored:
        return
    if stored.change:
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
    elif stored.has_other_weights:
        message = "other random weights than its stored outputs had, but the same function"
        yield Finding(Kind.STORED_OUTPUTS, Effect.INFORMS, message, acceptable=True)
    elif not stored.found:
        gap = Gap(
            "its outputs are not stored yet, so they were not compared",
            "Accept this run, and commit the outputs. Check that git doesn't ignore them.",
        )
        yield replace(for_gap(gap, Kind.NEW), acceptable=True)


def warnings(evidence: Evidence) -> Iterator[Finding]:
    for warning in evidence.measurement.warnings:
        yield Finding(Kind.WARNING, Effect.INFORMS, f"warning: {warning}")
