"""A script's noisy figure against the base's."""

from dataclasses import replace

import pytest

from support import make_evidence, make_row, make_script
from torchgate.judge import judge_case, next_sampling
from torchgate.records import Acceptance, Duel, MetricRule, Topic, Verdict


@pytest.mark.parametrize(
    ("seconds", "verdict"),
    [((1.18, 1.19, 1.2, 1.21), Verdict.PASS), ((1.48, 1.49, 1.5, 1.51), Verdict.FAIL)],
)
def test_an_accepted_slowdown_is_settled_at_once_and_a_larger_one_blocks(seconds, verdict):
    evidence = make_evidence(
        [replace(make_row(), acceptances=(Acceptance(Topic.SLOWDOWN, "1.2", "mark"),))],
        case=make_script(MetricRule("seconds", False, change=0.05)),
        printed=tuple({"seconds": value} for value in seconds),
        duel=Duel(printed=({"seconds": 1.0},) * 4),
        timings=(),
    )
    assert (judge_case(evidence).verdict, next_sampling(evidence)) == (verdict, None)
