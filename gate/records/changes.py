"""How a change's results compare with its base's."""

from dataclasses import dataclass

from .words import Results


@dataclass(frozen=True)
class Fingerprint:
    """Digests of what eager was given and did. Where both sides' agree, nothing more need run."""

    weights: str
    inputs: str
    results: str | None  # None where zeros may have hidden something


@dataclass(frozen=True)
class ResultsChange:
    answer: Results
    breaches: tuple[str, ...] = ()  # of the model's contract, each as a sentence
    difference: str = ""  # the first tensor that differs, with both values
    size: float | None = None  # its error, or for lost precision the factor by which that rose
    allowed: float | None = None
    culprit: str = ""  # the first submodule that differs, with its file and line
    is_bitwise: bool = True  # on the base's weights and inputs
    caveat: str = ""  # how fine the comparison was, where float64 could not run
    # What `accept` records: a few numbers that follow from all of this tree's results.
    sketch: tuple[float, ...] = ()
    resolution: float = 0.0
    given: str = ""  # a digest of the weights and inputs that they came from
