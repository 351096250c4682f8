"""Known failures: shown but not blocking, for as long as they are the failure that was listed."""

from collections.abc import Iterator

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from ...records import Effect, Finding, Kind, KnownFailure
from ..evidence import Evidence


def excuse(evidence: Evidence) -> KnownFailure | None:
    """The entry for the case's failure, if every one of its causes is listed."""
    if not (failure := evidence.measurement.failure):
        return None
    entries = [
        known
        for known in evidence.case.known_failures
        if known.status is failure.status and not _lapse(known, evidence)
    ]
    matches = [
        next((known for known in entries if _matches(known, cause)), None)
        for cause in (failure.cause, *failure.others)
    ]
    return matches[0] if all(matches) else None


def why_not_excused(evidence: Evidence) -> Iterator[str]:
    for known in () if excuse(evidence) else evidence.case.known_failures:
        reason = _lapse(known, evidence) or "is not this failure, or not all of it"
        yield f"The known failure ({known.reason}) {reason}."


def now_passing(evidence: Evidence) -> Iterator[Finding]:
    for known in evidence.case.known_failures:
        if _is_for_this_torch(known, evidence):
            message = f"passes, though listed in `known_failures` ({known.reason}). Remove it there"
            yield Finding(Kind.KNOWN_FAILURE, Effect.IMPROVES, message)


def _matches(known: KnownFailure, cause: str) -> bool:
    return not known.match or any(text in cause for text in known.match)


def _lapse(known: KnownFailure, evidence: Evidence) -> str | None:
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
