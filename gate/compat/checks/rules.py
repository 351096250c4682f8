"""Judges the rows of result CSVs.

Each subject has a rule. It takes a row and the expected rows of the same case, and returns the
finding that fails the row, or None if the row passes.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ...globs import is_selected
from ...records import Effect, Finding, Kind
from ...units import check_figure, count
from .matching import ExpectedRows
from .records import JudgedRow, ResultRow, Subject, TableCheck

# The share of the expected ratio that passes in PyTorch's `check_memory_compression_ratio.py`.
_LEAST_COMPRESSION = 0.95
# A choice: over the rounding of target * scale, so that a figure right on its bound passes.
_BOUND_TOLERANCE = 1e-12
# Choices that keep a message to one line.
_SHOWN_CELL_CHARACTERS = 40
_SHOWN_LINE_NUMBERS = 20
_UPDATE = "If that is intended, update the expected file."


def judge_rows(
    check: TableCheck, rows: Sequence[ResultRow], expected: Sequence[ResultRow]
) -> list[JudgedRow]:
    """Judges every row, and then fails each expected model that has no row."""
    targets = ExpectedRows(expected)
    rule = {
        Subject.PERF: _performance,
        Subject.ACCURACY: _accuracy,
        Subject.GRAPH_BREAKS: _graph_breaks,
        Subject.MEMORY: _memory,
        Subject.STATUS: _status,
    }[check.subject]
    judged = [_judged(check, row, rule(check, row, targets.take(row))) for row in rows]
    if not check.is_partial:
        judged += [_judged(check, row, _vanished(row)) for row in targets.untaken()]
    return judged


def disagreements(judged: Sequence[JudgedRow]) -> Iterator[str]:
    """Yields a note for each case that one file has both passing and failing."""
    failed_names = {row.name for row, finding, _ in judged if finding}
    by_case: dict[tuple[str, ...], list[JudgedRow]] = defaultdict(list)
    for item in judged:
        if item.row.name in failed_names:
            key = (item.row.file, *item.row.case)
            by_case[key].append(item)
    for (file, name, *_), items in by_case.items():
        passes = [item.row.line for item in items if not item.finding]
        failures = [item.row.line for item in items if item.finding]
        if passes and failures:
            yield (
                f"{file}: the rows of `{name}` disagree. It fails on {_lines(failures)} and passes "
                f"on {_lines(passes)}, and every row counts."
            )


def _judged(check: TableCheck, row: ResultRow, finding: Finding | None) -> JudgedRow:
    if finding and check.flaky and is_selected(check.flaky, row.name):
        return JudgedRow(row, finding=None, excused=finding)
    return JudgedRow(row, finding)


def _performance(check: TableCheck, row: ResultRow, expected: list[ResultRow]) -> Finding | None:
    column = check.column
    value = row.figures.get(column, math.nan)
    if not 0 < value < math.inf:
        return _no_figure(row, column)
    target = check.threshold
    if own := _figures(expected, column):  # the strictest of them counts
        target = min(own) if check.is_of_latency else max(own)
    if target is None:
        return _unexpected(check)
    low, high = check.bounds(target)
    bound = low if value < low else high
    if low <= value <= high or math.isclose(value, bound, rel_tol=_BOUND_TOLERANCE):
        return None
    return _miss(Kind.LATENCY if check.is_of_latency else Kind.SPEEDUP, column, value, bound)


def _memory(check: TableCheck, row: ResultRow, expected: list[ResultRow]) -> Finding | None:
    if not _figures([row], check.column):
        return _no_figure(row, check.column)
    if not (own := _figures(expected, check.column)):
        return _unexpected(check)
    value = row.figures[check.column]
    bound = max(own) * _LEAST_COMPRESSION
    if value >= bound or math.isclose(value, bound, rel_tol=_BOUND_TOLERANCE):
        return None
    return _miss(Kind.MEMORY, check.column, value, bound)


def _accuracy(check: TableCheck, row: ResultRow, expected: list[ResultRow]) -> Finding | None:
    if not (status := row.cells.get(check.column)):
        return _no_figure(row, check.column)
    for other in expected:
        if row.value(check.column) != other.value(check.column):
            wanted = other.cells.get(check.column, "nothing")
            change = "improved to " if _passes(status) and not _passes(wanted) else ""
            message = f"{change}{status}, but {_place(other)} expects {wanted}"
            return _failure(Kind.ACCURACY, message, _UPDATE)
    return None if expected else _unexpected(check)


def _graph_breaks(check: TableCheck, row: ResultRow, expected: list[ResultRow]) -> Finding | None:
    actual = row.value(check.column)
    if isinstance(actual, str) or not actual.is_integer():
        return _no_figure(row, check.column)
    for other in expected:
        wanted = other.value(check.column)
        if isinstance(wanted, str):
            return _unexpected(check)
        if actual != wanted:
            message = (
                f"{count(int(actual), 'graph break')} "
                f"({'>' if actual > wanted else '<'} {wanted:g}; {actual - wanted:+g} from target)"
            )
            return Finding(
                Kind.GRAPH_BREAKS, Effect.BLOCKS, message, actual, wanted, remedy=_UPDATE
            )
    return None if expected else _unexpected(check)


def _status(check: TableCheck, row: ResultRow, expected: list[ResultRow]) -> Finding | None:
    if not (status := row.cells.get(check.column)):
        return _no_figure(row, check.column)
    return None if _passes(status) else _failure(Kind.ACCURACY, f"{status} (line {row.line})", "")


def _passes(status: str) -> bool:
    return "pass" in status.lower() and not re.search("fail|not", status.lower())


def _figures(rows: Sequence[ResultRow], column: str) -> list[float]:
    """Returns the column's usable figures, which are positive and finite."""
    values = (row.figures.get(column, 0) for row in rows)
    return [value for value in values if 0 < value < math.inf]


def _miss(kind: Kind, column: str, value: float, bound: float) -> Finding:
    distance = f"; {value / bound - 1:+.1%} from target" if bound else ""
    sign = "<" if value < bound else ">"
    message = f"{check_figure(column, value)} ({sign} {check_figure(column, bound, 2)}{distance})"
    remedy = "If that is intended, change the target."
    return Finding(kind, Effect.BLOCKS, message, value, bound, remedy=remedy)


def _no_figure(row: ResultRow, column: str) -> Finding:
    cell = row.cells.get(column)
    shown = cell[:_SHOWN_CELL_CHARACTERS] if cell else "empty"
    cause = f"{column} is {shown} on line {row.line}"
    return _failure(Kind.STATUS, f"did not run ({cause})", "See the benchmark's own log.")


def _vanished(row: ResultRow) -> Finding:
    remedy = "Put the model back, or remove its expected row. For a shard, give `--partial`."
    return _failure(Kind.ORPHAN, f"vanished: only {_place(row)} has it", remedy)


def _unexpected(check: TableCheck) -> Finding:
    message = f"has no expected {check.column} in {check.expected}"
    return _failure(Kind.NEW, message, "Add its row there.")


def _failure(kind: Kind, message: str, remedy: str) -> Finding:
    return Finding(kind, Effect.BLOCKS, message, remedy=remedy)


def _place(row: ResultRow) -> str:
    return f"{row.file}:{row.line}"


def _lines(numbers: list[int]) -> str:
    noun = "lines" if len(numbers) > 1 else "line"
    shown = ", ".join(str(number) for number in numbers[:_SHOWN_LINE_NUMBERS])
    return f"{noun} {shown}"
