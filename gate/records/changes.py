"""How a change's results compare with its base's."""

from dataclasses import dataclass

from .words import Results


@dataclass(frozen=True)
class Upgrade:
    """A package whose version differs between the base and this tree. One that is absent has ""."""

    name: str
    before: str
    now: str

    def __str__(self) -> str:
        if not self.before:
            return f"adding {self.name} {self.now}"
        if not self.now:
            return f"removing {self.name} {self.before}"
        return f"{self.name} {self.before} → {self.now}"


@dataclass(frozen=True)
class Fingerprint:
    """Digests of what the eager model was given and what it did.

    Where the two commits' fingerprints are equal, their results are identical, and nothing more
    needs to run.
    """

    weights: str
    inputs: str
    results: str | None  # None where constant weights may have hidden a difference
    no_backward: str = ""  # why its backward pass could not run


@dataclass(frozen=True)
class Signature:
    """A short summary of this tree's results, by which `accept` records one particular change."""

    exact: str  # a digest of forms, integers and infinities
    given: str  # a digest of the weights and inputs that the numbers came from
    numbers: tuple[float, ...]  # random projections of all floating tensors
    tensors: int  # how many tensors went into the projections
    resolution: float  # how far rounding in one tensor may move the projections
    error: float  # the worst error of the run in the case's dtype, against the float64 run
    module_error: float = 0.0  # the worst such error of a single submodule


@dataclass(frozen=True)
class LayerError:
    """About how far one submodule's output is from the base's, relative to its norm."""

    path: str  # empty for the model itself
    error: float


@dataclass(frozen=True)
class ResultsChange:
    answer: Results
    breaches: tuple[str, ...] = ()  # of the model's contract, each as a sentence
    causes: tuple[str, ...] = ()  # changes in the weights or the inputs, each as a sentence
    difference: str = ""  # the first tensor that differs, with both values
    size: float | None = None  # its error, or for lost precision the factor by which that rose
    allowed: float | None = None  # the largest `size` that passes
    culprit: str = ""  # the first submodule that differs, with its file and line
    depth: tuple[LayerError, ...] = ()  # in the order in which the submodules return
    is_bitwise: bool = True  # whether the bits are the same, given the base's weights and inputs
    caveat: str = ""  # how fine the comparison was, where it could not all be in float64
    no_backward: str = ""  # why no backward pass was compared
    signature: Signature | None = None
    # The first form of signature, worked out only where the baseline holds one to check.
    sketch: tuple[float, ...] = ()  # its random projections, under the name that results store
    sketched_breaches: int | None = None  # how many of `breaches` it covers, if not all
    resolution: float = 0.0
    given: str = ""

    @property
    def is_worse(self) -> bool:
        return self.answer in (Results.CHANGED, Results.LESS_PRECISE)
