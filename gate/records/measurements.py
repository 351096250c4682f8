"""What was observed while a case ran, before any of it is judged.

The reference is the model in eager, and the candidate is the model on the case's backend. A duel
times this tree against the base commit, in turns.
"""

from dataclasses import dataclass, field, fields
from typing import Any

from .changes import Fingerprint, ResultsChange, Upgrade
from .codec import NEVER_WRITTEN
from .gaps import Gap
from .pace import Kernels, Pace
from .scripts import ScriptResults
from .words import Status


@dataclass(frozen=True)
class Environment:
    """Where a worker ran. `machine` is the kind of machine, and keys the baseline's rows."""

    machine: str
    torch: str
    python: str
    device: str = ""  # the card, or the PJRT device, that really ran


@dataclass(frozen=True)
class Failure:
    """Why a case did not pass. A wrong value also has its error and what was allowed."""

    status: Status
    cause: str
    error: float | None = None
    allowed: float | None = None
    remedy: str = ""  # where the worker knows a better one than the status suggests
    others: tuple[str, ...] = ()  # the causes in further tensors
    is_eagers: bool = False  # the reference has it too, so no backend is to blame
    stage: str = ""  # of the worker, for an error or a crash
    limit: str = ""  # the key of the spec's own limit, if that ended it


@dataclass(frozen=True)
class InputSummary:
    """Enough of one of the samples' values to tell whether it was edited."""

    path: str
    form: str  # a tensor's dtype and shape, or else the value
    size: int = 0
    mean: float = 0.0
    std: float = 0.0

    @property
    def shape(self) -> str:
        return self.form.partition(" ")[2] if self.size else ""


@dataclass(frozen=True)
class Discrepancy:
    """|ref - res| / (1 + |ref|) over all the output elements."""

    max: float
    mean: float
    std: float


@dataclass(frozen=True)
class OutputError:
    """An output's worst error in any call, with what it was allowed."""

    path: str
    error: float
    allowed: float


@dataclass(frozen=True)
class Operator:
    """An operator's calls in one iteration, and its share of that iteration's time."""

    name: str
    calls: int
    share: float = 0.0
    milliseconds: float = 0.0


@dataclass(frozen=True)
class Compilation:
    """The counts are None where the backend captures no graphs."""

    seconds: float
    graph_breaks: int | None
    break_reasons: tuple[str, ...] = ()
    recompiles: int | None = None  # after the first calls
    failed_guards: tuple[str, ...] = ()
    captured: tuple[Operator, ...] | None = None
    fallbacks: tuple[str, ...] | None = None  # the operators that XLA left to the CPU
    is_warm: bool = False  # it had kernels from an earlier run, so `seconds` says nothing


@dataclass(frozen=True)
class PeakMemory:
    """Bytes held by tensors, or None where they can't be seen."""

    reference: int | None
    candidate: int | None


@dataclass(frozen=True)
class Series:
    """Seconds per iteration in one sample. Items with the same index were timed back to back.

    The reference is eager, or in a duel the base.
    """

    reference: tuple[float, ...]
    candidate: tuple[float, ...]


@dataclass(frozen=True)
class Timing(Series):
    singles: tuple[float, ...] = ()  # the candidate's iterations one by one, for a percentile
    seconds: float = 0.0  # that all of it took
    series: dict[str, Series] = field(default_factory=dict)  # a workload's further ones, by metric
    parent: int = 0  # samples that were forked from the same processes share one, from 1
    disturbance: str = ""  # what else went on in the device


@dataclass(frozen=True)
class Count:
    value: float
    reasons: tuple[str, ...] = ()  # each as `file:line: what`, shown when there are new ones


@dataclass(frozen=True)
class PairedScores:
    """Two sides' task scores on the same examples, summed up. A difference is one example's."""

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


@dataclass(frozen=True, kw_only=True)
class Observation:
    """What one side showed."""

    environment: Environment | None = None
    compilation: Compilation | None = None
    memory: PeakMemory | None = None
    flops: int | None = None
    counts: dict[str, Count] = field(default_factory=dict)  # of the metrics that have `code`
    profile: tuple[Operator, ...] = ()
    pace: Pace | None = None
    kernels: Kernels | None = None
    inputs: tuple[InputSummary, ...] = ()
    printed: tuple[dict[str, float], ...] = ()  # a script's metrics, for each of its runs
    load_seconds: tuple[float, ...] = ()  # each in a process of its own
    fingerprint: Fingerprint | None = None

    def observed(self) -> dict[str, Any]:
        """Returns the fields that every observation has, to copy them into a subclass."""
        return {item.name: getattr(self, item.name) for item in fields(Observation)}


@dataclass(frozen=True, kw_only=True)
class Duel(Observation):
    """What the base showed, and its times against this tree's."""

    commit: str = ""
    former_id: str = ""  # the case's id on the base, if that was another
    marks: tuple[str, ...] = ()  # of the acceptances that the base has, which have lapsed
    unseen: tuple[str, ...] = ()  # changed dependency files, if both sides share one Python
    upgrades: tuple[Upgrade, ...] = ()  # from the base's own environment to this tree's
    rebuilt: tuple[str, ...] = ()  # changed sources, for which the base's extensions were built
    has_other_edits: bool = False  # the change holds more than those two
    no_base: Gap | None = None  # why nothing at all can be compared with the base
    status: Status = Status.PASS
    pairs: tuple[Timing, ...] = ()
    seconds: float = 0.0  # spent on the pairs
    took_turns: bool = False  # the two sides were in memory one at a time
    results: ResultsChange | None = None
    no_results: Gap | None = None  # why there are none, though the base ran
    quality: PairedScores | None = None  # the base is the reference
    no_quality: Gap | None = None  # why there is none, though the base ran


@dataclass(frozen=True)
class Growth:
    """Memory that was still growing when the watch ended."""

    bytes_per_call: float
    calls: int


@dataclass(frozen=True)
class StoredOutputs:
    """Eager's outputs against the accepted ones."""

    found: bool
    change: Failure | None = None
    has_other_weights: bool = False  # random ones, but it is the same function


@dataclass(frozen=True, kw_only=True)
class Measurement(Observation):
    """What this tree showed, and how that compares with eager, the base and stored outputs."""

    failure: Failure | None = None
    batch_size: int | None = None
    culprit: str | None = None  # the stage that introduces a wrong result or a crash
    discrepancy: Discrepancy | None = None
    errors: tuple[OutputError, ...] = ()  # the worst few
    timings: tuple[Timing, ...] = ()
    timing_seconds: float = 0.0  # spent on the processes after the first
    compile_retries: tuple[float, ...] = ()  # seconds, each from an empty cache again
    seconds: float = 0.0  # that the whole case took
    duel: Duel | None = None
    script: ScriptResults | None = None
    stored_outputs: StoredOutputs | None = None
    notes: tuple[str, ...] = ()  # on what was and wasn't compared
    warnings: tuple[str, ...] = ()  # on a pass that proves little
    artifact: str | None = None  # where in `--out` the exported model was kept
    log: str | None = None
    log_tail: str = ""
    growth: Growth | None = None
    similarities: tuple[Similarity, ...] = ()
    is_lossy: bool = False  # its outputs are beyond the tolerance, and left to `quality`
    quality: PairedScores | None = None
    gaps: tuple[Gap, ...] = ()
    reads: tuple[str, ...] = field(default=(), metadata=NEVER_WRITTEN)  # the files that it used
    # The lines of each changed Python file, by its path in the repository, that Python's tracing
    # reported while this tree's results were recorded. `repo/` turns them into statements.
    ran: dict[str, tuple[int, ...]] = field(default_factory=dict)

    @property
    def status(self) -> Status:
        return self.failure.status if self.failure else Status.PASS

    @property
    def base(self) -> Duel | None:
        """The duel, if the base ran its own code, so that there is something to compare with."""
        return self.duel if self.duel and not self.duel.no_base else None
