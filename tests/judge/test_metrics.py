"""The figures that reports show, and the notes on what a case was not gated on."""

from dataclasses import astuple

import pytest

from support import make_case, make_duel, make_evidence, make_row
from torchgate.judge import judge_case
from torchgate.records import (
    Check,
    Compilation,
    Demand,
    InputSummary,
    Operator,
    Series,
    Timing,
    Verdict,
)


def judge(*arguments, **keywords):
    return judge_case(make_evidence(*arguments, **keywords))


def test_each_figure_has_its_unit():
    timing = Timing((0.015,), (0.01,), series={"per_token_ms": Series((0.004,), (0.002,))})
    compilation = Compilation(
        4.0, 0, captured=(Operator("a", 2), Operator("b", 3)), fallbacks=("c",)
    )
    metrics = judge(
        timings=(timing,) * 4,
        duel=make_duel([1.02] * 4),
        compilation=compilation,
        compile_retries=(3.0, 5.0),
        load_seconds=(2.0, 1.0),
    ).metrics
    expected = {
        "speedup": 1.5,
        "abs_latency": 10,
        "eager_latency": 15,
        "base_latency": 10,
        "duel_ratio": 1.02,
        "per_token_ms": 2,
        "tokens_per_second": 4000,
        "eager_peak_mem": 0.02,
        "dynamo_peak_mem": 0.01,
        "compression_ratio": 2,
        "compilation_latency": 3,
        "load_seconds": 1,
        "captured_operators": 5,
        "fallbacks": 1,
    }
    assert {name: metrics.get(name) for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("arguments", "against", "ratio", "target"),
    [
        ({"duel": make_duel([1.02] * 4)}, "the base", 1.02, 1.05),
        ({"rows": [make_row(speedup=1.8)]}, "the baseline", 1.2, 1.05),
        ({"thresholds": {"speedup": 2.5, "scale": 0.5}}, "eager", 1 / 1.5, 0.8),
        ({}, "eager", 1 / 1.5, None),
    ],
)
def test_a_case_stands_against_its_best_reference(arguments, against, ratio, target):
    found = astuple(judge(**arguments).standing)
    assert found == pytest.approx((against, ratio, ratio, ratio, target))


GATED = {"rows": [make_row()], "thresholds": {"speedup": 1.1}, "duel": make_duel()}


@pytest.mark.parametrize(
    ("lack", "notes"),
    [
        ({}, []),
        ({"rows": []}, []),
        ({"thresholds": None}, ["No minimum speedup"]),
        ({"duel": None}, ["Whether its results changed", "Latency was not compared"]),
        (
            {"duel": None, "rows": None},
            ["No baseline for graph breaks, peak memory, speedup. Add", "Whether", "Latency"],
        ),
        ({"case": make_case(results=Demand.IGNORE)}, ["Results are not compared"]),
        ({"case": make_case(use="eager")}, ["Speedup needs a backend"]),
        ({"case": make_case(checks=(Check.CORRECTNESS,))}, ["Performance was not checked"]),
        ({"compilation": Compilation(1, 0, is_warm=True)}, ["Compile time was not measured"]),
        ({"memory": None}, ["Peak memory was not measured"]),
    ],
)
def test_each_thing_that_was_not_gated_has_its_note(lack, notes):
    found = judge(**GATED | lack).ungated
    assert len(found) == len(notes) and all(map(str.startswith, found, notes))


def test_a_threshold_whose_figure_is_absent_is_missing_evidence():
    assert judge(thresholds={"flops": 0.01}).verdict is Verdict.ERROR
    assert judge(thresholds={"flops": 0.01}, flops=5).verdict is Verdict.PASS
    assert judge(thresholds={"memory_budget": 10**9}, memory=None).verdict is Verdict.ERROR
    assert judge(thresholds={"recompiles": 0}).verdict is Verdict.PASS
    assert judge(speedups=[1.5] * 3).verdict is Verdict.ERROR


@pytest.mark.parametrize(
    ("shapes", "ratio", "verdict"),
    [
        (["(8,)", "(4,)"], 1.0, Verdict.PASS),
        (["(4,)", "(2,)"], 0.5, Verdict.ERROR),
        (["(4,)", "(4,)"], 1.0, Verdict.ERROR),
        (["(4,)", "(2,)"], 2.0, Verdict.FAIL),
    ],
)
def test_a_duel_on_inputs_of_other_shapes_proves_no_pass(shapes, ratio, verdict):
    def inputs(shapes):
        return tuple(InputSummary(f"x{n}", f"float32 {s}", 4) for n, s in enumerate(shapes))

    duel = make_duel([ratio] * 4, inputs=inputs(["(4,)", "(8,)"]))
    assert judge(duel=duel, inputs=inputs(shapes)).verdict is verdict
