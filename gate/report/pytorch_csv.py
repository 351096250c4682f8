"""PyTorch's tolerance CSV, and its XLA CSV, whose times are medians in seconds."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..records import CaseResult
from ..tables import render_rows
from ..units import significant

TOLERANCE = ("dev", "name", "batch_size", "max", "mean", "std")
_XLA = ("dev", "name", "batch_size", "speedup", "time_baseline", "time_xla", "p_value", "id")


def render_figures(columns: tuple[str, ...], rows: Iterable[Mapping[str, Any]]) -> str:
    def cell(value: object) -> str:
        return f"{value:.6g}" if isinstance(value, float) else "" if value is None else str(value)

    return render_rows(columns, ({name: cell(row.get(name)) for name in columns} for row in rows))


def render_tolerances(results: Iterable[CaseResult]) -> str:
    """With a last column of ids, since a model can have many cases."""
    rows = [_row(r) | (vars(d) if (d := r.measurement.discrepancy) else {}) for r in results]
    return render_figures((*TOLERANCE, "id"), rows)


def render_xla(results: Iterable[CaseResult]) -> str | None:
    """None for a run without XLA."""

    def seconds(milliseconds: float | None) -> str | None:
        return significant(milliseconds / 1e3, 6) if milliseconds else None

    rows = [
        _row(r)
        | {
            "time_baseline": seconds(r.metrics.eager_latency),
            "time_xla": seconds(r.metrics.abs_latency),
        }
        for r in results
        if r.dev == "xla"
    ]
    return render_figures(_XLA, rows) if rows else None


def _row(result: CaseResult) -> dict[str, Any]:
    return vars(result) | vars(result.metrics) | {"batch_size": result.measurement.batch_size}
