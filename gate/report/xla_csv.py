"""PyTorch's XLA CSV, whose times are medians in seconds."""

from collections.abc import Iterable

from ..records import CaseResult
from ..tables import Record, Table, render
from ..units import significant

_COLUMNS = ("dev", "name", "batch_size", "speedup", "time_baseline", "time_xla", "p_value", "id")


def render_xla(results: Iterable[CaseResult]) -> str | None:
    """None for a run without XLA."""
    records = tuple(Record(_cells(result)) for result in results if result.dev == "xla")
    return render(Table({name: name for name in _COLUMNS}, records)) if records else None


def _cells(result: CaseResult) -> dict[str, str]:
    metrics = result.metrics
    figures = {
        "batch_size": result.measurement.batch_size,
        "speedup": metrics.speedup,
        "time_baseline": metrics.eager_latency and metrics.eager_latency / 1e3,
        "time_xla": metrics.abs_latency and metrics.abs_latency / 1e3,
        "p_value": metrics.p_value,
    }
    cells = {name: significant(value, 6) for name, value in figures.items() if value is not None}
    return cells | {"dev": result.dev, "name": result.name, "id": result.id}
