import math
import random

import pytest

from support import make_case, make_evidence, make_row, make_run
from torchgate.judge import decide, judge_case, judge_orphan, next_sampling, worst_first
from torchgate.records import Check, Decision, Device, Effect, Failure, Kind, Status, Verdict
from torchgate.stats import LOOKS


def judge(*arguments, **keywords):
    return judge_case(make_evidence(*arguments, **keywords))


def kinds(result, effect=Effect.BLOCKS):
    return [finding.kind for finding in result.having(effect)]


def test_a_speedup_under_the_floor_blocks_with_its_distance():
    result = judge(thresholds={"speedup": 1.3, "scale": 0.95}, speedups=[1.112] * 4)
    [finding] = result.findings
    assert (result.status, result.verdict) == (Status.PASS, Verdict.FAIL)
    assert finding.message == "1.112x (< 1.24x; -10.0% from target)"
    assert finding.distance == pytest.approx(1.112 / 1.235 - 1)


def test_an_interval_across_the_floor_is_inconclusive_and_asks_for_more():
    evidence = make_evidence(thresholds={"speedup": 1.0}, speedups=[0.8, 0.9, 0.9, 1.05])
    assert judge_case(evidence).verdict is Verdict.INCONCLUSIVE
    assert next_sampling(evidence)
    assert not next_sampling(make_evidence(speedups=[0.99, 1.0, 1.0, 1.01]))


def test_a_speedup_is_sampled_until_its_interval_is_of_use():
    assert next_sampling(make_evidence(speedups=[0.8, 0.9, 0.9, 1.05]))
    assert not next_sampling(make_evidence(speedups=[0.85, 0.9, 0.9, 0.95] * 7))


def test_a_run_that_may_become_the_baseline_samples_until_its_interval_is_narrow():
    assert next_sampling(make_evidence([], speedups=[1.4, 1.5, 1.5, 1.6]))
    assert not next_sampling(make_evidence([], speedups=[1.499, 1.5, 1.5, 1.501]))


def test_eager_has_no_speedup_to_gate():
    result = judge([make_row()], {"speedup": 2}, make_case(use="eager"), speedups=[1.0] * 4)
    assert result.verdict is Verdict.PASS


@pytest.mark.parametrize(
    ("speedup", "verdict", "decision"),
    [
        (1.37, Verdict.FAIL, Decision.UPDATE),
        (1.40, Verdict.INCONCLUSIVE, Decision.KEEP),
        (1.44, Verdict.PASS, Decision.KEEP),
        (1.62, Verdict.PASS, Decision.KEEP),
        (1.64, Verdict.PASS, Decision.UPDATE),
    ],
)
def test_a_stored_speedup_moves_only_when_the_intervals_lie_apart(speedup, verdict, decision):
    evidence = make_evidence([make_row()], speedups=[speedup] * 4)
    assert (judge_case(evidence).verdict, decide(evidence)) == (verdict, decision)


def test_a_speedup_raised_by_hand_counts():
    assert kinds(judge([make_row(speedup=3.0)])) == [Kind.BASELINE_SPEEDUP]


@pytest.mark.parametrize("spread", [0.01, 0.05, 0.2])
def test_simulated_noise_does_not_block(spread):
    noise = random.Random(1)

    def run(rows):
        speedups = []
        for look in LOOKS:
            speedups += [1.5 * noise.lognormvariate(0, spread) for _ in range(look - len(speedups))]
            if not next_sampling(evidence := make_evidence(rows, speedups=speedups)):
                break
        return judge_case(evidence)

    verdicts = [run([make_row(**vars(run([]).metrics))]).verdict for _ in range(150)]
    assert Verdict.FAIL not in verdicts


def test_graph_breaks_block_with_their_reason():
    [finding] = judge([make_row()], graph_breaks=1).findings
    assert (finding.blocking, finding.distance) == (True, None)
    assert finding.message == "1 graph break (> 0; +1 from target)"
    assert finding.detail == "m.py:3: a branch"


def test_other_machines_lend_their_strictest_count_but_no_memory_or_speedup():
    rows = [make_row("A", graph_breaks=5), make_row("B", graph_breaks=1)]
    result = judge(rows, graph_breaks=2, memory=10**9, speedups=[0.5] * 4)
    assert kinds(result) == [Kind.GRAPH_BREAKS]
    assert any("No baseline for peak memory, speedup" in note for note in result.ungated)
    assert kinds(judge([*rows, make_row(graph_breaks=2)], graph_breaks=2)) == []


def test_memory_blocks_past_its_allowance():
    assert judge([make_row()], memory=10_400_000).findings == ()
    [finding] = judge([make_row()], memory=21_000_000).findings
    assert finding.message == "peak memory 21 MB (> 10.5 MB; +100.0% from target)"


def test_the_baselines_rounding_never_blocks():
    assert judge([make_row()], {"memory": 0}, memory=10_004_999).verdict is Verdict.PASS


def test_latency_is_only_a_suspicion():
    result = judge([make_row()], latency=1.0)
    assert (result.verdict, kinds(result, Effect.INFORMS)) == (Verdict.PASS, [Kind.LATENCY])
    assert decide(make_evidence([make_row()], latency=0.015)) is Decision.KEEP


def test_improvements_pass_and_can_be_accepted():
    evidence = make_evidence([make_row(status=Status.TIMEOUT, graph_breaks=2)], memory=10**6)
    result = judge_case(evidence)
    assert result.verdict is Verdict.PASS
    assert set(kinds(result, Effect.IMPROVES)) == {Kind.STATUS, Kind.GRAPH_BREAKS, Kind.MEMORY}
    assert decide(evidence) is Decision.UPDATE


def test_a_case_without_a_row_is_new():
    assert kinds(judge([]), Effect.INFORMS) == [Kind.NEW]
    assert decide(make_evidence([])) is Decision.ADD
    assert decide(make_evidence([make_row(dynamo_peak_mem=None)])) is Decision.UPDATE


@pytest.mark.parametrize("seconds", [math.nan, math.inf, 0.0, -1.0])
def test_an_impossible_time_fails_and_is_never_accepted(seconds):
    evidence = make_evidence([], latency=seconds)
    assert kinds(judge_case(evidence)) == [Kind.MEASUREMENT]
    assert judge_case(evidence).metrics.speedup is None
    assert decide(evidence) is Decision.REFUSE


@pytest.mark.parametrize("status", [status for status in Status if status is not Status.PASS])
def test_each_status_has_its_verdict_even_if_the_baseline_agrees(status):
    expected = {
        Status.SKIPPED: Verdict.SKIPPED,
        Status.UNCHANGED: Verdict.SKIPPED,
        Status.UNAVAILABLE: Verdict.ERROR,
        Status.EAGER_TWO_RUNS_DIFFER: Verdict.ERROR,
        Status.NOT_RUN: Verdict.ERROR,
    }.get(status, Verdict.FAIL)
    evidence = make_evidence([make_row(status=status)], failure=Failure(status, "why"))
    assert judge_case(evidence).verdict is expected
    assert decide(evidence) is (Decision.IGNORE if expected is Verdict.SKIPPED else Decision.REFUSE)


def test_an_optional_device_excuses_absence_only():
    case = make_case(device=Device("cuda", 1, None, optional=True))
    assert judge(case=case, failure=Failure(Status.UNAVAILABLE, "")).verdict is Verdict.SKIPPED
    assert judge(case=case, failure=Failure(Status.OOM, "")).verdict is Verdict.FAIL


def test_a_check_that_was_left_out_is_said_to_be():
    evidence = make_evidence(case=make_case(checks=(Check.CORRECTNESS,)), speedups=[])
    assert "Performance was not checked" in judge_case(evidence).ungated[0]
    assert not next_sampling(evidence)


def test_the_runs_verdict():
    passed, failed = judge(), judge_orphan(make_row())
    skipped = judge(failure=Failure(Status.SKIPPED, "slow"))
    absent = judge(failure=Failure(Status.UNAVAILABLE, "no card"))
    assert make_run(passed, skipped).verdict is Verdict.PASS
    assert make_run(failed, absent, gaps=["no baseline"]).verdict is Verdict.FAIL
    for results, gaps in [([], []), ([skipped], []), ([passed, absent], []), ([passed], ["gap"])]:
        assert make_run(*results, gaps=gaps).verdict is Verdict.ERROR


def test_the_worst_come_first():
    def slow(name, speedup):
        return judge(None, {"speedup": 1}, make_case(name), speedups=[speedup] * 4)

    crash = judge(case=make_case("crash"), failure=Failure(Status.FAIL_TO_RUN, ""))
    ranked = worst_first([slow("fine", 2), slow("near", 0.95), slow("far", 0.5), crash])
    assert [result.name for result in ranked] == ["crash", "far", "near", "fine"]


def test_a_stored_interval_too_wide_to_gate_on_is_said_to_be():
    assert "too uncertain" in " ".join(judge([make_row(speedup_low=0.5)]).ungated)
    assert "too uncertain" not in " ".join(judge([make_row()]).ungated)
