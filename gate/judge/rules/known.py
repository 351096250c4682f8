"""The spec's `known_failures`, which don't block for as long as they are the failure listed."""

from collections.abc import Iterator, Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from ...records import Effect, Finding, Kind, KnownFailure, ModelCase
from ..evidence import Evidence


def excuse(evidence: Evidence) -> KnownFailure | None:
    """Returns the entry for the case's failure, if every one of the failure's causes is listed."""
    failure = evidence.measurement.failure
    if not failure:
        return None
    entries = [
        known
        for known in _listed(evidence)
        if known.status is failure.status and not _why_lapsed(known, evidence)
    ]
    if all(_entry_for(cause, entries) for cause in failure.others):
        return _entry_for(failure.cause, entries)
    return None


def why_not_excused(evidence: Evidence) -> Iterator[str]:
    if excuse(evidence):
        return
    for known in _listed(evidence):
        reason = _why_lapsed(known, evidence) or "is not this failure, or not all of it"
        yield f"The known failure ({known.reason}) {reason}."


def now_passing(evidence: Evidence) -> Iterator[Finding]:
    for known in _listed(evidence):
        if _is_for_this_torch(known, evidence):
            message = f"passes, though listed in `known_failures` ({known.reason}). Remove it there"
            yield Finding(Kind.KNOWN_FAILURE, Effect.IMPROVES, message)


def _listed(evidence: Evidence) -> Sequence[KnownFailure]:
    return evidence.case.known_failures if isinstance(evidence.case, ModelCase) else ()


def _entry_for(cause: str, entries: Sequence[KnownFailure]) -> KnownFailure | None:
    for known in entries:
        if not known.match or any(text in cause for text in known.match):
            return known
    return None


def _why_lapsed(known: KnownFailure, evidence: Evidence) -> str | None:
    if known.expires and evidence.today.isoformat() > known.expires:
        return f"expired on {known.expires}"
    return None if _is_for_this_torch(known, evidence) else f"is only for torch {known.torch}"


def _is_for_this_torch(known: KnownFailure, evidence: Evidence) -> bool:
    if known.torch is None:
        return True
    environment = evidence.measurement.environment
    try:  # a nightly or a vendor's build counts as its release
        release = Version(environment.torch if environment else "").base_version
    except InvalidVersion:
        return False
    return release in SpecifierSet(known.torch)
