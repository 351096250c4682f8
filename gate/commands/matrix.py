"""`torchgate matrix`: works out how many shards, or parallel CI jobs, a time budget takes."""

import math

from ..errors import NoEvidenceError
from ..judge.shards import longest
from ..records import Shard
from ..store.project import Project

_MOST_JOBS = 256  # GitHub's limit for one matrix


def plan_shards(own: Project, only: tuple[str, ...], budget: float) -> tuple[list[Shard], float]:
    """Returns the fewest shards that fit `budget` seconds, and the seconds of the longest."""
    cases = own.spec.select(only)
    if not cases:
        raise NoEvidenceError(own.spec.why_nothing_selected(only))
    durations = own.durations(cases)
    reachable = max(budget, *durations.values())  # no shard is shorter than its longest case
    fewest = max(1, math.ceil(sum(durations.values()) / reachable))
    shards = min(_MOST_JOBS, fewest)
    while longest(durations, shards) > reachable and shards < _MOST_JOBS:
        shards += 1
    return [Shard(index, shards) for index in range(1, shards + 1)], longest(durations, shards)
