from dataclasses import replace

import pytest

from support import make_case, make_duel, make_evidence, make_row, make_run
from torchgate.judge import judge_case
from torchgate.judge.loosening import enforce, in_baseline, in_run, in_spec
from torchgate.records import (
    Acceptance,
    Backend,
    Check,
    Demand,
    Dimension,
    DType,
    InputSummary,
    KnownFailure,
    Loosening,
    OutputRule,
    Quality,
    Status,
    Thresholds,
    Topic,
    Verdict,
)

STRICT = Thresholds(speedup=1.2, flops=0.0, latency_ms=10)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"thresholds": replace(STRICT, speedup=1.1)}, "`speedup` went from 1.2 to 1.1"),
        ({"thresholds": replace(STRICT, speedup=None)}, "`speedup` went from 1.2 to none"),
        ({"thresholds": replace(STRICT, scale=0.9)}, "`scale` went from 1 to 0.9"),
        ({"thresholds": replace(STRICT, flops=None)}, "`flops` went from 0 to none"),
        ({"thresholds": replace(STRICT, latency_ms=12)}, "`latency_ms` went from 10 to 12"),
        ({"skip": "flaky"}, "now skipped (flaky)"),
        ({"checks": (Check.PERFORMANCE,)}, "`checks` lost correctness"),
        ({"allow_nan": True}, "`allow_nan` went from false to true"),
        (
            {"outputs": (OutputRule("a", ignore=True),)},
            "`outputs` gained `a` {ignore: true}",
        ),
        (
            {"known_failures": (KnownFailure("b", Status.OOM),)},
            "`known_failures` gained `b` {status: OOM}",
        ),
    ],
)
def test_a_looser_spec_is_listed_and_a_stricter_one_is_not(change, message):
    before = make_case(thresholds=STRICT)
    assert list(in_spec(before, replace(before, **change))) == [message]
    assert list(in_spec(replace(before, **change), before)) == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tolerance": {"any": 0.1}}, "`tolerance` went from none to 0.1"),
        ({"autocast": DType.BFLOAT16}, "`autocast` went from none to bfloat16"),
        (
            {"outputs": (OutputRule("a", {"any": 1e-6}),)},
            "`outputs` gained `a` {tolerance: 0.000001}",
        ),
        ({"backend": Backend("inductor", "dynamo")}, "`use` went from inductor to dynamo"),
        ({"factory": "a:b"}, "`factory` went from models.py:make to a:b"),
    ],
)
def test_an_edit_that_is_not_provably_stricter_is_listed_either_way(change, message):
    before = make_case()
    assert list(in_spec(before, replace(before, **change))) == [message]
    assert len(list(in_spec(replace(before, **change), before))) == 1


def test_a_new_machines_row_cannot_hide_memory():
    hiding = [make_row("Old"), make_row(dynamo_peak_mem=0.1)]
    assert "from 0.01 to 0.1" in next(in_baseline(make_case(), hiding[:1], hiding))
    assert "from 0.01 to 0.1" in next(in_run(make_evidence(hiding[1:], duel=make_duel()), []))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([make_row(graph_breaks=2)], "baseline `graph_breaks` went from 0 to 2"),
        ([make_row(dynamo_peak_mem=None)], "baseline `dynamo_peak_mem` went from 0.01 to none"),
        ([make_row(speedup=1.1)], "baseline `speedup` went from 1.5 to 1.1"),
        ([make_row(speedup_low=0.1)], "baseline `speedup_low` went from 1.45 to 0.1"),
        ([make_row(), make_row("New", graph_breaks=1)], "baseline `graph_breaks` went from 0 to 1"),
        ([], "its baseline row for Test CPU / 1 thread was removed"),
    ],
)
def test_a_worse_baseline_row_is_listed(rows, message):
    assert list(in_baseline(make_case(), [make_row()], rows)) == [message]


def test_a_better_row_or_another_machines_is_not():
    rows = [make_row(speedup=2.0, dynamo_peak_mem=0.001), make_row("New", speedup=0.5)]
    assert list(in_baseline(make_case(), [make_row()], rows)) == []


def test_enforcing_fails_the_case_also_when_it_is_gone():
    passed = judge_case(make_evidence())
    assert list(in_spec(make_case(), None)) == ["removed from the spec"]
    loosened = [Loosening(passed.id, "ranker", "a"), Loosening("gone/cpu", "gone", "b")]
    run = enforce(make_run(passed, loosened=(*loosened, Loosening("", "untracked", "c"))))
    assert [result.verdict for result in run.cases] == [Verdict.FAIL] * 2
    assert [finding.message for finding in run.blocking] == ["loosened: c"]


def rule(**settings):
    return {"outputs": (OutputRule("a", **settings),)}


def sizes(low, high, axis=0):
    return {"dynamic": (Dimension("n", low, high, {"x": axis}),)}


@pytest.mark.parametrize(
    ("strict", "loose"),
    [
        (rule(tolerance={"any": 0.1}), rule(tolerance={"any": 0.2})),
        (rule(cosine=0.99), rule(cosine=0.9)),
        (rule(kl=0.1), rule(kl=0.2)),
        (rule(top_k=1), rule(top_k=1, agreement=0.9)),
        (sizes(1, 8), sizes(2, 8)),
        (sizes(1, 8), sizes(1, 4)),
        (sizes(1, 8), {}),
        ({"tolerance": {"any": 0.1, "float16": 1}}, {"tolerance": {"any": 0.1, "float16": 2}}),
        ({"quality": Quality("a", "b", 0.01)}, {"quality": Quality("a", "b", 0.02)}),
        ({"samples": ("a", "b")}, {"samples": ("a",)}),
        ({"results": Demand.IDENTICAL}, {}),
        ({"thresholds": Thresholds(percentile=99)}, {"thresholds": Thresholds(percentile=90)}),
        ({"thresholds": Thresholds(percentile=99)}, {}),
        ({"backend": Backend("inductor", "inductor", {"fullgraph": True})}, {}),
        ({}, {"backend": Backend("inductor", "inductor", {"functional": True})}),
    ],
)
def test_each_kind_of_setting_has_a_stricter_side(strict, loose):
    assert len(list(in_spec(make_case(**strict), make_case(**loose)))) == 1
    assert list(in_spec(make_case(**loose), make_case(**strict))) == []


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (rule(cosine=0.9), rule(kl=0.1)),
        (rule(top_k=1), rule(top_k=5)),
        (rule(cosine=0.9), {}),
        (sizes(1, 8), sizes(1, 8, axis=1)),
        ({"quality": Quality("a", "b")}, {"quality": Quality("c", "b")}),
        ({"quality": Quality("a", "b")}, {}),
        ({"samples": ("a",)}, {}),
    ],
)
def test_settings_that_cannot_be_ranked_are_listed_either_way(one, other):
    assert list(in_spec(make_case(**one), make_case(**other)))
    assert list(in_spec(make_case(**other), make_case(**one)))


@pytest.mark.parametrize(
    ("edit", "is_edited"),
    [
        ({"mean": 0.08, "std": 0.95}, False),
        ({"mean": 0.1}, True),
        ({"std": 1.2}, True),
        ({"form": "float16 (10000,)"}, True),
        ({"path": "y"}, True),
    ],
)
def test_an_edited_sample_is_listed_and_another_draw_is_not(edit, is_edited):
    before = InputSummary("x", "float32 (10000,)", 10000, mean=0, std=1)
    evidence = make_evidence(duel=make_duel(inputs=(before,)), inputs=(replace(before, **edit),))
    assert list(in_run(evidence, [])) == (["its samples were edited: `x`"] if is_edited else [])


def test_a_new_acceptance_is_listed_and_one_that_the_base_had_is_not():
    def row(mark):
        slowdown, change = (
            Acceptance(Topic.SLOWDOWN, "1.3", mark),
            Acceptance(Topic.RESULTS, "", mark),
        )
        return replace(make_row(), acceptances=(slowdown, change))

    assert list(in_baseline(make_case(), [row("a")], [row("a")])) == []
    assert list(in_baseline(make_case(), [row("a")], [row("b")])) == [
        "a slowdown of up to 1.30x was accepted",
        "a difference from the base was accepted, which a reviewer should confirm",
    ]
