"""How often `quality` blocks, in seeded simulations through the real scorer and judge."""

import asyncio
import math
import statistics
from dataclasses import replace

import numpy
from harness import heading, plan_of, row, run_parts, scratch_project

from torchgate.engine.models.scorer import Scorer
from torchgate.judge import judge_case, next_sampling
from torchgate.protocol import Reply
from torchgate.records import Measurement, Verdict
from torchgate.stats import risks
from torchgate.store.project import Project

DROP, TRIALS, EXAMPLES = 0.01, 1000, 50_000


def accuracy(flipped):
    """Right in 80%. So many answers flip to right, and as many and the loss to wrong."""

    def draw(chance, count, loss):
        reference = chance.random(count) < 0.8
        shares = numpy.where(reference, flipped / 0.8 + loss, flipped / 0.2)
        return reference * 1.0, (reference ^ (chance.random(count) < shares)) * 1.0

    return draw


def likelihood(chance, count, loss):
    reference = -chance.lognormal(0.5, 0.8, count)
    return reference, reference * (1 + loss + 0.05 * chance.standard_t(4, count))


SCORES = {
    "Accuracy, 1% of answers flip": accuracy(0.005),
    "Accuracy, 4% of answers flip": accuracy(0.02),
    "Log-likelihood, with heavy tails": likelihood,
}


def trial(evidence, draw):
    drawn = 0

    async def ask(_, order):
        nonlocal drawn
        drawn += (count := min(order.iterations, EXAMPLES - drawn))
        eager, own = (tuple(side.tolist()) for side in draw(count))
        return Reply(scores=own, eager_scores=eager, is_final=drawn == EXAMPLES)

    scorer = Scorer(ask, lambda: 0.0)
    while next_sampling(evidence):
        scores = asyncio.run(scorer.against_eager(is_own_reference=False, budget=math.inf))
        evidence = replace(evidence, measurement=Measurement(quality=scores, is_lossy=True))
    return judge_case(evidence).verdict, drawn


def unpaired_examples(reference):
    """For a z-test of two means whose interval, at the same risk, is as narrow as `drop`."""
    z = statistics.NormalDist().inv_cdf(risks(1)[0])
    return round(2 * reference.var() * (z / DROP / reference.mean()) ** 2)


def rates():
    with scratch_project() as project:
        quality = {"data": "m:data", "score": "m:score", "drop": f"{DROP:.0%}"}
        model = {"factory": "m:build", "checks": "correctness", "quality": quality}
        project.write("torchgate.yaml", {"models": {"m": model}})
        own = Project.load(str(project.folder / "torchgate.yaml"), None)
        evidence = plan_of(own, *own.spec.cases).evidence
    heading("Score", "True loss", "Blocked", "Too few examples", "Median examples", "Unpaired")
    chance, is_met = numpy.random.default_rng(0), True
    for name, draw in SCORES.items():
        unpaired = unpaired_examples(draw(chance, 10**6, 0)[0])
        for loss in (0, 2 * DROP):
            trials = (
                trial(evidence, lambda n, d=draw, x=loss: d(chance, n, x)) for _ in range(TRIALS)
            )
            verdicts, examples = zip(*trials, strict=True)
            blocked, lacking = (verdicts.count(v) / TRIALS for v in (Verdict.FAIL, Verdict.ERROR))
            median = round(statistics.median(examples))
            row(name, f"{loss:.0%}", f"{blocked:.1%}", f"{lacking:.1%}", median, unpaired)
            is_met &= blocked >= 0.95 if loss else blocked + lacking <= 0.005
    return is_met


if __name__ == "__main__":
    run_parts(rates)
