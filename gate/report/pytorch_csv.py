"""Writes two CSV files in the formats of PyTorch's benchmarks: tolerances, and XLA's times."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..records import CaseResult
from ..tables import render_rows
from ..units import significant

TOLERANCE = ("dev", "name", "batch_size", "max", "mean", "std")
_XLA = ("dev", "name", "batch_size", "speedup", "time_baseline", "time_xla", "p_value", "id")
_DIGITS = 6  # significant ones, as in Python's `g` format


def render_figures(columns: tuple[str, ...], rows: Iterable[Mapping[str, Any]]) -> str:
    """Returns a CSV of the given columns. A value that a row doesn't have is an empty cell."""
    return render_rows(columns, ({name: _cell(row.get(name)) for name in columns} for row in rows))


def render_tolerances(results: Iterable[CaseResult]) -> str:
    """Returns the tolerance CSV, with a last column of ids, since a model can have many cases."""
    rows = []
    for result in results:
        row = _row(result)
        if result.measurement.discrepancy:
            row |= vars(result.measurement.discrepancy)
        rows.append(row)
    return render_figures((*TOLERANCE, "id"), rows)


def render_xla(results: Iterable[CaseResult]) -> str | None:
    """Returns the XLA CSV, whose times are medians in seconds, or None for a run without XLA."""
    rows = []
    for result in results:
        if result.dev == "xla":
            row = _row(result)
            row["time_baseline"] = _seconds(result.metrics.eager_latency)
            row["time_xla"] = _seconds(result.metrics.abs_latency)
            rows.append(row)
    return render_figures(_XLA, rows) if rows else None


def _cell(value: object) -> str:
    if value is None:
        return ""
    return f"{value:.{_DIGITS}g}" if isinstance(value, float) else str(value)


def _seconds(milliseconds: float | None) -> str | None:
    return significant(milliseconds / 1e3, _DIGITS) if milliseconds else None


def _row(result: CaseResult) -> dict[str, Any]:
    """Returns a case's fields by name. They have the names of PyTorch's columns."""
    return vars(result) | vars(result.metrics) | {"batch_size": result.measurement.batch_size}
