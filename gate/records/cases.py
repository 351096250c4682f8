"""What the spec asks for. A case is one thing to measure: a model or a script, with its settings.

The fields are the spec's keys, which `spec/keys/` describes.
"""

import shlex
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from .codec import INLINE, Extensible
from .words import Check, Demand, DType, Status

ANY_DTYPE = "any"  # the key of a tolerance that holds for every dtype without its own
SPEC_VERSION = 2  # the newest that can be read
DEFAULT_TIMEOUT = 600.0  # seconds. A choice: a cold compilation of a large model takes minutes
DEFAULT_TIMING_BUDGET = 120.0  # seconds. A choice: four times a duel's usual length when busy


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
    index: int | None = None  # of one particular card

    @property
    def label(self) -> str:
        return self.name if self.index is None else f"{self.name}:{self.index}"

    @property
    def may_fork(self) -> bool:
        """Whether a fork can use the device, provided that its parent has not used it."""
        return self.name in ("cpu", "xla", "cuda")


@dataclass(frozen=True)
class Backend:
    name: str  # in the case's id
    use: str  # a built-in backend, one registered with `torch.compile`, or a user's converter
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
    # The thresholds that only `catalog/metrics.py` names.
    more: dict[str, float | None] = field(default_factory=dict, metadata=INLINE)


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
    kl: float | None = None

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
    revision: str | None = None


@dataclass(frozen=True, kw_only=True)
class Case(ABC):
    """What models and scripts have in common. A case is a row of the reports and the baseline."""

    id: str
    name: str
    device: Device
    checks: tuple[Check, ...]
    params: dict[str, Any] = field(default_factory=dict)
    timeout: float = DEFAULT_TIMEOUT
    timing_budget: float = DEFAULT_TIMING_BUDGET
    memory_limit: int | None = None
    skip: str | None = None  # the reason

    @property
    @abstractmethod
    def source(self) -> str:
        """The code that the case runs, as the spec names it."""

    @property
    @abstractmethod
    def backend_name(self) -> str:
        """What the reports show in the column of backends."""

    @property
    @abstractmethod
    def blocks_when_inconclusive(self) -> bool: ...

    @property
    def data_files(self) -> tuple[str, ...]:
        """The data files that the spec names for this case, relative to the spec's folder."""
        return ()

    @property
    def compares_results(self) -> bool:
        """Whether its results are compared with the base's."""
        return False

    @property
    def is_optional(self) -> bool:
        return self.device.optional


@dataclass(frozen=True, kw_only=True)
class ModelCase(Case):
    """One model with one set of parameters, on one device and backend, in one mode and dtype."""

    factory: str
    backend: Backend
    mode: str  # the name of a workload
    dtype: DType
    thresholds: Thresholds
    samples: tuple[str, ...] = ()
    autocast: DType | None = None
    training: Training = Training()
    generation: Generation = Generation()
    quality: Quality | None = None
    dynamic: tuple[Dimension, ...] = ()
    tolerance: dict[str, float] = field(default_factory=dict)  # by dtype, or ANY_DTYPE
    outputs: tuple[OutputRule, ...] = ()
    allow_nan: bool = False
    stored_outputs: bool = False
    results: Demand = Demand.EQUIVALENT
    contract: bool = True
    known_failures: tuple[KnownFailure, ...] = ()
    onnx_file: str | None = None
    hub: Hub | None = None
    focus: str | None = None  # a submodule that stands in for the model, to locate a fault

    @classmethod
    def outside_a_spec(cls, name: str, **settings: Any) -> "ModelCase":
        """Makes a case that checks correctness in eager on the CPU, unless `settings` differ."""
        defaults: dict[str, Any] = {
            "factory": "",
            "device": Device("cpu", threads=1, python=None, optional=False),
            "backend": Backend("eager", "eager"),
            "mode": "inference",
            "dtype": DType.DEFAULT,
            "checks": (Check.CORRECTNESS,),
            "thresholds": Thresholds(),
        }
        return cls(id=name, name=name, **(defaults | settings))

    @property
    def source(self) -> str:
        return self.factory

    @property
    def backend_name(self) -> str:
        return self.backend.name

    @property
    def blocks_when_inconclusive(self) -> bool:
        return self.thresholds.block_inconclusive

    @property
    def data_files(self) -> tuple[str, ...]:
        return tuple(name for name in (*self.samples, self.onnx_file) if name)

    @property
    def compares_results(self) -> bool:
        has_demands = self.results is not Demand.IGNORE or self.contract
        return Check.CORRECTNESS in self.checks and has_demands

    @property
    def scores_quality(self) -> bool:
        return Check.CORRECTNESS in self.checks and self.quality is not None

    @property
    def is_optional(self) -> bool:
        return self.device.optional or self.backend.optional

    @property
    def is_own_reference(self) -> bool:
        """Whether the candidate is the eager reference again, so that a speedup means nothing."""
        return self.backend.use == "eager" and not self.device.base_device


@dataclass(frozen=True, kw_only=True)
class ScriptCase(Case):
    """A user's own command with one set of arguments, gated by its results or its metrics."""

    script: str = ""  # a file or module for Python to run, in place of `commands`
    commands: tuple[tuple[str, ...], ...] = ()  # each as its words
    metrics: tuple[MetricRule, ...] = ()
    block_inconclusive: bool = False
    results: Demand = Demand.IGNORE
    steps: int | None = None
    same_as: "ScriptCase | None" = None
    is_timed: bool = False  # by us, and `metrics` then has our figures too
    sets_threads: bool = True  # or it takes as many as the command alone would

    @property
    def source(self) -> str:
        return self.script or " && ".join(map(shlex.join, self.commands))

    @property
    def compares_results(self) -> bool:
        return self.results is not Demand.IGNORE and not self.same_as

    @property
    def is_watched(self) -> bool:
        """Whether its calls or its steps are recorded."""
        return self.results is not Demand.IGNORE

    @property
    def runs_pytest(self) -> bool:
        return self._has_word("pytest")

    @property
    def runs_tests(self) -> bool:
        return self.runs_pytest or self._has_word("unittest")

    @property
    def is_sharded(self) -> bool:
        """Whether every shard runs it, each with a part of its tests."""
        return self.runs_tests and self.compares_results and not self.metrics and not self.skip

    def _has_word(self, name: str) -> bool:
        words = [self.script, *(word for command in self.commands for word in command)]
        return any(word.rpartition("/")[2] == name for word in words)

    @property
    def backend_name(self) -> str:
        return "script"

    @property
    def blocks_when_inconclusive(self) -> bool:
        return self.block_inconclusive
