"""Words a case's figures, and where they were measured, in the same way for every report.

A speedup is eager's time over the backend's. A duel is this change's time over the base commit's.
Brackets hold a confidence interval. A figure that wasn't measured is an empty string.
"""

from ..catalog.metrics import METRICS, Scale
from ..records import CaseResult, Environment, Similarity
from ..units import significant
from .changes import speed_of

_MAX_SIMILARITIES = 4  # a choice: more outputs would crowd the case's one line
_COMMIT_DIGITS = 12  # a choice: short to read, yet unambiguous in a large repository
_SMALLEST_P_SHOWN = 0.01  # the least that two decimals can show
_SIMILARITY_FORMATS = {"agreement": ".1%", "cosine": ".5f"}


def speedup(result: CaseResult) -> str:
    metrics = result.metrics
    if metrics.speedup is None:
        return ""
    if metrics.speedup_low is None or metrics.speedup_high is None:  # from another tool's file
        return f"{metrics.speedup:.3f}x"
    return f"{metrics.speedup:.3f}x [{metrics.speedup_low:.2f}, {metrics.speedup_high:.2f}]"


def significance(result: CaseResult) -> str:
    """Returns `SAME` or the p-value, in the words of PyTorch's benchmarks.

    The interval decides which, so that the word never contradicts the interval beside it.
    """
    metrics = result.metrics
    if metrics.p_value is None or metrics.speedup_low is None or metrics.speedup_high is None:
        return ""
    if metrics.speedup_low <= 1 <= metrics.speedup_high:
        return "SAME"
    if metrics.p_value < _SMALLEST_P_SHOWN:
        return f"p<{_SMALLEST_P_SHOWN}"
    return f"p={metrics.p_value:.2f}"


def duel(result: CaseResult) -> str:
    """Returns the time against the base's. A case without a duel never reads as unchanged."""
    metrics = result.metrics
    if not result.duel or None in (metrics.duel_ratio, metrics.duel_low, metrics.duel_high):
        base = result.measurement.duel
        return "no duel" if base and (base.no_base or base.pairs) else ""
    interval = f"[{metrics.duel_low:.2f}, {metrics.duel_high:.2f}]"
    return f"{speed_of(result)}: {metrics.duel_ratio:.3f}x {interval}"


def further_metrics(result: CaseResult) -> str:
    """Lists the metrics that have no column of their own. A count of zero is left out."""
    metrics = result.metrics
    parts = [f"{name} {significant(score, 5)}" for name, score in metrics.scores.items()]
    for metric in METRICS:
        value = metrics.more.get(metric.name)
        if value and metric.is_shown:
            label = "" if metric.scale is Scale.EVENTS else f"{metric.label} "
            parts.append(label + metric.spell(value))
    if quality := _quality(result):
        parts.append(quality)
    parts += map(_similarity, result.measurement.similarities[:_MAX_SIMILARITIES])
    if metrics.tokens_per_second:
        parts.append(f"{significant(metrics.tokens_per_second)} tokens/s")
    return ", ".join(parts)


def _quality(result: CaseResult) -> str:
    metrics = result.metrics
    if metrics.quality is None or not metrics.quality_examples:
        return ""
    context = []
    if metrics.eager_quality is not None:
        context.append(f"eager {significant(metrics.eager_quality, 4)}")
    if metrics.base_quality is not None:
        context.append(f"the base {significant(metrics.base_quality, 4)}")
    context.append(f"{metrics.quality_examples:,} examples")
    return f"quality {significant(metrics.quality, 4)} ({', '.join(context)})"


def _similarity(similarity: Similarity) -> str:
    figure = format(similarity.value, _SIMILARITY_FORMATS.get(similarity.measure, ".2g"))
    if similarity.path == "output":  # the model's only one
        return f"{similarity.measure} {figure}"
    return f"{similarity.measure} {figure} in {similarity.path}"


def environment(place: Environment) -> str:
    versions = f", torch {place.torch}, Python {place.python}" if place.torch else ""
    return f"{place.machine}{versions}."


def short_commit(commit: str) -> str:
    return commit[:_COMMIT_DIGITS]
