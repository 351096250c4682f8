"""What the spec asks for."""

from dataclasses import dataclass, field
from typing import Any

from .codec import INLINE, UNLESS_DEFAULT, Extensible
from .words import Check, Demand, DType, Status

ANY_DTYPE = "any"
SPEC_VERSION = 2
DEFAULT_TIMEOUT, DEFAULT_TIMING_BUDGET = 600.0, 120.0


@dataclass(frozen=True)
class Device:
    name: str
    threads: int
    python: str | None
    optional: bool
    base_python: str | None = None
    dedicated: bool = False
    base_device: str | None = None  # where the reference runs, if not here
    pjrt_device: str | None = None
    tf32: bool = False
    index: int | None = field(default=None, metadata=UNLESS_DEFAULT)  # of one particular card

    @property
    def label(self) -> str:
        return self.name if self.index is None else f"{self.name}:{self.index}"

    @property
    def is_accelerator(self) -> bool:
        return self.name not in ("cpu", "xla")

    @property
    def may_fork(self) -> bool:
        """From a process that has not used it. The other drivers don't even survive that."""
        return self.name in ("cpu", "xla", "cuda")


@dataclass(frozen=True)
class Backend:
    name: str
    use: str
    options: dict[str, Any] = field(default_factory=dict)
    optional: bool = False


@dataclass(frozen=True)
class Thresholds(Extensible):
    speedup: float | None = None
    scale: float = 1.0
    slowdown: float = 0.05
    memory: float = 0.05
    flops: float | None = None
    operators: float | None = None
    recompiles: int | None = None
    fallbacks: int | None = None
    latency_ms: float | None = None
    percentile: float | None = None
    memory_budget: int | None = None
    compile_seconds: float | None = None
    block_inconclusive: bool = False
    more: dict[str, float | None] = field(default_factory=dict, metadata=INLINE)  # of metrics


@dataclass(frozen=True)
class OutputRule:
    """How to judge the outputs whose paths match `pattern`."""

    pattern: str
    tolerance: dict[str, float] = field(default_factory=dict)
    cosine: float | None = None
    top_k: int | None = None
    agreement: float = 1.0
    allow_nan: bool = False
    ignore: bool = False
    kl: float | None = field(default=None, metadata=UNLESS_DEFAULT)

    @property
    def is_elementwise(self) -> bool:
        return not (self.cosine or self.top_k or self.kl)


@dataclass(frozen=True)
class Training:
    steps: int = 3
    loss: str | None = None
    optimizer: str | None = None


@dataclass(frozen=True)
class Generation:
    new_tokens: int = 32
    step: str | None = None
    prompts: tuple[str, ...] = ()  # text, for a model by id


@dataclass(frozen=True)
class Quality:
    data: str
    score: str
    drop: float = 0.01


@dataclass(frozen=True)
class Dimension:
    """A size that varies. `axes` gives its axis in each input that has it."""

    name: str
    min: int
    max: int
    axes: dict[str, int]


@dataclass(frozen=True)
class KnownFailure:
    reason: str
    status: Status
    match: tuple[str, ...] = ()
    torch: str | None = None
    expires: str | None = None  # an ISO date


@dataclass(frozen=True)
class MetricRule:
    """How to judge one figure that a script prints."""

    name: str
    higher_is_better: bool
    target: float | None = None
    change: float | None = None  # the share by which it may get worse


@dataclass(frozen=True)
class Hub:
    """A model that a library builds from its id, with no factory."""

    library: str
    id: str
    pretrained: bool = True
    revision: str | None = field(default=None, metadata=UNLESS_DEFAULT)


@dataclass(frozen=True)
class Case:
    """One model with one set of parameters, on one device and backend, in one mode and dtype."""

    id: str
    name: str
    factory: str
    params: dict[str, Any]
    device: Device
    backend: Backend
    mode: str  # a workload
    dtype: DType
    checks: tuple[Check, ...]
    thresholds: Thresholds
    timeout: float
    timing_budget: float = DEFAULT_TIMING_BUDGET
    memory_limit: int | None = None
    skip: str | None = None
    samples: tuple[str, ...] = ()
    autocast: DType | None = None
    training: Training = Training()
    dynamic: tuple[Dimension, ...] = ()
    tolerance: dict[str, float] = field(default_factory=dict)  # by dtype; ANY_DTYPE for the rest
    outputs: tuple[OutputRule, ...] = ()
    allow_nan: bool = False
    stored_outputs: bool = False
    known_failures: tuple[KnownFailure, ...] = ()
    onnx_file: str | None = None
    hub: Hub | None = None
    focus: str | None = None  # a submodule that stands in for the model, to locate a fault
    script_metrics: tuple[MetricRule, ...] = ()  # with these, `factory` names a script
    version: int = field(default=1, metadata=UNLESS_DEFAULT)  # its spec's
    results: Demand = field(default=Demand.EQUIVALENT, metadata=UNLESS_DEFAULT)
    contract: bool = field(default=True, metadata=UNLESS_DEFAULT)
    generation: Generation = field(default=Generation(), metadata=UNLESS_DEFAULT)
    quality: Quality | None = field(default=None, metadata=UNLESS_DEFAULT)

    @classmethod
    def outside_a_spec(cls, name: str, **settings: Any) -> "Case":
        """Of correctness alone, in eager on the CPU, unless the settings say otherwise."""
        usual: dict[str, Any] = {
            "factory": "",
            "params": {},
            "device": Device("cpu", threads=1, python=None, optional=False),
            "backend": Backend("eager", "eager"),
            "mode": "inference",
            "dtype": DType.DEFAULT,
            "checks": (Check.CORRECTNESS,),
            "thresholds": Thresholds(),
            "timeout": DEFAULT_TIMEOUT,
        }
        return cls(name, name, **usual | settings)

    @property
    def data_files(self) -> tuple[str, ...]:
        """Those that the spec names, from its folder."""
        return tuple(name for name in (*self.samples, self.onnx_file) if name)

    @property
    def is_script(self) -> bool:
        return bool(self.script_metrics)

    @property
    def compares_results(self) -> bool:
        """With a base's."""
        return Check.CORRECTNESS in self.checks and (
            self.results is not Demand.IGNORE or self.contract
        )

    @property
    def scores_quality(self) -> bool:
        return Check.CORRECTNESS in self.checks and self.quality is not None

    @property
    def is_optional(self) -> bool:
        return self.device.optional or self.backend.optional

    @property
    def is_own_reference(self) -> bool:
        """Whether the candidate is the reference again, so that a speedup means nothing."""
        return self.backend.use == "eager" and not self.device.base_device


ModelCase = Case
