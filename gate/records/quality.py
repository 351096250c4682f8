"""Two sides' scores on the same examples."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PairedScores:
    """All that an interval needs. A difference is the candidate's score less the reference's."""

    examples: int
    reference: float  # the means
    candidate: float
    variance: float  # of the differences
    differing: int  # the examples that scored otherwise
    largest: float  # of the differences, in size
    spread: float  # from the lowest score to the highest
    is_final: bool = False  # there are no more examples
    seconds: float = 0.0
    are_other_examples: bool = False  # the reference made its own, and they differ


@dataclass(frozen=True)
class Similarity:
    """What an output achieved by a rule such as `cosine`."""

    path: str
    measure: str
    value: float
