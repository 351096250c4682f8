"""The geometric mean of the cases' speedups."""

from collections.abc import Sequence

from ..records import CaseResult, Effect, Finding, Kind, Metrics, Status, Verdict
from ..stats import Estimate, geometric_mean
from ..units import count
from .evidence import Evidence
from .speed import against

_NAME = "geomean_speedup"
_MAX_NAMED = 3


def geomean_speedup(evidence: Sequence[Evidence]) -> Estimate | None:
    speedups = [item.speedup for item in evidence if item.speedup]
    return geometric_mean(speedups) if speedups else None


def judge_geomean(evidence: Sequence[Evidence], floor: float, strict: bool) -> list[CaseResult]:
    """Nothing if the floor is met. A miss belongs to no one case, so it stands as its own."""
    mean = geomean_speedup(evidence)
    if mean is None:
        message = "no case has a speedup, so this floor can't be checked"
        finding, verdict = Finding(Kind.GEOMEAN_SPEEDUP, Effect.BLOCKS, message), Verdict.ERROR
    elif mean.low < floor:
        blocks = mean.high < floor or strict
        speedups = sorted((item.speedup.value, item.case.id) for item in evidence if item.speedup)
        lowest = ", ".join(f"`{name}` {value:.3f}x" for value, name in speedups[:_MAX_NAMED])
        finding = Finding(
            Kind.GEOMEAN_SPEEDUP,
            Effect.BLOCKS if blocks else Effect.UNDECIDED,
            "inconclusive: " * (strict and mean.high >= floor) + against(mean.value, floor),
            mean.value,
            floor,
            detail=f"Its interval is {mean.low:.3f}x to {mean.high:.3f}x, "
            f"over {count(len(speedups), 'case')}. The lowest: {lowest}.",
            remedy=f"This floor is set in the spec. If it is too high, lower `{_NAME}` there.",
        )
        verdict = Verdict.FAIL if blocks else Verdict.INCONCLUSIVE
    else:
        return []
    return [CaseResult(_NAME, _NAME, "", "", Status.PASS, verdict, Metrics(), (finding,))]
