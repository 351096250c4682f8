"""Findings about the rows of other tools' result files."""

import math
import re
from collections.abc import Iterator, Sequence

from ...globs import is_selected
from ...records import Effect, Finding, Kind
from ...units import check_figure, count
from .records import JudgedRow, ResultRow, Subject, TableCheck

_LEAST_COMPRESSION = 0.95  # of the expected ratio
_UPDATE = "If that is intended, update the expected file."


def judge_rows(
    check: TableCheck, rows: Sequence[ResultRow], expected: Sequence[ResultRow]
) -> list[JudgedRow]:
    """Every row, and then each expected model that vanished."""
    targets = _Targets(expected)
    rule = {
        Subject.PERF: _performance,
        Subject.ACCURACY: _accuracy,
        Subject.GRAPH_BREAKS: _graph_breaks,
        Subject.MEMORY: _memory,
        Subject.STATUS: _status,
    }[check.subject]
    findings = [(row, rule(check, row, targets.take(row))) for row in rows]
    remedy = "Put the model back, or remove its expected row. For a shard, give `--partial`."
    findings += [
        (row, _failure(Kind.ORPHAN, f"vanished: only {_place(row)} has it", remedy))
        for row in (() if check.is_partial else targets.untaken())
    ]
    return [
        JudgedRow(row, None, finding)
        if finding and check.flaky and is_selected(check.flaky, row.name)
        else JudgedRow(row, finding)
        for row, finding in findings
    ]


def disagreements(judged: Sequence[JudgedRow]) -> Iterator[str]:
    """Cases that both passed and failed. Each of their rows counts."""
    failed = {row.name for row, finding, _ in judged if finding}
    places: dict[tuple[str, ...], tuple[list[str], list[str]]] = {}
    for row, finding, _ in judged:
        if row.name in failed:
            lines = places.setdefault((row.file, *row.case), ([], []))
            lines[finding is not None].append(str(row.line))
    for (file, name, *_), (passes, failures) in places.items():
        if passes and failures:
            yield (
                f"{file}: the rows of `{name}` disagree. It fails on {_lines(failures)} and passes "
                f"on {_lines(passes)}, and every row counts."
            )


class _Targets:
    def __init__(self, rows: Sequence[ResultRow]) -> None:
        self._rows = rows
        self._by_name: dict[str, list[ResultRow]] = {}
        self._by_case: dict[tuple[str, ...], list[ResultRow]] = {}
        self._taken: set[int] = set()
        for row in rows:
            self._by_name.setdefault(row.name, []).append(row)
            self._by_case.setdefault(row.case, []).append(row)

    def take(self, row: ResultRow) -> list[ResultRow]:
        """The rows that may be of the same case. A column that one file lacks tells nothing."""
        if row.name not in self._by_name:
            return []
        if not (found := self._by_case.get(row.case)):
            alike = [
                other
                for other in self._by_name[row.name]
                if all(
                    a == b or not (a and b) for a, b in zip(row.case[:-1], other.case, strict=False)
                )
            ]
            # The batch size comes last: a model that failed has 0, and benchmarks retune it.
            found = [other for other in alike if other.case[-1] == row.case[-1]] or alike
            if len({other.case[-1] for other in found}) > 1 and row.case[-1] not in ("", "0"):
                return []
        self._taken.update(other.line for other in found)
        machine = row.cells.get("machine")
        return [other for other in found if other.cells.get("machine") == machine] or found

    def untaken(self) -> list[ResultRow]:
        return [row for row in self._rows if row.line not in self._taken]


def _performance(check: TableCheck, row: ResultRow, expected: list[ResultRow]) -> Finding | None:
    column, value = check.column, row.figures.get(check.column, math.nan)
    if not 0 < value < math.inf:
        return _no_figure(row, column)
    target = check.threshold
    if own := _figures(expected, column):
        target = min(own) if check.is_of_latency else max(own)
    if target is None:
        return _unexpected(check)
    low, high = check.bounds(target)
    if low <= value <= high or math.isclose(
        value, bound := low if value < low else high, rel_tol=1e-12
    ):
        return None
    return _miss(Kind.LATENCY if check.is_of_latency else Kind.SPEEDUP, column, value, bound)


def _memory(check: TableCheck, row: ResultRow, expected: list[ResultRow]) -> Finding | None:
    if not _figures([row], check.column):
        return _no_figure(row, check.column)
    if not (own := _figures(expected, check.column)):
        return _unexpected(check)
    value, bound = row.figures[check.column], max(own) * _LEAST_COMPRESSION
    if value >= bound or math.isclose(value, bound, rel_tol=1e-12):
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
        if isinstance(wanted := other.value(check.column), str):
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
    return [value for row in rows if 0 < (value := row.figures.get(column, 0)) < math.inf]


def _miss(kind: Kind, column: str, value: float, bound: float) -> Finding:
    distance = f"; {value / bound - 1:+.1%} from target" if bound else ""
    sign = "<" if value < bound else ">"
    message = f"{check_figure(column, value)} ({sign} {check_figure(column, bound, 2)}{distance})"
    remedy = "If that is intended, change the target."
    return Finding(kind, Effect.BLOCKS, message, value, bound, remedy=remedy)


def _no_figure(row: ResultRow, column: str) -> Finding:
    cell = row.cells.get(column)
    cause = f"{column} is {cell[:40] if cell else 'empty'} on line {row.line}"
    return _failure(Kind.STATUS, f"did not run ({cause})", "See the benchmark's own log.")


def _unexpected(check: TableCheck) -> Finding:
    message = f"has no expected {check.column} in {check.expected}"
    return _failure(Kind.NEW, message, "Add its row there.")


def _failure(kind: Kind, message: str, remedy: str) -> Finding:
    return Finding(kind, Effect.BLOCKS, message, remedy=remedy)


def _place(row: ResultRow) -> str:
    return f"{row.file}:{row.line}"


def _lines(numbers: list[str]) -> str:
    return f"line{'s' * (len(numbers) > 1)} {', '.join(numbers[:20])}"
