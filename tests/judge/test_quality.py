"""Task scores: when they block, when they must prove a pass, and when more examples are needed."""

from dataclasses import replace

import pytest

from support import make_case, make_duel, make_evidence, make_row
from torchgate.judge import judge_case, next_sampling
from torchgate.records import Demand, Gap, Quality, Results, ResultsChange, Sampling, Verdict
from torchgate.stats.scores import pair

CASE = make_case(quality=Quality("a:data", "a:score", drop=0.01))
CHANGED = ResultsChange(Results.CHANGED, difference="it is off")


def scores(examples, wrong=0):
    return pair([1.0] * examples, [0.0] * wrong + [1.0] * (examples - wrong))


EQUAL, FEW, WORSE = scores(2000), scores(100), scores(2000, wrong=100)


def evidence(own=EQUAL, case=CASE, rows=None, **measured):
    return make_evidence(rows, case=case, quality=own, **measured)


@pytest.mark.parametrize(
    ("own", "is_lossy", "verdict", "sampling"),
    [
        (None, False, Verdict.ERROR, Sampling.QUALITY),
        (EQUAL, True, Verdict.PASS, None),
        (WORSE, False, Verdict.FAIL, None),
        (FEW, False, Verdict.PASS, None),
        (scores(100, wrong=1), False, Verdict.PASS, Sampling.QUALITY),
        (FEW, True, Verdict.ERROR, Sampling.QUALITY),
        (replace(FEW, is_final=True), True, Verdict.ERROR, None),
        (replace(FEW, seconds=121), True, Verdict.ERROR, None),
    ],
)
def test_only_a_lossy_backend_has_to_prove_its_score(own, is_lossy, verdict, sampling):
    found = evidence(own, is_lossy=is_lossy)
    assert (judge_case(found).verdict, next_sampling(found)) == (verdict, sampling)


def test_a_loss_and_a_lack_of_examples_come_with_their_figures():
    [loss] = judge_case(evidence(WORSE, rows=[make_row()])).findings
    assert loss.message == "quality is 5.00% below eager's (> 1.00% allowed)"
    assert "on the same 2,000 examples, of which 100" in loss.detail and not loss.acceptable
    [lack] = judge_case(evidence(replace(FEW, is_final=True), is_lossy=True)).findings
    assert lack.message.endswith("eager's: 100, where about 710 are needed")
    assert lack.remedy.startswith("Yield more")


def test_an_accepted_loss_against_the_base_covers_no_larger_one():
    def judge(wrong, rows):
        return judge_case(evidence(rows=rows, duel=make_duel(quality=scores(2000, wrong))))

    [finding] = judge(100, [make_row()]).blocking
    rows = [replace(make_row(), acceptances=(replace(finding.acceptance, mark="m"),))]
    assert (judge(110, rows).verdict, judge(200, rows).verdict) == (Verdict.PASS, Verdict.FAIL)
    assert judge_case(evidence(WORSE, rows=rows, duel=make_duel())).verdict is Verdict.FAIL


@pytest.mark.parametrize(
    ("demand", "base", "verdict"),
    [
        (Demand.QUALITY, {"quality": EQUAL}, Verdict.PASS),
        (Demand.QUALITY, {"quality": FEW}, Verdict.ERROR),
        (Demand.QUALITY, {"quality": replace(EQUAL, are_other_examples=True)}, Verdict.FAIL),
        (Demand.QUALITY, {"no_quality": Gap("it raised")}, Verdict.FAIL),
        (Demand.EQUIVALENT, {"quality": EQUAL}, Verdict.FAIL),
    ],
)
def test_a_score_stands_in_for_changed_results_only_where_it_can(demand, base, verdict):
    found = evidence(case=replace(CASE, results=demand), duel=make_duel(results=CHANGED, **base))
    assert judge_case(found).verdict is verdict


def test_the_base_is_scored_too_unless_it_cannot_be():
    def wanted(**base):
        return next_sampling(evidence(None, duel=make_duel(**base)))

    assert wanted() is Sampling.QUALITY_WITH_BASE
    assert wanted(no_quality=Gap("why")) is wanted(no_base=Gap("why")) is Sampling.QUALITY
    same = evidence(case=replace(CASE, results=Demand.QUALITY), duel=make_duel(quality=FEW))
    assert (judge_case(same).verdict, next_sampling(same)) == (Verdict.PASS, None)
