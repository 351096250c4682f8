"""What was observed."""

from dataclasses import dataclass, field

from .codec import NEVER_WRITTEN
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


@dataclass(frozen=True)
class Omission:
    """Something that was asked for, but not done. It always reaches the verdict."""

    cause: str
    remedy: str
    since: int = 2  # the first spec version in which it blocks


@dataclass(frozen=True)
class InputSummary:
    """Enough of one of the samples' values to tell whether it was edited."""

    path: str
    form: str  # a tensor's dtype and shape, or else the value
    size: int = 0
    mean: float = 0.0
    std: float = 0.0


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
class Timing:
    """Seconds per iteration, in one process or one pair, where `reference` is the base.

    Items with the same index were timed back to back.
    """

    reference: tuple[float, ...]
    candidate: tuple[float, ...]
    singles: tuple[float, ...] = ()  # the candidate's iterations one by one, for a percentile
    seconds: float = 0.0  # that all of it took


@dataclass(frozen=True)
class Duel:
    """The base's candidate: its counts, and its times against this tree's."""

    obstacle: str | None = None  # why there is no duel to go by
    status: Status = Status.PASS  # of the base's side
    is_new: bool = False  # the obstacle is just that the base has no such case
    unseen: tuple[str, ...] = ()  # changed files whose effect both sides share
    marks: tuple[str, ...] = ()  # of the allowances that the base's rows hold already
    environment: Environment | None = None
    compilation: Compilation | None = None
    memory: PeakMemory | None = None
    flops: int | None = None
    profile: tuple[Operator, ...] = ()
    pairs: tuple[Timing, ...] = ()
    seconds: float = 0.0  # spent on the pairs
    took_turns: bool = False
    printed: tuple[dict[str, float], ...] = ()  # a script's runs, each beside this tree's
    commit: str = ""
    former_id: str = ""  # the case's id on the base, if that was another
    remedy: str = ""  # for the obstacle
    inputs: tuple[InputSummary, ...] = ()


@dataclass(frozen=True)
class StoredOutputs:
    """Eager's outputs against the accepted ones."""

    found: bool
    change: Failure | None = None


@dataclass(frozen=True)
class Measurement:
    """What was observed of a case, by all its processes together."""

    environment: Environment | None = None
    failure: Failure | None = None
    batch_size: int | None = None
    culprit: str | None = None  # the stage that introduces a wrong result or a crash
    discrepancy: Discrepancy | None = None
    errors: tuple[OutputError, ...] = ()  # the worst few
    compilation: Compilation | None = None
    memory: PeakMemory | None = None
    flops: int | None = None
    profile: tuple[Operator, ...] = ()
    timings: tuple[Timing, ...] = ()
    timing_seconds: float = 0.0  # spent on the processes after the first
    compile_retries: tuple[float, ...] = ()  # seconds, each from an empty cache again
    printed: tuple[dict[str, float], ...] = ()  # a script's metrics, for each of its runs
    seconds: float = 0.0  # that the whole case took
    duel: Duel | None = None
    stored_outputs: StoredOutputs | None = None
    notes: tuple[str, ...] = ()  # on what was and wasn't compared
    warnings: tuple[str, ...] = ()  # on a pass that proves little
    artifact: str | None = None  # where in `--out` the exported model was kept
    log: str | None = None
    log_tail: str = ""
    omissions: tuple[Omission, ...] = ()
    inputs: tuple[InputSummary, ...] = ()
    reads: tuple[str, ...] = field(default=(), metadata=NEVER_WRITTEN)  # the files that it used

    @property
    def status(self) -> Status:
        return self.failure.status if self.failure else Status.PASS


@dataclass(frozen=True)
class Metrics:
    """A case's figures, in PyTorch's names and units. What wasn't measured is None."""

    speedup: float | None = None
    speedup_low: float | None = None
    speedup_high: float | None = None
    p_value: float | None = None
    abs_latency: float | None = None  # ms
    eager_latency: float | None = None  # ms
    base_latency: float | None = None  # ms
    duel_ratio: float | None = None  # this tree's time / the base's
    duel_low: float | None = None
    duel_high: float | None = None
    compilation_latency: float | None = None  # s
    compression_ratio: float | None = None
    eager_peak_mem: float | None = None  # GB
    dynamo_peak_mem: float | None = None  # GB
    graph_breaks: int | None = None
    recompiles: int | None = None
    fallbacks: int | None = None
    captured_operators: int | None = None
    flops: int | None = None
    error_max: float | None = None
    error_mean: float | None = None
    error_std: float | None = None
    scores: dict[str, float] = field(default_factory=dict)  # a script's, by names in snake_case


@dataclass(frozen=True)
class Allowance:
    """An accepted slowdown. It holds against any base whose rows lack its mark."""

    ratio: float
    mark: str


@dataclass(frozen=True)
class Acceptance:
    """Accepted findings, by signature. It holds against any base whose rows lack its mark."""

    mark: str
    signatures: tuple[str, ...]


@dataclass(frozen=True)
class Row:
    """What the baseline knows of one case on one kind of machine."""

    id: str
    name: str
    machine: str
    status: Status
    metrics: Metrics
    torch: str = ""
    allowance: Allowance | None = None
    duration: float | None = None  # s, which balances shards
    acceptance: Acceptance | None = None

    @property
    def marks(self) -> list[str]:
        return [item.mark for item in (self.allowance, self.acceptance) if item]
