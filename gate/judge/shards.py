"""Splits cases between machines, and checks that the shards which come back make one whole run."""

import heapq
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence

from ..records import Gap, Run, Shard

_USUAL_SECONDS = 60.0  # a guess at a case under Inductor, for a baseline that has no duration yet


def with_guesses(durations: Mapping[str, float | None]) -> dict[str, float]:
    """Gives each case that has no recorded duration the median of the others."""
    known = [seconds for seconds in durations.values() if seconds]
    guess = statistics.median(known) if known else _USUAL_SECONDS
    return {name: guess if seconds is None else seconds for name, seconds in durations.items()}


def split(durations: Mapping[str, float], shards: int) -> list[list[str]]:
    """Returns each shard's case ids. The longest case goes first, to the shard with least work.

    Only ids break ties, so that every machine comes to the same plan.
    """
    plan: list[list[str]] = [[] for _ in range(shards)]
    loads = [(0.0, index) for index in range(shards)]
    for name in sorted(durations, key=lambda name: (-durations[name], name)):
        load, index = loads[0]
        plan[index].append(name)
        heapq.heapreplace(loads, (load + durations[name], index))
    return plan


def longest(durations: Mapping[str, float], shards: int) -> float:
    """Returns the seconds that the longest shard would take."""
    return max(sum(durations[name] for name in part) for part in split(durations, shards))


def reconcile(runs: Sequence[tuple[str, Run]]) -> tuple[dict[str, Run], list[Gap]]:
    """Returns the runs that belong together, by their folders, and what is wrong with the set."""
    origins = Counter(tuple(_origin(run).items()) for _, run in runs)
    [(commonest, _)] = origins.most_common(1)
    usual = dict(commonest)

    folders: dict[Shard, str] = {}
    members, gaps = {}, []
    for folder, run in runs:
        shard = _shard(run)
        differences = [what for what, value in _origin(run).items() if value != usual[what]]
        if differences:
            cause = (
                f"`{folder}` is a foreign shard: it has another {differences[0]} than the others"
            )
            gaps.append(Gap(cause))
        elif shard in folders:
            gaps.append(Gap(f"Shard {shard} is repeated, in `{folders[shard]}` and `{folder}`"))
        else:
            folders[shard] = folder
            members[folder] = run

    total = next(iter(folders)).count
    absent = [str(index) for index in range(1, total + 1) if Shard(index, total) not in folders]
    if absent:
        cause = f"Missing of {total} shards: {', '.join(absent)}"
        gaps.append(Gap(cause, "See the logs of their jobs."))
    return members, gaps


def _shard(run: Run) -> Shard:
    return run.invocation.shard or Shard(1, 1)


def _origin(run: Run) -> dict[str, object]:
    """Returns what all shards of one run must agree on, under the words for a message."""
    invocation = run.invocation
    flags = frozenset(invocation.fail_on), invocation.base_baseline, invocation.changed
    return {
        "commit": run.commit,
        "spec": (run.spec_digest, invocation.check),
        "state of the code": run.code_digest,
        "number of shards": _shard(run).count,
        "selection or baseline": run.plan_digest,
        "base": run.base_commit,
        "set of flags": flags,
    }
