"""The table of gated figures.

From a metric's entry follow its thresholds in the spec, its rule, its column in the baseline and
its place in the reports.
"""

from enum import Enum, auto
from typing import NamedTuple

from ..records import Kind
from ..units import count, flops_text, significant, size


class Scale(Enum):
    EVENTS = auto()  # an exact count, in which one more is too many
    AMOUNT = auto()  # an exact quantity, which may grow by its `change` threshold
    SERIES = auto()  # a time that a workload reports, which is noisy, and so is duelled


class Metric(NamedTuple):
    """A figure of which less is better."""

    name: str  # in `metrics`, and in the baseline
    label: str  # for events, in the singular
    scale: Scale = Scale.EVENTS
    unit: str = ""
    code: str = ""  # what measures it, as `file:function` in `worker/measure/`
    change: str = ""  # the threshold for its growth. Where that isn't set, growth is only shown
    budget: str = ""  # the threshold for its absolute limit
    kind: Kind = Kind.METRIC
    is_portable: bool = True  # the same on every machine
    is_shown: bool = True  # beside a passing case, where it has no column of its own

    def spell(self, value: float) -> str:
        if self.scale is Scale.EVENTS:
            return count(int(value), self.label)
        if self.unit == "GB":
            return size(value)
        if self.unit == "FLOP":
            return flops_text(value)
        digits = 6 if self.scale is Scale.AMOUNT else 3  # a time is noisy after three
        return f"{significant(value, digits)} {self.unit}".strip()

    @property
    def plural(self) -> str:
        return f"{self.label}s" if self.scale is Scale.EVENTS else self.label


# Those without `code` are measured anyway, while the model is compiled and timed.
METRICS = (
    Metric("graph_breaks", "graph break", kind=Kind.GRAPH_BREAKS),
    Metric("recompiles", "recompile", budget="recompiles", kind=Kind.RECOMPILES),
    Metric("fallbacks", "CPU fallback", budget="fallbacks", kind=Kind.FALLBACKS),
    Metric(
        "dynamo_peak_mem",
        "peak memory",
        Scale.AMOUNT,
        "GB",
        change="memory",
        budget="memory_budget",
        kind=Kind.MEMORY,
        is_portable=False,
    ),
    Metric("flops", "work", Scale.AMOUNT, "FLOP", change="flops", kind=Kind.FLOPS),
    Metric(
        "captured_operators",
        "captured operators",
        Scale.AMOUNT,
        change="operators",
        kind=Kind.OPERATORS,
    ),
    Metric(
        "graphs",
        "compiled graph",
        code="graphs:count_graphs",
        budget="graphs",
        is_shown=False,
    ),
    Metric("host_reads", "host read", code="host_reads:count_host_reads", budget="host_reads"),
    Metric(
        "decoding_graphs",
        "decoding compilation",
        code="graphs:count_decoding_graphs",
        budget="decoding_graphs",
    ),
    Metric(
        "first_token_ms", "time to the first token", Scale.SERIES, "ms", budget="first_token_ms"
    ),
    Metric("per_token_ms", "time per token", Scale.SERIES, "ms", budget="per_token_ms"),
)
COUNTS = tuple(metric for metric in METRICS if metric.scale is not Scale.SERIES)
SERIES = tuple(metric for metric in METRICS if metric.scale is Scale.SERIES)

# What is measured of a script with the `performance` check, beside the metrics that it prints.
RUN_SECONDS = "seconds"
STEP_MS = "ms per step"
DATA_WAIT_MS = "ms waiting for data"
PEAK_MEMORY_MB = "peak MB"
