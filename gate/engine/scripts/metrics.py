"""Takes one sample of a script's metrics: those that it prints, and those that we measure of it."""

from ...catalog.metrics import DATA_WAIT_MS, PEAK_MEMORY_MB, RUN_SECONDS, STEP_MS
from ...protocol.steps import Stepping
from ...protocol.watching import Pass
from ...records import Status
from ...units import snake_case, some
from .failure import RunFailedError
from .output import Value
from .side import ScriptSide

_LARGEST = 1e100  # a choice: the statistics square a metric, which must stay a finite float
_MAX_NAMES_SHOWN = 10  # a choice: enough to spot a misspelled metric in a one-line message


async def measure_metrics(side: ScriptSide) -> dict[str, float]:
    """Runs one side once, without recording it, and returns the case's metrics."""
    case = side.case
    kind = Pass.TIMES if case.is_timed or case.steps else Pass.NOTHING
    observed = await side.observe(kind, stepping=Stepping(limit=case.steps))
    metrics = dict(side.metrics)
    if case.is_timed and (times := observed.times):
        slowest = max(times, key=lambda process: process.step_seconds)
        metrics[PEAK_MEMORY_MB] = max(process.peak_bytes for process in times) / 1e6
        metrics[RUN_SECONDS] = side.seconds
        if slowest.step_seconds:
            metrics[STEP_MS] = 1e3 * slowest.step_seconds
            metrics[DATA_WAIT_MS] = 1e3 * slowest.waiting_seconds
    try:
        return {snake_case(rule.name): _metric_value(metrics, rule.name) for rule in case.metrics}
    except RunFailedError as error:
        error.is_on_base = side.is_base
        raise


def _metric_value(metrics: dict[str, Value], name: str) -> float:
    if name == STEP_MS and name not in metrics:
        cause = "it made fewer than two optimizer steps, so none could be timed"
        raise RunFailedError(Status.FAIL_TO_RUN, cause, "Raise `steps`.")
    if name not in metrics:
        printed = some(metrics, _MAX_NAMES_SHOWN) or "other text"
        cause = f"it did not print the metric `{name}`, only {printed}"
        raise RunFailedError(Status.FAIL_TO_RUN, cause)
    value = metrics[name]
    if isinstance(value, str) or not abs(value) < _LARGEST:
        cause = f"its metric `{name}` is `{value!s:.40}`, which is no finite number"
        raise RunFailedError(Status.FAIL_TO_RUN, cause)
    return float(value)
