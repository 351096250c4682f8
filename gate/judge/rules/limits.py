"""A noisy figure against a limit, which blocks only when its whole interval misses."""

from collections.abc import Iterator

from ...records import Effect, Finding, Kind
from ...stats import Estimate
from ...units import from_target, significant


def against_limit(
    kind: Kind, label: str, actual: Estimate, target: float, detail: str, remedy: str = ""
) -> Iterator[Finding]:
    """With a `label` it is a time in ms, and else a speedup. The default remedy is `accept`."""
    if actual.high > target if label else actual.low < target:
        blocks = actual.sure_low > target if label else actual.sure_high < target
        message = (
            f"{label} {_milliseconds(actual.value, target)}"
            if label
            else against(actual.value, target)
        )
        effect = Effect.BLOCKS if blocks else Effect.UNDECIDED
        message += doubt(actual, blocks)
        yield Finding(
            kind, effect, message, actual.value, target, detail, remedy, blocks and not remedy
        )


def against(speedup: float, target: float) -> str:
    sign = "<" if speedup < target else ">="
    return f"{speedup:.3f}x ({sign} {target:.2f}x; {from_target(speedup, target)})"


def doubt(estimate: Estimate, blocks: bool) -> str:
    """The end of an undecided finding's message."""
    seen = f"; the smallest change that this run could have seen is {estimate.margin:.1%}"
    return "" if blocks else seen


def _milliseconds(actual: float, target: float) -> str:
    sign, distance = ">" if actual > target else "<=", from_target(actual, target)
    return f"{significant(actual)} ms ({sign} {significant(target)} ms; {distance})"
