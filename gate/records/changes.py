"""How a change's results compare with its base's."""

from dataclasses import dataclass

from .words import Results


@dataclass(frozen=True)
class Fingerprint:
    """Digests of what eager was given and did. Where both sides' agree, nothing more need run."""

    weights: str
    inputs: str
    results: str | None  # None where zeros may have hidden something
    no_backward: str = ""  # why its backward pass could not run


@dataclass(frozen=True)
class Signature:
    """All of this tree's results that were compared, as `accept` records them."""

    exact: str  # a digest of forms, integers and infinities
    given: str  # a digest of the weights and inputs that the numbers came from
    numbers: tuple[float, ...]  # random projections of the floats
    tensors: int  # how many went into those
    resolution: float  # by which each tensor may move them
    error: float  # the worst of the case's own dtype, against the wide run
    module_error: float = 0.0  # likewise, of a single submodule


@dataclass(frozen=True)
class ResultsChange:
    answer: Results
    breaches: tuple[str, ...] = ()  # of the model's contract, each as a sentence
    causes: tuple[str, ...] = ()  # in the weights or the inputs, each as a sentence
    difference: str = ""  # the first tensor that differs, with both values
    size: float | None = None  # its error, or for lost precision the factor by which that rose
    allowed: float | None = None
    culprit: str = ""  # the first submodule that differs, with its file and line
    is_bitwise: bool = True  # on the base's weights and inputs
    caveat: str = ""  # how fine the comparison was, where float32 took part
    no_backward: str = ""  # why no backward pass was compared
    signature: Signature | None = None
    # To check the first form of acceptance, where the baseline holds one.
    sketch: tuple[float, ...] = ()
    sketched_breaches: int | None = None  # how many of `breaches` it knows of, if not all
    resolution: float = 0.0
    given: str = ""
