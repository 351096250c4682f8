"""Words how much of a change ran while results were compared, and what of it went unchecked."""

from collections.abc import Sequence
from typing import NamedTuple

from ..records import Results, Run
from ..units import count

HEADING = "What this run did not check"
_MAX_STRETCHES = 20  # of one file. A choice: more would not fit a line or two


class Stretch(NamedTuple):
    """Consecutive lines of a file that did not run."""

    file: str
    first: int
    last: int

    def __str__(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first}-{self.last}"


def qualified(claims: str, run: Run) -> str:
    """Adds how many changed lines ran to a run's claims. If none did, sameness is no claim."""
    if not run.coverage or not run.is_coverage_known:
        return claims
    if run.is_unchecked:
        claims = claims.replace(Results.IDENTICAL, "not checked")
    if not run.coverage.changed:
        return claims
    where = " in this shard" if run.invocation.shard else ""
    separator = ". " if ". " in claims else "; "  # or it would seem to be about the last claim
    return separator.join(filter(None, (claims, f"{run.coverage}{where}")))


def unchecked(run: Run) -> list[str]:
    """Returns a line for each file that holds a part of the change which nothing ran or read."""
    if not _is_final(run):
        return []
    lines = []
    for name, numbers in run.coverage.missed.items() if run.coverage else ():
        lines.append(f"`{name}`: {_spelled(name, numbers)} did not run")
    for name, numbers in run.removals.missed.items() if run.removals else ():
        lines.append(f"`{name}`: code was removed at {_spelled(name, numbers)}, which did not run")
    return lines + [f"`{name}`: no case was seen to read it" for name in run.unread]


def missed_stretches(run: Run) -> list[Stretch]:
    """Returns the stretches of changed lines that did not run, the longest first."""
    if not run.coverage or not _is_final(run):
        return []
    found = [part for item in run.coverage.missed.items() for part in _stretches(*item)]
    return sorted(found, key=lambda stretch: stretch.first - stretch.last)


def _is_final(run: Run) -> bool:
    """Whether what was missed stays so. Another shard may yet run it."""
    return run.is_coverage_known and not run.invocation.shard


def _spelled(file: str, numbers: Sequence[int]) -> str:
    """Spells line numbers as "lines 3-5, 9"."""
    stretches = _stretches(file, numbers)
    text = ", ".join(map(str, stretches[:_MAX_STRETCHES]))
    if rest := sum(part.last - part.first + 1 for part in stretches[_MAX_STRETCHES:]):
        text += f" and {count(rest, 'other')}"
    return f"line {text}" if len(numbers) == 1 else f"lines {text}"


def _stretches(file: str, numbers: Sequence[int]) -> list[Stretch]:
    stretches: list[Stretch] = []
    for number in numbers:
        if stretches and stretches[-1].last == number - 1:
            stretches[-1] = stretches[-1]._replace(last=number)
        else:
            stretches.append(Stretch(file, number, number))
    return stretches
