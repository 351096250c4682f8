"""Converts between our records and the cells that the baseline and `results.csv` share."""

import math
import re
from collections.abc import Iterator
from typing import Any

from ..catalog.metrics import METRICS
from ..records import SCORE_PREFIX, Acceptance, CaseResult, Metrics, Row, Status, Topic
from ..tables import Record, Table
from ..tables.numbers import GROUPED, NUMBER
from ..units import significant

KEY = ("id", "machine")

# Each figure's significant digits: no more than repeat from run to run, or than the judge needs.
_DIGITS = {
    "speedup": 4,
    "speedup_low": 4,
    "speedup_high": 4,
    "abs_latency": 3,
    "compilation_latency": 2,
    "compression_ratio": 3,
    "eager_peak_mem": 4,
    "dynamo_peak_mem": 4,
}
_USUAL_DIGITS = 4
_WHOLE_DIGITS = 15  # all that a float holds
_COUNTS = ("graph_breaks", "recompiles", "fallbacks", "captured_operators", "flops")
_SIGNED = ("quality", "eager_quality")
# These get a column only once a row needs one.
_OPTIONAL = (
    *(metric.name for metric in METRICS if metric.name not in (*_DIGITS, *_COUNTS)),
    *("memory_growth", "tokens_per_second", *_SIGNED, "quality_examples"),
)

# Earlier releases kept acceptances here, and those still hold. A slowdown has two columns of its
# own. All others share a third, which holds their mark and then each as `topic:value`.
_SLOWDOWN = "accepted_slowdown"
_SLOWDOWN_MARK = "accepted_mark"
_CHANGE = "accepted_change"

_NUMBERS = (*_DIGITS, *_COUNTS, *_OPTIONAL, "duration", _SLOWDOWN)
# A row that stops short of these has been cut off. The two after them are empty as a rule.
FILLED = (*KEY, "dev", "name", "batch_size", "accuracy", *_DIGITS, *_COUNTS, "duration", "torch")
COLUMNS = (*FILLED, _SLOWDOWN, _SLOWDOWN_MARK)


def cells_of(result: CaseResult) -> dict[str, str]:
    measurement, environment = result.measurement, result.measurement.environment
    cells = {
        "id": result.id,
        "machine": environment.machine if environment else "",
        "dev": result.dev,
        "name": result.name,
        "batch_size": "" if measurement.batch_size is None else str(measurement.batch_size),
        "accuracy": result.status.value,
        "duration": significant(measurement.seconds, 2) if environment else "",
        "torch": environment.torch if environment else "",
    }
    for name in (*_DIGITS, *_COUNTS, *_OPTIONAL):
        value = result.metrics.get(name)
        if value is not None:
            usual = _WHOLE_DIGITS if value % 1 == 0 else _USUAL_DIGITS
            cells[name] = significant(value, _DIGITS.get(name, usual))
        elif name not in _OPTIONAL:
            cells[name] = ""
    for name, score in result.metrics.scores.items():
        cells[SCORE_PREFIX + name] = repr(score)
    return cells


def row_of(record: Record) -> Row:
    """Reads a row, whose empty cells are absent. Raises ValueError with a cause and a remedy."""
    cells = record.cells
    if "id" not in cells:
        raise ValueError("the row has no `id`. Restore it, or delete the row.")
    status = _status(cells.get("accuracy", "pass"))
    figures: dict[str, Any] = {
        name: _figure(name, cells[name]) for name in _NUMBERS if name in cells
    }
    duration, slowdown = figures.pop("duration", None), figures.pop(_SLOWDOWN, None)
    acceptances = tuple(_acceptances(cells, slowdown))
    figures["scores"] = {
        name.removeprefix(SCORE_PREFIX): _figure(name, cell)
        for name, cell in cells.items()
        if name.startswith(SCORE_PREFIX)
    }
    return Row(
        id=cells["id"],
        name=cells.get("name") or re.split(r"[\[/]", cells["id"])[0],
        machine=cells.get("machine", ""),
        status=status,
        metrics=Metrics.of(figures),
        torch=cells.get("torch", ""),
        duration=duration,
        acceptances=acceptances,
    )


def numeric_columns(table: Table) -> list[str]:
    return [*_NUMBERS, *(name for name in table.columns if name.startswith(SCORE_PREFIX))]


def _status(cell: str) -> Status:
    for status in Status:
        if status.lower() == cell.lower():
            return status
    raise ValueError(f"`accuracy` is `{cell}`, not a status such as `pass`. Fix it.")


def _acceptances(cells: dict[str, str], slowdown: float | None) -> Iterator[Acceptance]:
    if (_SLOWDOWN in cells) != (_SLOWDOWN_MARK in cells):
        raise ValueError(
            f"`{_SLOWDOWN}` and `{_SLOWDOWN_MARK}` go together. Empty both, and accept again."
        )
    if slowdown is not None:
        yield Acceptance(Topic.SLOWDOWN, str(slowdown), cells[_SLOWDOWN_MARK])
    if _CHANGE in cells:
        mark, *words = cells[_CHANGE].split()
        for word in words:
            acceptance = Acceptance.parse(word, mark)
            if acceptance and acceptance.topic is not Topic.SLOWDOWN:
                yield acceptance


def _figure(name: str, cell: str) -> float:
    is_ratio = name.startswith("speedup") or name == _SLOWDOWN
    text = cell.removesuffix("x") if is_ratio else cell
    value = float(text) if NUMBER.fullmatch(text) else math.nan
    if value < 0 and not name.startswith((SCORE_PREFIX, *_SIGNED)):
        value = math.nan

    if name in _COUNTS:
        if value.is_integer():
            return int(value)
        if GROUPED.fullmatch(text):  # as in 1,234,567
            return int(re.sub(r"\D", "", text))
        wanted = "a whole number"
    elif is_ratio:
        if 0 < value < math.inf:
            return value
        wanted = "a number above 0, such as 1.25"
    else:
        if math.isfinite(value):
            return value
        wanted = "a plain number, such as 1250.5"
    raise ValueError(f"`{name}` is `{cell}`. Write {wanted}, or empty the cell and accept again.")
