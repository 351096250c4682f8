"""How often the duel blocks: `run.py [record] [replayed] [live]`.

Exits 1 on a missed target. `record` keeps its pairs in the file that `replayed` reads.
"""

import itertools
import json
import math
import random
import statistics
from dataclasses import replace
from pathlib import Path

import peers
import replay
from duels import MODELS, duels, noise, write_spec
from harness import heading, plan_of, row, run_parts, scratch_project

from torchgate.judge import judge_case
from torchgate.records import Change, Measurement, Sampling, Verdict, codec
from torchgate.stats import LOOKS, typical_ratio

RECORDING = Path(__file__).with_name("pairs.json")
CONDITIONS = list(itertools.product((1, 2), ("quiet", "busy")))  # threads and noise
SETTINGS = [*((model, "eager") for model in MODELS), ("transformer", "inductor")]
# Pairs are from each parent. Where they scatter, a duel needs more, so its recording does too.
FEW_PARENTS, FEW_PAIRS = 3, 20
MANY_PARENTS, MANY_PAIRS = 5, 50
WIDE_SCATTER = 0.05
TRIALS = 200  # for each setting and condition
# Live duels of slower code; unchanged code gets twice as many. Two busy threads take a minute each.
LIVE = {(1, "quiet"): 30, (1, "busy"): 30, (2, "quiet"): 30, (2, "busy"): 12}

# The true ratio, the threshold, and the bound on the share blocked.
ROWS = {
    "Unchanged": (1.0, 0.05, 0.005),
    "10% slower": (1.1, 0.05, 0.95),
    "4% slower, with `slowdown: 2%`": (1.04, 0.02, 0.9),
}
RED = (Verdict.FAIL, Verdict.ERROR)  # blocked, or lacking evidence
MOST_UNDECIDED = 0.1


def record():
    heading("Recorded", "Threads", "Noise", "Latency", "Scatter", "Parents' means", "A pair takes")
    pools = []
    for threads, kind in CONDITIONS:
        with duels(threads) as duel, noise(kind):
            for model, backend in SETTINGS:
                _, found = duel(model, backend, rule=recording_rule())
                describe(found.duel, f"{model}, {backend}", threads, kind)
                pools.append([threads, kind, model, backend, codec.dumps(found)])
                RECORDING.write_text(json.dumps(pools))
    return True


def recording_rule():
    sofar = []

    def steps():
        yield from [Sampling.BOTH] * LOOKS[0] + [Sampling.DUEL] * (FEW_PAIRS - LOOKS[0])
        is_wide = scatter(sofar) > WIDE_SCATTER
        parents, count = (MANY_PARENTS, MANY_PAIRS) if is_wide else (FEW_PARENTS, FEW_PAIRS)
        yield from [Sampling.DUEL] * (count - FEW_PAIRS)
        for _ in range(parents - 1):
            yield from [Sampling.FRESH_START] + [Sampling.DUEL] * (count - 1)

    def rule(evidence):
        sofar[:] = evidence.measurement.duel.pairs
        return next(remaining, None)

    remaining = steps()
    return rule


def ratio_of(pair):
    return typical_ratio(pair.candidate, pair.reference)


def scatter(pairs):
    return statistics.stdev(math.log(ratio_of(pair)) for pair in pairs)


def describe(duel, *labels):
    ratios = {}
    for pair in duel.pairs:
        ratios.setdefault(pair.parent, []).append(ratio_of(pair))
    latency = statistics.median(statistics.median(pair.reference) for pair in duel.pairs)
    row(
        *labels,
        f"{1e3 * latency:.2f} ms",
        f"{scatter(duel.pairs):.1%}",
        " ".join(f"{statistics.median(group):.3f}" for group in ratios.values()),
        f"{duel.seconds / len(duel.pairs):.2f} s",
    )


def summarise(name, threads, kind, results, *others):
    """Prints a row, and returns whether it meets its targets."""
    scale, _, bound = ROWS[name]
    blocked = statistics.fmean(
        result.verdict in RED and (scale == 1 or result.duel is Change.SLOWER) for result in results
    )
    undecided = statistics.fmean(result.duel is Change.INCONCLUSIVE for result in results)
    is_met = blocked <= bound and undecided <= MOST_UNDECIDED if scale == 1 else blocked >= bound
    pairs = statistics.median(len(result.measurement.duel.pairs) for result in results)
    figures = len(results), f"{blocked:.1%}", f"{undecided:.1%}", pairs
    row(name, threads, kind, *figures, "met" if is_met else "MISSED", *others)
    return is_met


def recorded_evidence(threads, kind, threshold):
    with scratch_project() as project:
        own = write_spec(project, threads)
    for *condition, model, backend, text in json.loads(RECORDING.read_text()):
        if condition == [threads, kind]:
            [case] = own.spec.select((f"{model}/cpu/{backend}/*",))
            case = replace(case, thresholds=replace(case.thresholds, slowdown=threshold))
            yield replace(plan_of(own, case).evidence, measurement=codec.loads(Measurement, text))


def replayed():
    chance, is_met, names = random.Random(0), True, [rule.__name__ for rule in peers.RULES]
    heading("Replayed", "Threads", "Noise", "Duels", "Blocked", "Undecided", "Pairs", "", *names)
    for (name, (scale, threshold, _)), (threads, kind) in itertools.product(
        ROWS.items(), CONDITIONS
    ):
        if threshold < 0.05 and threads > 1:
            continue
        results, by_peer = [], []
        for evidence in list(recorded_evidence(threads, kind, threshold)) * TRIALS:
            results.append(replay.ours(evidence, scale, chance))
            pairs, used = evidence.measurement.duel.pairs, len(results[-1].measurement.duel.pairs)
            by_peer.append(replay.theirs(pairs, used, scale, threshold, chance))
        shares = (f"{statistics.fmean(blocks):.1%}" for blocks in zip(*by_peer, strict=True))
        is_met &= summarise(name, threads, kind, results, *shares)
    return is_met


def live():
    """Under `eager`, as each of Inductor's duels would compile from nothing."""
    heading(
        "Live", "Threads", "Noise", "Duels", "Blocked", "Undecided", "Pairs", "", "Ratio", "Takes"
    )
    is_met = True
    for (threads, kind), slower in LIVE.items():
        with duels(threads) as duel, noise(kind):
            for name, layers, count in (("Unchanged", 0, 2 * slower), ("10% slower", 1, slower)):
                models = itertools.islice(itertools.cycle(MODELS), count)
                measured = (duel(model, "eager", layers) for model in models)
                results = [judge_case(replace(e, measurement=found)) for e, found in measured]
                ratio = statistics.median(result.metrics.duel_ratio for result in results)
                seconds = statistics.median(result.measurement.seconds for result in results)
                is_met &= summarise(
                    name, threads, kind, results, f"{ratio:.3f}", f"{seconds:.1f} s"
                )
    return is_met


if __name__ == "__main__":
    run_parts(record, replayed, live)
