"""The columns that the baseline and `results.csv` share, to and from our records."""

import math
import re
from typing import Any

from ...catalog.metrics import METRICS
from ...records import Acceptance, Allowance, CaseResult, Metrics, Row, Status
from ...tables import Record, Table
from ...tables.numbers import GROUPED, NUMBER
from ...units import significant

KEY = ("id", "machine")

# Each figure's significant digits: no more than repeat from run to run, or than the judge needs.
_FIGURES = {
    "speedup": 4,
    "speedup_low": 4,
    "speedup_high": 4,
    "abs_latency": 3,
    "compilation_latency": 2,
    "compression_ratio": 3,
    "eager_peak_mem": 4,
    "dynamo_peak_mem": 4,
}
_COUNTS = ("graph_breaks", "recompiles", "fallbacks", "captured_operators", "flops")
_SLOWDOWN, _MARK = "accepted_slowdown", "accepted_mark"
_CHANGE = "accepted_change"  # a mark and then signatures. It is only there once it is needed
_SIGNED = ("quality", "eager_quality")
_FURTHER = [m.name for m in METRICS if m.name not in (*_FIGURES, *_COUNTS)]
_FURTHER += ["memory_growth", "tokens_per_second", *_SIGNED, "quality_examples"]
_NUMBERS = (*_FIGURES, *_COUNTS, *_FURTHER, "duration", _SLOWDOWN)
# A row may stop short of the last two, which are empty as a rule.
FILLED = (*KEY, "dev", "name", "batch_size", "accuracy", *_FIGURES, *_COUNTS, "duration", "torch")
COLUMNS = (*FILLED, _SLOWDOWN, _MARK)

_SCORE = "metric_"  # and the name of what a script printed


def cells_of(result: CaseResult) -> dict[str, str]:
    environment, batch_size = result.measurement.environment, result.measurement.batch_size
    figures = {name: getattr(result.metrics, name) for name in (*_FIGURES, *_COUNTS)}
    figures |= {name: value for name in _FURTHER if (value := result.metrics.get(name)) is not None}
    scores = {_SCORE + name: repr(value) for name, value in result.metrics.scores.items()}
    return (
        {
            "id": result.id,
            "machine": environment.machine if environment else "",
            "dev": result.dev,
            "name": result.name,
            "batch_size": "" if batch_size is None else str(batch_size),
            "accuracy": result.status.value,
            "duration": significant(result.measurement.seconds, 2) if environment else "",
            "torch": environment.torch if environment else "",
        }
        | {
            name: ""
            if value is None
            else significant(value, _FIGURES.get(name, 15 if value % 1 == 0 else 4))
            for name, value in figures.items()
        }
        | scores
    )


def cells_of_acceptance(result: CaseResult, mark: str) -> dict[str, str]:
    cells = {}
    if ratios := [finding.allowance for finding in result.findings if finding.allowance]:
        cells = {_SLOWDOWN: f"{math.ceil(max(ratios) * 1000) / 1000:.3f}", _MARK: mark}
    if signatures := [finding.signature for finding in result.findings if finding.signature]:
        cells[_CHANGE] = " ".join([mark, *dict.fromkeys(signatures)])
    return cells


def row_of(record: Record) -> Row:
    """Raises ValueError with the cause and the remedy."""
    cells = record.cells
    if "id" not in cells:
        raise ValueError("the row has no `id`. Restore it, or delete the row.")
    statuses = {status.lower(): status for status in Status}
    status = statuses.get(cells.get("accuracy", "pass").lower())
    if status is None:
        raise ValueError(
            f"`accuracy` is `{cells['accuracy']}`, not a status such as `pass`. Fix it."
        )
    figures: dict[str, Any] = {
        name: _figure(name, cells[name]) for name in _NUMBERS if name in cells
    }
    if (_SLOWDOWN in cells) != (_MARK in cells):
        raise ValueError(f"`{_SLOWDOWN}` and `{_MARK}` go together. Empty both, and accept again.")
    allowance = Allowance(figures.pop(_SLOWDOWN), cells[_MARK]) if _MARK in cells else None
    figures["scores"] = {
        name.removeprefix(_SCORE): _figure(name, cell)
        for name, cell in cells.items()
        if name.startswith(_SCORE)
    }
    name = cells.get("name") or re.split(r"[\[/]", cells["id"])[0]
    machine, torch = cells.get("machine", ""), cells.get("torch", "")
    duration = figures.pop("duration", None)
    mark, *signatures = cells.get(_CHANGE, "-").split()
    acceptance = Acceptance(mark, tuple(signatures)) if signatures else None
    metrics = Metrics.of(figures)
    return Row(cells["id"], name, machine, status, metrics, torch, allowance, duration, acceptance)


def numeric_columns(table: Table) -> list[str]:
    return [*_NUMBERS, *(name for name in table.columns if name.startswith(_SCORE))]


def _figure(name: str, cell: str) -> float:
    is_ratio = name.startswith("speedup") or name == _SLOWDOWN
    text = cell.removesuffix("x") if is_ratio else cell
    value = float(text) if NUMBER.fullmatch(text) else math.nan
    if value < 0 and not name.startswith((_SCORE, *_SIGNED)):
        value = math.nan
    if name in _COUNTS:
        if not value.is_integer() and GROUPED.fullmatch(text):
            value = float(re.sub(r"\D", "", text))
        is_valid, wanted = value.is_integer(), "a whole number"
    elif is_ratio:
        is_valid, wanted = 0 < value < math.inf, "a number above 0, such as 1.25"
    else:
        is_valid, wanted = math.isfinite(value), "a plain number, such as 1250.5"
    if not is_valid:
        raise ValueError(
            f"`{name}` is `{cell}`. Write {wanted}, or empty the cell and accept again."
        )
    return int(value) if name in _COUNTS else value
