"""How often the duel blocks: `run.py [record] [replay] [live]`. About an hour on an idle machine.

Exits 1 on a missed target. `record` keeps its pairs in the file that `replay` reads.
"""

import itertools
import json
import os
import random
import statistics
import time
from contextlib import ExitStack
from pathlib import Path

import rules
from arena import BACKENDS, MODELS, NOISES, arena, neighbour, noise
from harness import heading, row, run_parts
from scipy.stats import binomtest

from gate.judge import judge_case, next_sampling
from gate.records import Change, Sampling, Verdict
from gate.stats import LOOKS, paired_ratio

RECORDING = Path(__file__).with_name("pairs.json")
PAIRS = {1: 60, os.cpu_count(): LOOKS[-1]}  # for each model, backend and noise, by threads
TRIALS = 300  # for each of those
LIVE_DUELS = 40

# The true ratio, the threshold, and the bounds on the share blocked when quiet and when busy.
ROWS = {
    "Unchanged": (1.0, 0.05, (0.005, 0.005)),
    "10% slower": (1.1, 0.05, (0.95, 0.90)),
    "25% slower": (1.25, 0.05, (0.99, 0.98)),
    "5% slower, 3% threshold": (1.05, 0.03, (0.85, 0.75)),
}
SECONDS = {"quiet": 10, "busy": 20}


def rate(outcomes):
    hits, total = sum(outcomes), len(outcomes)
    low, high = binomtest(hits, total).proportion_ci(0.95, "wilson")
    return f"{hits / total:.1%} ({hits}/{total}; {low:.1%} to {high:.1%})"


def meets(name, kind, outcomes):
    scale, _, bounds = ROWS[name]
    bound, share = bounds[NOISES.index(kind)], statistics.fmean(outcomes)
    return share <= bound if scale == 1 else share >= bound


def record():
    heading("Recorded", "Threads", "Noise", "Latency", "Scatter of pairs", "Worst", "A pair takes")
    pools = []
    for threads, count in PAIRS.items():
        with arena(threads) as ring:
            for model, backend in itertools.product(MODELS, BACKENDS):
                pairs = record_case(ring, ring.case(model, backend), count)
                for kind, pool in zip(NOISES, (pairs[:count], pairs[count:]), strict=True):
                    key = {"model": model, "backend": backend, "threads": threads, "noise": kind}
                    pools.append(key | {"pairs": pool})
                    describe(pools[-1])
                RECORDING.write_text(json.dumps(pools))
    return True


def record_case(ring, case, count):
    """So many quiet pairs, and then as many beside the neighbour."""
    spent = []

    def wanted(sofar):
        spent.append(sofar.duel.seconds)
        if len(sofar.duel.pairs) == count:
            stack.enter_context(neighbour())
        return Sampling.DUEL if len(sofar.duel.pairs) < 2 * count else None

    with ExitStack() as stack:
        pairs = ring.measure(case, wanted).duel.pairs
    return [
        {
            "base": pair.reference,
            "head": pair.candidate,
            "ratio": paired_ratio(pair.candidate, pair.reference),
            "seconds": end - start,
        }
        for pair, (start, end) in zip(pairs, itertools.pairwise(spent), strict=True)
    ]


def describe(pool):
    pairs = pool["pairs"]
    ratios = [pair["ratio"] for pair in pairs]
    row(
        f"{pool['model']}, {pool['backend']}",
        pool["threads"],
        pool["noise"],
        f"{1e3 * statistics.median(statistics.median(pair['base']) for pair in pairs):.2f} ms",
        f"{statistics.stdev(ratios):.1%}",
        f"{max(abs(ratio - 1) for ratio in ratios):.1%}",
        f"{statistics.median(pair['seconds'] for pair in pairs):.1f} s",
    )


def trial(pairs, scale, threshold, chance):
    """Our answer and seconds, and whether each peer blocks after measuring as long."""
    answer, used, seconds = rules.ours(chance.sample(pairs, len(pairs)), scale, threshold)
    # A peer measures each commit in one stretch, and the two stretches at different times.
    used = min(used, len(pairs) // 2)
    first = chance.randint(0, len(pairs) - 2 * used)
    starts = [first, chance.randint(first + used, len(pairs) - used)]
    earlier, later = (pairs[start : start + used] for start in chance.sample(starts, 2))
    stored = [time for pair in earlier for time in pair["base"]]
    new = [scale * time for pair in later for time in pair["head"]]
    return answer, seconds, [bool(peer(stored, new, threshold)) for peer in rules.PEERS]


def replay():
    pools, chance, ok = json.loads(RECORDING.read_text()), random.Random(0), True
    for threads in PAIRS:
        peers = (peer.__name__ for peer in rules.PEERS)
        heading(f"Blocked, {threads} thread(s)", "Noise", "torchgate", "Inconclusive", *peers)
        waits = {}
        for (name, (scale, threshold, _)), kind in itertools.product(ROWS.items(), NOISES):
            trials = []
            for pool in (p for p in pools if (p["threads"], p["noise"]) == (threads, kind)):
                found = [trial(pool["pairs"], scale, threshold, chance) for _ in range(TRIALS)]
                trials += found
                if pool["model"] != "tiny" and name == "Unchanged":
                    waits.setdefault((kind, pool["backend"]), []).extend(t[1] for t in found)
            answers, _, by_peer = zip(*trials, strict=True)
            blocked = [answer is Change.SLOWER for answer in answers]
            undecided = f"{answers.count(Change.INCONCLUSIVE) / len(answers):.1%}"
            row(name, kind, rate(blocked), undecided, *map(rate, zip(*by_peer, strict=True)))
            ok &= threads > 1 or meets(name, kind, blocked)
        heading("Median time of an unchanged 10 ms model's duel", "Backend", "Seconds")
        for (kind, backend), seconds in waits.items():
            row(kind, backend, f"{statistics.median(seconds):.1f}")
    return ok


def live_duel(ring, model, backend):
    """The case's result, and the seconds from its first process to its verdict."""
    case, start = ring.case(model, backend), time.monotonic()
    measurement = ring.measure(
        case, lambda sofar: next_sampling(ring.criteria.evidence(case, sofar))
    )
    return judge_case(ring.criteria.evidence(case, measurement)), time.monotonic() - start


def live():
    heading("Live, 1 thread", "Noise", "Blocked", "Inconclusive", "Median ratio", "To a verdict")
    # Each of Inductor's duels compiles from nothing, so it gets a tenth of them.
    backends = ["eager"] * 9 + ["inductor"]
    cases = list(zip(itertools.cycle(MODELS), backends * (LIVE_DUELS // 10), strict=False))
    ok = True
    for name, extra_layers in (("Unchanged", 0), ("10% slower", 1)):
        with arena(1, extra_layers) as ring:
            for kind in NOISES:
                with noise(kind):
                    duels = [live_duel(ring, *case) for case in cases]
                results = [result for result, _ in duels]
                blocked = [result.verdict is Verdict.FAIL for result in results]
                undecided = sum(result.duel is Change.INCONCLUSIVE for result in results)
                ratio = statistics.median(result.metrics.duel_ratio for result in results)
                seconds = statistics.median(
                    s for r, s in duels if r.name != "tiny" and r.backend == "eager"
                )
                row(name, kind, rate(blocked), undecided, f"{ratio:.3f}", f"{seconds:.1f} s")
                ok &= meets(name, kind, blocked) and seconds <= SECONDS[kind]
    return ok


if __name__ == "__main__":
    run_parts(record, replay, live)
