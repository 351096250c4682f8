"""Declares the keys under `thresholds`, which the spec, a device, a backend or a model can set."""

from ...catalog.metrics import METRICS, Metric, Scale
from ...records import Thresholds
from ..syntax import scalars
from ..syntax.containers import Key, Section


def _keys_of(metric: Metric) -> dict[str, Key]:
    """Returns the keys for a metric's growth and budget, unless `Thresholds` has its own fields."""
    limit = scalars.TALLY if metric.scale is Scale.EVENTS else scalars.POSITIVE_OR_NULL
    keys = {
        metric.change: Key(scalars.FRACTION, f"Allowed growth of {metric.plural}."),
        metric.budget: Key(limit, f"Budget for {metric.plural}."),
    }
    return {name: key for name, key in keys.items() if name and not hasattr(Thresholds, name)}


THRESHOLDS = Section(
    {
        "speedup": Key(
            scalars.POSITIVE_OR_NULL,
            "Minimum for eager time / candidate time. `null` lifts one set further up.",
        ),
        "scale": Key(scalars.POSITIVE, "Multiplies that minimum.", Thresholds.scale),
        "slowdown": Key(
            scalars.FRACTION, "Allowed slowdown against the base or baseline.", Thresholds.slowdown
        ),
        "memory": Key(scalars.FRACTION, "Allowed growth of peak memory.", Thresholds.memory),
        "flops": Key(scalars.FRACTION, "Allowed growth of FLOPs. Without it, they only explain."),
        "operators": Key(scalars.FRACTION, "The same, for the operators that Dynamo captures."),
        "recompiles": Key(scalars.TALLY, "The most compilations after warm-up."),
        "fallbacks": Key(scalars.TALLY, "The most operators that XLA may leave to the CPU."),
        "latency_ms": Key(scalars.POSITIVE_OR_NULL, "Budget for the candidate's latency."),
        "percentile": Key(
            scalars.PERCENTILE, "Which latency that budget is for. By default, the median."
        ),
        "memory_budget": Key(scalars.SIZE, "Budget for the candidate's peak memory."),
        "compile_seconds": Key(scalars.POSITIVE_OR_NULL, "Budget for the compile time."),
        "block_inconclusive": Key(
            scalars.BOOLEAN, "Fail a timing that ends undecided.", Thresholds.block_inconclusive
        ),
        **{name: key for metric in METRICS for name, key in _keys_of(metric).items()},
    }
)

COVERAGE = "coverage"
# At the top level there is one more, which is about the run as a whole.
SPEC_THRESHOLDS = Section(
    {
        **THRESHOLDS.keys,
        COVERAGE: Key(
            scalars.PROPORTION,
            "At the top level only: the least share of a change's lines that must run.",
        ),
    }
)
