"""Has the real judge sample from a recording, as it would from processes."""

from dataclasses import replace

import peers

from torchgate.judge import judge_case, next_sampling
from torchgate.records import Sampling
from torchgate.stats import LOOKS


def scaled(pair, scale):
    return replace(pair, candidate=tuple(scale * time for time in pair.candidate))


def ours(evidence, scale, chance):
    """No pair is drawn twice. Where the recording runs out, the duel ends as it stands."""
    recorded, groups = evidence.measurement.duel, {}
    for pair in chance.sample(recorded.pairs, len(recorded.pairs)):
        groups.setdefault(pair.parent, []).append(scaled(pair, scale))
    queue, pairs = list(groups.values()), []
    while queue:
        pairs.append(queue[0].pop())
        queue = list(filter(None, queue))
        if len(pairs) in LOOKS or not queue:
            seconds = recorded.seconds * len(pairs) / len(recorded.pairs)
            duel = replace(recorded, pairs=tuple(pairs), seconds=seconds)
            sofar = replace(evidence, measurement=replace(evidence.measurement, duel=duel))
            if (wanted := next_sampling(sofar)) is Sampling.FRESH_START:
                queue = queue[1:] + queue[:1]
            elif wanted not in (Sampling.DUEL, Sampling.BOTH):
                break
    return judge_case(sofar)


def theirs(pairs, used, scale, threshold, chance):
    """A peer measures each commit in one stretch as long as ours, at different times."""
    used = min(used, len(pairs) // 2)
    first = chance.randint(0, len(pairs) - 2 * used)
    starts = [first, chance.randint(first + used, len(pairs) - used)]
    earlier, later = (pairs[start : start + used] for start in chance.sample(starts, 2))
    stored = [time for pair in earlier for time in pair.reference]
    new = [scale * time for pair in later for time in pair.candidate]
    return [bool(rule(stored, new, threshold)) for rule in peers.RULES]
