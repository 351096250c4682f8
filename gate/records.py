"""What crosses folders: cases, measurements and findings. Frozen, and JSON through `codec`."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any

RESULTS_FORMAT = 1
DEFAULT_SPEC = "torchgate.yaml"
DEFAULT_OUT = "torchgate-out"


class Word(str, Enum):
    """A member of a closed set, which prints as its value."""

    def __str__(self) -> str:
        return str(self.value)


class Mode(Word):
    INFERENCE = "inference"
    TRAINING = "training"


class DType(Word):
    DEFAULT = "default"
    FLOAT32 = "float32"
    BFLOAT16 = "bfloat16"
    FLOAT16 = "float16"


class Check(Word):
    CORRECTNESS = "correctness"
    PERFORMANCE = "performance"


class Status(Word):
    """What happened, in the words of PyTorch's benchmarks where they have one."""

    PASS = "pass"
    SKIPPED = "pass_due_to_skip"
    FAIL_ACCURACY = "fail_accuracy"
    FAIL_TO_RUN = "fail_to_run"
    EAGER_FAIL_TO_RUN = "eager_fail_to_run"
    MODEL_FAIL_TO_LOAD = "model_fail_to_load"
    EAGER_TWO_RUNS_DIFFER = "eager_two_runs_differ"
    OOM = "OOM"
    TIMEOUT = "timeout"
    NOT_COMPILED = "not_compiled"
    UNAVAILABLE = "unavailable"
    REMOVED = "removed"  # in the baseline, but no longer in the spec
    NOT_RUN = "not_run"  # the run was interrupted first


class Verdict(Word):
    PASS = "pass"
    FAIL = "fail"
    ERROR = "error"
    SKIPPED = "skipped"
    INCONCLUSIVE = "inconclusive"


class Kind(Word):
    """What a finding is about."""

    STATUS = "status"
    ACCURACY = "accuracy"
    MEASUREMENT = "measurement"
    SPEEDUP = "speedup"
    BASELINE_SPEEDUP = "baseline_speedup"
    GRAPH_BREAKS = "graph_breaks"
    MEMORY = "memory"
    LATENCY = "latency"
    NEW = "new"
    ORPHAN = "orphan"


class Effect(Word):
    """What a finding does to its case."""

    BLOCKS = "blocks"
    UNDECIDED = "undecided"
    IMPROVES = "improves"
    INFORMS = "informs"


# Cases


@dataclass(frozen=True)
class Device:
    name: str
    threads: int
    python: str | None
    optional: bool


@dataclass(frozen=True)
class Backend:
    name: str
    use: str
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Thresholds:
    speedup: float | None = None
    scale: float = 1.0
    slowdown: float = 0.05
    memory: float = 0.05


@dataclass(frozen=True)
class Case:
    """One model with one set of parameters, on one device and backend, in one mode and dtype."""

    id: str
    name: str
    factory: str
    params: dict[str, Any]
    device: Device
    backend: Backend
    mode: Mode
    dtype: DType
    checks: tuple[Check, ...]
    thresholds: Thresholds
    timeout: float
    memory_limit: int | None = None
    tolerance: float | None = None
    skip: str | None = None

    @property
    def is_own_reference(self) -> bool:
        """Whether the candidate is the reference again, so that a speedup means nothing."""
        return self.backend.use == "eager" and self.device.name == "cpu"


# Measurements


@dataclass(frozen=True)
class Environment:
    """Where a worker ran. `machine` is the kind of machine, and keys the baseline's rows."""

    machine: str
    torch: str
    python: str


@dataclass(frozen=True)
class Failure:
    """Why a case did not pass. A wrong value also has its error and what was allowed."""

    status: Status
    cause: str
    error: float | None = None
    allowed: float | None = None
    remedy: str = ""  # where the worker knows a better one than the status suggests


@dataclass(frozen=True)
class Discrepancy:
    """|ref - res| / (1 + |ref|) over all the output elements."""

    max: float
    mean: float
    std: float


@dataclass(frozen=True)
class Compilation:
    seconds: float
    graph_breaks: int | None  # None where the backend captures no graphs
    break_reasons: tuple[str, ...] = ()


@dataclass(frozen=True)
class PeakMemory:
    """Bytes held by tensors."""

    reference: int
    candidate: int


@dataclass(frozen=True)
class Timing:
    """One process's seconds per iteration. Items with the same index were timed back to back."""

    reference: tuple[float, ...]
    candidate: tuple[float, ...]


@dataclass(frozen=True)
class Measurement:
    """What was observed of a case, by all its processes together."""

    environment: Environment | None = None
    failure: Failure | None = None
    batch_size: int | None = None
    discrepancy: Discrepancy | None = None
    compilation: Compilation | None = None
    memory: PeakMemory | None = None
    timings: tuple[Timing, ...] = ()
    notes: tuple[str, ...] = ()
    log: str | None = None
    log_tail: str = ""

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
    compilation_latency: float | None = None  # s
    compression_ratio: float | None = None
    eager_peak_mem: float | None = None  # GB
    dynamo_peak_mem: float | None = None  # GB
    graph_breaks: int | None = None
    error_max: float | None = None
    error_mean: float | None = None
    error_std: float | None = None


@dataclass(frozen=True)
class Row:
    """What the baseline knows of one case on one kind of machine."""

    id: str
    name: str
    machine: str
    status: Status
    metrics: Metrics


# Findings


@dataclass(frozen=True)
class Finding:
    """A judgement: what and how far in `message`, why in `detail`, what to do in `remedy`."""

    kind: Kind
    effect: Effect
    message: str
    actual: float | None = None
    target: float | None = None
    detail: str = ""
    remedy: str = ""
    acceptable: bool = False  # whether `torchgate accept` settles it
    blocking: bool = field(init=False)
    distance: float | None = field(init=False)

    def __post_init__(self) -> None:
        distance = None
        if self.actual is not None and self.target:
            distance = self.actual / self.target - 1
        object.__setattr__(self, "distance", distance)
        object.__setattr__(self, "blocking", self.effect is Effect.BLOCKS)


@dataclass(frozen=True)
class CaseResult:
    id: str
    name: str
    dev: str
    backend: str
    status: Status
    verdict: Verdict
    metrics: Metrics
    findings: tuple[Finding, ...]
    ungated: tuple[str, ...] = ()  # evidence that was lacking, and what would change that
    measurement: Measurement = Measurement()

    def having(self, effect: Effect) -> list[Finding]:
        return [finding for finding in self.findings if finding.effect is effect]


class Decision(Word):
    """What `accept` does with a case."""

    ADD = "added"
    UPDATE = "updated"
    REMOVE = "removed"
    KEEP = "unchanged"
    IGNORE = "skipped"
    REFUSE = "not accepted"


@dataclass(frozen=True)
class Invocation:
    """The command line, as typed, so that reports can spell the next command."""

    spec: str
    out: str
    only: tuple[str, ...] = ()


@dataclass(frozen=True)
class Run:
    """All of `results.json`. Failed cases come first, the worst at the top."""

    format: int
    verdict: Verdict
    torchgate: str
    invocation: Invocation
    spec_digest: str
    complete: bool
    gaps: tuple[str, ...]  # evidence missing from the run as a whole
    cases: tuple[CaseResult, ...]
