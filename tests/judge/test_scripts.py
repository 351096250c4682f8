"""A script's metrics against their targets, the baseline and the base."""

from dataclasses import replace

import pytest

from support import make_evidence, make_row, make_script
from torchgate.judge import judge_case, next_sampling
from torchgate.judge.loosening import in_baseline, in_spec
from torchgate.records import Acceptance, Duel, Effect, FailOn, MetricRule, Sampling, Topic, Verdict

COST = MetricRule("cost", higher_is_better=False, change=0.05)
RATE = MetricRule("cost", higher_is_better=True, change=0.05)
ACCEPTED = replace(make_row(), acceptances=(Acceptance(Topic.SLOWDOWN, "1.2", "mark"),))


def evidence(values, base=None, rows=None, rule=COST, dedicated=False, **more):
    def runs(numbers):
        return tuple({"cost": number} for number in numbers)

    duel = Duel(printed=runs(base)) if base else None
    case = make_script(rule, dedicated=dedicated)
    return make_evidence(rows, case=case, printed=runs(values), duel=duel, timings=(), **more)


def stored(value, **row):
    return [make_row(scores={"cost": value}, **row)]


def near(value):
    return [value * factor for factor in (0.998, 0.999, 1.001, 1.002)]


def findings(*arguments, **keywords):
    found = judge_case(evidence(*arguments, **keywords)).findings
    return [(finding.effect, finding.message) for finding in found]


@pytest.mark.parametrize(
    ("rule", "value", "effect", "message"),
    [
        (COST, 12, Effect.BLOCKS, "`cost` 12 (> 10.5; +14.3% from target)"),
        (RATE, 8, Effect.BLOCKS, "`cost` 8 (< 9.5; -15.8% from target)"),
        (COST, 8, Effect.IMPROVES, "`cost` went from 10 to 8"),
        (RATE, 12, Effect.IMPROVES, "`cost` went from 10 to 12"),
    ],
)
def test_a_metric_is_gated_against_the_base_or_a_row_that_can_be_trusted(
    rule, value, effect, message
):
    for arguments in (
        {"values": [value] * 4, "base": [10] * 4},
        {"values": near(value), "base": [10] * 4},
        {"values": [value] * 4, "rows": stored(10)},
        {"values": near(value), "rows": stored(10), "dedicated": True},
    ):
        assert findings(rule=rule, **arguments) == [(effect, message)]


@pytest.mark.parametrize("value", [9.6, 10.5])
def test_a_move_within_the_allowed_change_is_no_news(value):
    assert findings([value] * 2, [10] * 2) == []


def test_a_regression_says_what_it_was_compared_with_and_what_accepting_allows():
    [noisy] = judge_case(evidence(near(12), [10] * 4, stored(10))).findings
    assert noisy.detail == (
        "The base has 10, and 5% worse is allowed. In 4 runs it lay between 11.976 and 12.024."
    )
    assert 1.2 < float(noisy.acceptance.value) < 1.21
    [steady] = judge_case(evidence([12] * 4, rows=stored(10))).findings
    assert steady.detail.startswith("The baseline has 10") and "the same in 4 runs" in steady.detail
    assert steady.acceptable and not steady.acceptance


def test_a_noisy_metric_against_a_shared_runners_row_is_only_a_suspicion():
    message = "`cost` went from 10 to 12, which is only a suspicion: `--base` would settle it"
    assert findings(near(12), rows=stored(10)) == [(Effect.INFORMS, message)]
    assert findings(near(10), rows=stored(10)) == []
    [note] = judge_case(evidence(near(12), rows=stored(10))).ungated
    assert note.startswith("Varies between runs")
    [note] = judge_case(evidence([12, 12])).ungated
    assert note.startswith("No baseline for `cost`")
    for gated in (evidence([10, 10], rows=stored(10)), evidence(near(10), [10] * 4)):
        assert judge_case(gated).ungated == ()


@pytest.mark.parametrize(("rule", "worse", "better"), [(COST, 12, 8), (RATE, 8, 12)])
def test_beside_the_base_a_stored_value_only_accepts_a_worse_one(rule, worse, better):
    def verdict(value, row):
        rows = stored(row, machine="Another CPU") + stored(10, machine="A third")
        return judge_case(evidence([value] * 4, [10] * 4, rows, rule)).verdict

    assert (verdict(worse, worse), verdict(worse, better)) == (Verdict.PASS, Verdict.FAIL)
    assert verdict(10, better) is Verdict.PASS


@pytest.mark.parametrize(("value", "verdict"), [(11.99, Verdict.PASS), (15, Verdict.FAIL)])
def test_an_accepted_slowdown_is_settled_at_once_and_a_larger_one_blocks(value, verdict):
    found = evidence(near(value), [10] * 4, [ACCEPTED])
    assert (judge_case(found).verdict, next_sampling(found)) == (verdict, None)
    assert judge_case(evidence([11.99] * 4, [10] * 4, [ACCEPTED])).verdict is Verdict.FAIL


@pytest.mark.parametrize(
    ("is_higher_better", "values", "verdict"),
    [
        (False, near(9), Verdict.PASS),
        (False, near(11), Verdict.FAIL),
        (True, near(9), Verdict.FAIL),
        (True, [10, 10], Verdict.PASS),
        (True, [8, 9, 11, 12], Verdict.INCONCLUSIVE),
    ],
)
def test_a_target_blocks_only_when_it_is_surely_missed(is_higher_better, values, verdict):
    rule = MetricRule("cost", is_higher_better, target=10)
    assert judge_case(evidence(values, rule=rule)).verdict is verdict


@pytest.mark.parametrize(
    ("values", "base", "spent", "sampling"),
    [
        ([10], [10], 0, Sampling.SCRIPT_RUN),
        ([10, 10], [10, 10], 0, None),
        ([10, 10], [10, 11], 0, Sampling.SCRIPT_RUN),
        ([12, 12], [10, 10], 0, Sampling.SCRIPT_RUN),  # coarse timings may agree by chance
        ([12] * 4, [10] * 4, 0, None),
        ([8, 9, 12, 13], [10] * 4, 60, Sampling.SCRIPT_RUN),
        ([8, 9, 12, 13], [10] * 4, 130, None),
        ([8, 9, 22, 23], [10] * 4, 130, Sampling.SCRIPT_RUN),
    ],
)
def test_a_script_runs_until_it_is_decided_or_out_of_time(values, base, spent, sampling):
    assert next_sampling(evidence(values, base, timing_seconds=spent)) is sampling


@pytest.mark.parametrize(
    ("rule", "mean", "verdict"),
    [
        (COST, 12.4, Verdict.INCONCLUSIVE),
        (COST, 12.6, Verdict.ERROR),
        (RATE, 8.1, Verdict.INCONCLUSIVE),
        (RATE, 7.9, Verdict.ERROR),
    ],
)
def test_a_large_loss_may_not_stay_undecided(rule, mean, verdict):
    arguments = [mean - 5, mean - 4, mean + 4, mean + 5], [10] * 4, None, rule
    assert judge_case(evidence(*arguments)).verdict is verdict
    assert judge_case(evidence(*arguments, fail_on=[FailOn.INCONCLUSIVE])).verdict is Verdict.FAIL


@pytest.mark.parametrize(("rule", "worse", "better"), [(COST, 12, 8), (RATE, 8, 12)])
def test_a_worse_row_or_an_easier_rule_is_a_loosening(rule, worse, better):
    def loosened(value):
        return list(in_baseline(make_script(rule), stored(10), stored(value)))

    assert loosened(worse) == [f"baseline `cost` went from 10 to {worse}"]
    assert loosened(better) == loosened(10.1) == loosened(9.9) == []
    strict = make_script(replace(rule, target=10))
    for edit in ({"target": worse}, {"target": None}, {"change": 0.1}, {"name": "other"}):
        assert list(in_spec(strict, make_script(replace(strict.metrics[0], **edit))))
    assert not list(in_spec(strict, make_script(replace(rule, target=better, change=0.01))))
