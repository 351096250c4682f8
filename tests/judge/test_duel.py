from dataclasses import replace

import pytest

from support import make_duel, make_evidence, make_row
from torchgate.diagnose.symptoms import full_duel
from torchgate.judge import decide, judge_case, next_sampling
from torchgate.records import (
    Acceptance,
    Change,
    Compilation,
    Decision,
    Effect,
    FailOn,
    Gap,
    Kind,
    Operator,
    Results,
    ResultsChange,
    Sampling,
    Timing,
    Topic,
    Verdict,
)

NOISY = [0.9, 1.0, 1.1, 1.25]


def judge(*arguments, **keywords):
    return judge_case(make_evidence(*arguments, **keywords))


def accepted(ratio, machine="Another CPU"):
    return replace(make_row(machine), acceptances=(Acceptance(Topic.SLOWDOWN, str(ratio), "m1"),))


@pytest.mark.parametrize(
    ("ratios", "change", "verdict"),
    [
        ([1.2] * 4, Change.SLOWER, Verdict.FAIL),
        ([1.04] * 4, Change.UNCHANGED, Verdict.PASS),
        ([0.8] * 4, Change.FASTER, Verdict.PASS),
        (NOISY, Change.INCONCLUSIVE, Verdict.INCONCLUSIVE),
    ],
)
def test_each_answer_has_its_verdict(ratios, change, verdict):
    result = judge(duel=make_duel(ratios))
    assert (result.duel, result.verdict) == (change, verdict)


def test_a_slowdown_says_how_far_from_target():
    [finding] = judge([make_row()], duel=make_duel([1.26] * 4)).findings
    assert finding.message == "1.260x the base's time (> 1.05x; +20.0% from target)"
    assert finding.distance == pytest.approx(0.2) and finding.acceptable


def test_inconclusive_shows_what_could_have_been_seen_and_blocks_only_on_request():
    [finding] = judge(duel=make_duel(NOISY)).findings
    assert "the smallest slowdown that this run could have seen is 9" in finding.message
    for strict in (
        {"thresholds": {"block_inconclusive": True}},
        {"fail_on": [FailOn.INCONCLUSIVE]},
    ):
        evidence = make_evidence([make_row()], duel=make_duel(NOISY), **strict)
        assert judge_case(evidence).verdict is Verdict.FAIL
        assert (next_sampling(evidence), decide(evidence)) == (Sampling.DUEL, Decision.KEEP)


def test_sampling_ends_with_a_clear_answer_or_the_budget():
    assert next_sampling(make_evidence(duel=make_duel([2.0] * 3))) is Sampling.DUEL
    assert next_sampling(make_evidence(duel=make_duel([2.0] * 4))) is None
    assert next_sampling(make_evidence(duel=make_duel(NOISY, seconds=121))) is None
    barely = make_evidence(duel=make_duel([1.047, 1.05, 1.052, 1.055]))
    assert (judge_case(barely).duel, next_sampling(barely)) == (Change.SLOWER, Sampling.DUEL)


def test_a_case_that_its_results_block_anyway_gets_a_short_duel():
    duel = make_duel(NOISY, seconds=10)
    changed = replace(duel, results=ResultsChange(Results.CHANGED, difference="it is off"))
    sampled = [next_sampling(make_evidence(duel=d)) for d in (duel, changed)]
    assert sampled == [Sampling.DUEL, None]


def test_more_cases_widen_the_interval():
    evidence = make_evidence(duel=make_duel([1.08, 1.09, 1.1, 1.11]))
    assert judge_case(evidence).duel is Change.SLOWER
    assert judge_case(replace(evidence, timed_cases=50)).duel is Change.INCONCLUSIVE


@pytest.mark.parametrize(
    ("ratios", "marks", "verdict"),
    [
        ([1.29] * 4, (), Verdict.PASS),
        ([1.29] * 4, ("m1",), Verdict.FAIL),
        ([1.5] * 4, (), Verdict.FAIL),
        ([1.3, 1.31, 1.31, 1.32], (), Verdict.INCONCLUSIVE),
    ],
)
def test_an_allowance_from_any_machine_holds_until_the_base_has_its_mark(ratios, marks, verdict):
    assert judge([accepted(1.3)], duel=make_duel(ratios, marks=marks)).verdict is verdict


def test_a_duel_overrules_the_stored_speedup_only_if_it_saw_the_whole_change():
    def verdict(duel):
        return judge([make_row()], speedups=[1.0] * 4, duel=duel).verdict

    assert verdict(make_duel()) is Verdict.PASS
    assert verdict(make_duel(unseen=("uv.lock",))) is Verdict.FAIL
    assert verdict(make_duel(NOISY)) is Verdict.FAIL
    assert verdict(make_duel(no_base=Gap("it is new", is_expected=True))) is Verdict.FAIL


def test_when_only_eager_got_faster_it_says_so():
    for duel in (None, make_duel()):
        [finding] = judge([make_row()], speedups=[1.0] * 4, duel=duel).findings
        assert "Only eager got faster, from 15 ms to 10 ms" in finding.message + finding.detail
    [finding, _] = judge([make_row()], speedups=[1.0] * 4, latency=0.015).findings
    assert "Only eager" not in finding.detail


def test_a_missing_base_is_never_shown_as_unchanged():
    result = judge([make_row()], duel=make_duel(no_base=Gap("it is new", is_expected=True)))
    assert result.duel is None and result.metrics.duel_ratio is None
    assert result.findings[0].message == "no duel, so only the baseline can gate it: it is new"


def test_without_a_row_counts_are_gated_against_the_base():
    result = judge([], duel=make_duel(), graph_breaks=1, memory=2 * 10**7)
    assert {f.kind for f in result.having(Effect.BLOCKS)} == {Kind.GRAPH_BREAKS, Kind.MEMORY}
    assert judge([make_row(graph_breaks=1)], duel=make_duel(), graph_breaks=1).findings == ()


def test_a_slowdown_names_the_new_break_and_not_one_that_moved():
    before = Compilation(1, 1, ("m.py:3: a print",))
    now = Compilation(1, 2, ("m.py:5: a print", "m.py:9: a branch"))
    duel = make_duel([2.0] * 4, compilation=before, profile=(Operator("mm", 1, 1.0),))
    profile = (Operator("mm", 1, 0.5), Operator("sort", 2, 0.5))
    result = judge(duel=duel, compilation=now, profile=profile)
    [finding] = [f for f in result.findings if f.kind is Kind.DUEL]
    assert finding.detail.splitlines()[1:] == [
        "New graph break: m.py:9: a branch",
        "Gained the most time: `sort` +10 ms.",
        "Gained the most calls: `sort` 0 to 2 calls.",
    ]


def test_a_torch_upgrade_that_both_sides_have_is_left_to_the_stored_speedup():
    row = replace(make_row(), torch="2.12.0")
    assert judge([row], speedups=[1.0] * 4, duel=make_duel()).verdict is Verdict.FAIL


def test_an_accepted_slowdown_does_not_block_through_another_rows_speedup():
    duel = make_duel([1.5] * 4, unseen=("pyproject.toml",))
    assert (
        judge([make_row(), accepted(1.55)], speedups=[1.0] * 4, duel=duel).verdict is Verdict.PASS
    )


def test_a_count_that_was_accepted_elsewhere_and_merged_blames_no_later_change():
    def verdict(*rows):
        duel = make_duel(compilation=Compilation(1, 1))
        return judge([make_row(), *rows], graph_breaks=1, duel=duel).verdict

    assert verdict() is Verdict.FAIL
    assert verdict(make_row("Another CPU", graph_breaks=1)) is Verdict.PASS


def test_an_accepted_count_holds_until_its_merge_and_two_branches_counts_add_up():
    def verdict(rows, on_base, marks=(), **duel):
        duel = make_duel(compilation=Compilation(1, on_base), marks=marks, **duel)
        evidence = make_evidence(rows, graph_breaks=2, duel=duel)
        return judge_case(replace(evidence, acceptances=[accepted])).verdict

    [finding] = judge(graph_breaks=2, duel=make_duel()).blocking
    accepted = replace(finding.acceptance, mark="m")
    assert (verdict(None, 0), verdict(None, 0, ("m",))) == (Verdict.PASS, Verdict.FAIL)
    amended = [replace(make_row(graph_breaks=1), amended=("graph_breaks",))]
    assert verdict(amended, 2, ("m",)) is Verdict.PASS
    assert verdict(amended, 2, ("m",), unseen=("requirements.txt",)) is Verdict.FAIL


@pytest.mark.parametrize(("is_new", "verdict"), [(True, Verdict.PASS), (False, Verdict.FAIL)])
def test_a_strict_run_needs_a_duel_of_every_case_that_is_not_new(is_new, verdict):
    duel = make_duel(no_base=Gap("why", is_expected=is_new))
    assert judge(duel=duel, fail_on=[FailOn.INCONCLUSIVE]).verdict is verdict


def test_an_allowance_is_at_most_the_threshold_past_the_estimate():
    [finding] = judge([make_row()], duel=make_duel([1.8, 1.85, 2.0, 2.05])).findings
    assert float(finding.acceptance.value) == pytest.approx(1.92 * 1.05, 0.01)


@pytest.mark.parametrize(
    "lack",
    [
        {"gaps": (Gap("why", "b"),)},
        {"duel": make_duel(no_base=Gap("why"))},
        {"duel": make_duel(results=None, no_results=Gap("why"))},
        {"duel": make_duel(no_quality=Gap("why"))},
    ],
)
def test_every_gap_reaches_the_verdict(lack):
    result = judge(**lack)
    assert result.verdict is Verdict.ERROR and result.findings[0].message.endswith("why")


def test_an_accepted_gap_covers_only_that_comparison():
    [finding] = judge([make_row()], duel=make_duel(no_base=Gap("why"))).findings
    rows = [replace(make_row(), acceptances=(replace(finding.acceptance, mark="m1"),))]
    assert judge(rows, duel=make_duel(no_base=Gap("in other words"))).verdict is Verdict.PASS
    assert judge(rows, duel=make_duel(no_base=Gap("why"), marks=("m1",))).verdict is Verdict.ERROR
    assert judge(rows, duel=make_duel(results=None)).verdict is Verdict.ERROR


def forked(ratios, parents):
    pairs = (Timing((0.01,), (0.01 * r,), parent=p) for r, p in zip(ratios, parents, strict=True))
    return make_evidence(duel=make_duel(pairs=tuple(pairs)))


@pytest.mark.parametrize("rule", [next_sampling, full_duel], ids=["run", "bisect"])
def test_a_block_from_forks_is_confirmed_from_other_processes(rule):
    ratios = [1.15, 1.151, 1.149, 1.152]
    assert rule(forked(ratios, [1] * 4)) is Sampling.FRESH_START
    assert rule(forked([*ratios, *ratios, 1.15], [1] * 4 + [2] * 5)) is None
    lucky = forked([*ratios, 1.0, 1.001, 0.999, 1.0, 1.002], [1] * 4 + [2] * 5)
    assert judge_case(lucky).verdict is not Verdict.FAIL


def test_a_long_duel_loads_both_sides_anew_now_and_then():
    def wanted(pairs):
        return next_sampling(forked(([0.6, 1.7] * pairs)[:pairs], [1] * pairs))

    anew = [pairs for pairs in range(14, 100) if wanted(pairs) is Sampling.FRESH_START]
    assert anew == [19, 60, 90]


def test_a_stall_in_every_fifth_call_blocks():
    pairs = [Timing((0.01,) * 10, (0.01, 0.01, 0.01, 0.01, 0.11 + n / 1e4) * 2) for n in range(4)]
    [finding] = judge(duel=make_duel(pairs=tuple(pairs))).blocking
    assert "the base's total time" in finding.message and "some calls stall" in finding.detail


def test_a_large_estimate_gets_more_time_and_may_not_stay_undecided():
    def evidence(seconds):
        duel = make_duel([0.5, 4.5] * 7, seconds=seconds)
        return make_evidence(duel=duel)

    assert (next_sampling(evidence(200)), next_sampling(evidence(500))) == (Sampling.DUEL, None)
    assert judge_case(evidence(500)).verdict is Verdict.ERROR


def test_disturbed_samples_are_left_out_and_shown():
    hot = Timing((0.01,), (0.03,), disturbance="the card was hot")
    result = judge(duel=make_duel(pairs=(*make_duel().pairs, hot, hot)))
    assert result.duel is Change.UNCHANGED
    assert result.findings[0].message == "warning: in 2 of 6 timing samples, the card was hot"


def test_nothing_is_called_improved_where_the_results_changed():
    duel = make_duel([0.5] * 4, results=ResultsChange(Results.CHANGED, difference="a"))
    assert not judge(duel=duel).having(Effect.IMPROVES)
    assert judge(duel=make_duel([0.5] * 4)).having(Effect.IMPROVES)
