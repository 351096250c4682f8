"""How much of a change ran while results were being compared with the base's."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Coverage:
    """Counts lines of the working tree, and lists those that did not run, by their files."""

    changed: int
    ran: int
    missed: dict[str, tuple[int, ...]]

    @classmethod
    def of(cls, changed: int, missed: dict[str, set[int]]) -> "Coverage":
        listed = {name: tuple(sorted(lines)) for name, lines in sorted(missed.items()) if lines}
        return cls(changed, changed - sum(map(len, listed.values())), listed)

    def __str__(self) -> str:
        noun = "line" if self.changed == 1 else "lines"
        return f"{self.ran} of {self.changed} changed {noun} ran"
