"""Amends the baseline's rows with the figures of accepted changes, such as a higher peak memory.

Rewriting the rows themselves would make two branches conflict. A change names the rows that it
amends by their digests, so it stops amending a row once that is rewritten.
"""

from collections.abc import Iterable
from dataclasses import replace

from ..catalog.metrics import COUNTS
from ..records import GROWTH, SCORE_PREFIX, AcceptedCase, Metrics, Row, codec
from ..system.files import digest

_PORTABLE = {GROWTH, *(metric.name for metric in COUNTS if metric.is_portable)}
_DIGEST_LENGTH = 8  # a choice: it only tells one row's versions apart


def digest_of(row: Row) -> str:
    """Digests the figures that a row has, so that a later release's further ones don't alter it."""
    figures = sorted(item for item in codec.encode(row.metrics).items() if item[1])
    return digest(row.machine, figures, row.duration)[:_DIGEST_LENGTH]


def amended(row: Row, accepted: Iterable[AcceptedCase]) -> Row:
    """Returns the row with the accepted figures, of which the later ones count."""
    result = row
    for case in accepted:
        if case.rows and digest_of(row) in case.rows:
            is_own = case.machine == row.machine
            figures = {n: value for n, value in case.figures.items() if is_own or n in _PORTABLE}
            metrics = _with_figures(result.metrics, figures)
            result = replace(result, metrics=metrics, amended=(*result.amended, *case.figures))
    return result


def _with_figures(metrics: Metrics, figures: dict[str, float]) -> Metrics:
    values = {name: value for name, value in vars(metrics).items() if name != "more"} | metrics.more
    scores = dict(metrics.scores)
    for name, value in figures.items():
        if name.startswith(SCORE_PREFIX):
            scores[name.removeprefix(SCORE_PREFIX)] = value
        elif name != "more":
            values[name] = value
    return Metrics.of(values | {"scores": scores})
