"""How many shards a time budget takes."""

import math

from ..errors import NoEvidenceError
from ..judge.shards import longest
from ..records import Shard
from ..store.project import Project

_MOST_JOBS = 256  # in one of GitHub's matrices


def plan_shards(own: Project, only: tuple[str, ...], budget: float) -> tuple[list[Shard], float]:
    """The fewest that fit, or that more would not improve on, and the seconds of the longest."""
    if not (cases := own.spec.select(only)):
        raise NoEvidenceError(own.spec.why_nothing_selected(only))
    durations = own.durations(cases)
    reachable = max(budget, *durations.values())
    shards = min(_MOST_JOBS, math.ceil(sum(durations.values()) / reachable) or 1)
    while longest(durations, shards) > reachable and shards < _MOST_JOBS:
        shards += 1
    return [Shard(index, shards) for index in range(1, shards + 1)], longest(durations, shards)
