"""The one record of missing evidence, for a case or for a whole run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Gap:
    """Something that was asked for and not done. It ends the run with exit code 3."""

    cause: str
    remedy: str = ""
    # Nothing could have supplied it, as when the base lacks a new model. Then it is only shown.
    is_expected: bool = False

    def __str__(self) -> str:
        stop = "" if self.cause.endswith((".", "?")) else "."
        return f"{self.cause}{stop} {self.remedy}".rstrip()
