"""A case's figures, and what the baseline keeps of them."""

import math
from dataclasses import dataclass, field

from .codec import INLINE, Extensible
from .words import Status, Topic

SCORE_PREFIX = "metric_"  # among a row's figures, before the name of one that a script printed
TIME_FIGURES = ("speedup", "speedup_low", "speedup_high", "abs_latency")  # all move if one does
GROWTH = "memory_growth"  # the one gated figure that the base's side never measures


@dataclass(frozen=True)
class Metrics(Extensible):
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
    tokens_per_second: float | None = None  # of the whole batch, after the first token
    quality: float | None = None  # the mean score
    eager_quality: float | None = None
    base_quality: float | None = None
    quality_examples: int | None = None
    load_seconds: float | None = None
    memory_growth: float | None = None  # bytes per call
    scores: dict[str, float] = field(default_factory=dict)  # a script's, by names in snake_case
    # The metrics that only `catalog/metrics.py` names.
    more: dict[str, float | None] = field(default_factory=dict, metadata=INLINE)


@dataclass(frozen=True)
class Acceptance:
    """One difference from the base that someone has accepted.

    It holds against any base that lacks its `mark`. So it lapses when the pull request that
    brought it is merged, and can't cover the next one.
    """

    topic: Topic
    value: str  # for a figure, the accepted amount. Otherwise, what identifies the difference
    mark: str = ""  # a random id, which `accept` gives it

    def __str__(self) -> str:
        return f"{self.topic}:{self.value}"

    @classmethod
    def parse(cls, text: str, mark: str) -> "Acceptance | None":
        """Reads `topic:value`, or returns None for a topic that only a later release knows."""
        topic, _, value = text.partition(":")
        return cls(Topic(topic), value, mark) if topic in list(Topic) else None

    @classmethod
    def of_figure(cls, name: str, value: float) -> "Acceptance":
        return cls(Topic.FIGURE, f"{name}={value!r}")

    @property
    def amount(self) -> float | None:
        """The number that its value ends with. One that was damaged by hand accepts nothing."""
        try:
            number = float(self.value.rpartition("=")[2])
        except ValueError:
            return None
        return number if math.isfinite(number) else None

    @property
    def figure(self) -> tuple[str, float] | None:
        """The name and the value of the figure that it accepts, if it is of that topic."""
        amount = self.amount if self.topic is Topic.FIGURE else None
        return None if amount is None else (self.value.rpartition("=")[0], amount)


@dataclass(frozen=True)
class Row:
    """What the baseline knows of one case on one kind of machine."""

    id: str
    name: str
    machine: str
    status: Status
    metrics: Metrics
    torch: str = ""
    duration: float | None = None  # in seconds, to balance shards
    acceptances: tuple[Acceptance, ...] = ()  # which earlier releases kept in the baseline
    amended: tuple[str, ...] = ()  # the figures that accepted changes have moved since

    @property
    def marks(self) -> list[str]:
        return list(dict.fromkeys(acceptance.mark for acceptance in self.acceptances))
