"""Memory that grows with every call, and the time to load."""

from dataclasses import replace

import pytest

from support import make_case, make_duel, make_evidence, make_row
from torchgate.judge import judge_case, next_sampling
from torchgate.records import Check, Effect, Growth, Sampling, Verdict


@pytest.mark.parametrize(
    ("stored", "growth", "effect", "message"),
    [
        (None, 4000, Effect.BLOCKS, "memory grows by 4 kB with every call"),
        (2500, 4000, Effect.INFORMS, "accepted: memory grows by 4 kB with every call"),
        (1500, 4000, Effect.BLOCKS, "memory grows by 4 kB with every call"),
        (1500, None, Effect.IMPROVES, "memory no longer grows"),
    ],
)
def test_growth_blocks_unless_about_as_much_was_accepted(stored, growth, effect, message):
    rows = [make_row(memory_growth=stored), make_row("Another CPU")]
    [finding] = judge_case(make_evidence(rows, growth=growth and Growth(growth, 99))).findings
    assert (finding.effect, finding.message) == (effect, message)


def loading(now, before=1.0, rows=None):
    duel = make_duel(load_seconds=(before, 9.0))
    return make_evidence(rows or [make_row()], duel=duel, load_seconds=now)


@pytest.mark.parametrize(
    ("now", "before", "verdict", "sampling"),
    [
        ((2.0,), 1.0, Verdict.PASS, None),
        ((0.015,) * 5, 0.001, Verdict.PASS, None),
        ((3.0,) * 4, 1.0, Verdict.INCONCLUSIVE, Sampling.LOAD_TIME),
        ((3.0, 3.0, 1.5), 1.0, Verdict.PASS, None),
        ((3.0,) * 5, 1.0, Verdict.FAIL, None),
    ],
)
def test_loading_blocks_when_five_loads_take_twice_as_long(now, before, verdict, sampling):
    evidence = loading(now, before)
    assert (judge_case(evidence).verdict, next_sampling(evidence)) == (verdict, sampling)


def test_a_case_that_is_not_timed_is_not_left_undecided_by_one_slow_load():
    untimed = replace(loading((3.0,)), case=make_case(checks=(Check.CORRECTNESS,)))
    assert judge_case(untimed).verdict is Verdict.PASS


def test_an_accepted_load_time_may_double_once_more():
    [finding] = judge_case(loading((3.0, 4.0, 4.0, 4.0, 4.0))).findings
    assert (
        finding.message == "loading takes 3 s, and 1 s on the base (> 2.02 s; +48.5% from target)"
    )
    rows = [replace(make_row(), acceptances=(replace(finding.acceptance, mark="m"),))]
    [accepted] = judge_case(loading((5.5,), rows=rows)).findings
    assert accepted.effect is Effect.INFORMS and accepted.acceptance == finding.acceptance
    assert judge_case(loading((6.5,) * 5, rows=rows)).verdict is Verdict.FAIL
