from dataclasses import replace

import pytest

from support import make_case, make_duel, make_evidence, make_row, make_run
from torchgate.judge import judge_case, next_sampling
from torchgate.records import (
    Compilation,
    Device,
    FailOn,
    Failure,
    Operator,
    Sampling,
    Status,
    Timing,
    Verdict,
)


def judge(*arguments, **keywords):
    return judge_case(make_evidence(*arguments, **keywords))


def blocking(result):
    return [finding.message for finding in result.findings if finding.blocking]


def test_a_latency_budget_blocks_on_the_median_or_a_percentile():
    assert blocking(judge(None, {"latency_ms": 8})) == [
        "median latency 10 ms (> 8 ms; +25.0% from target)"
    ]
    spiky = (Timing((0.01,), (0.01,), singles=(0.01,) * 18 + (0.05,) * 2),) * 4
    assert blocking(judge(None, {"latency_ms": 20}, timings=spiky)) == []
    assert blocking(judge(None, {"latency_ms": 20, "percentile": 90}, timings=spiky)) == []
    [message] = blocking(judge(None, {"latency_ms": 20, "percentile": 95}, timings=spiky))
    assert message.startswith("p95 latency 50 ms")


def test_one_slow_process_does_not_break_a_latency_budget():
    timings = tuple(Timing((0.01,), (seconds,)) for seconds in (0.1, 0.01, 0.01, 0.01))
    evidence = make_evidence(None, {"latency_ms": 12}, timings=timings)
    assert judge_case(evidence).verdict is Verdict.INCONCLUSIVE
    assert next_sampling(evidence) is Sampling.SPEEDUP


def test_a_memory_budget():
    assert blocking(judge(None, {"memory_budget": 10**7})) == []
    assert blocking(judge(None, {"memory_budget": 5 * 10**6})) == [
        "peak memory 10 MB (> 5 MB; +100.0% from target)"
    ]


@pytest.mark.parametrize(
    ("retries", "verdict", "sampling"),
    [
        ((), Verdict.INCONCLUSIVE, Sampling.COMPILE_TIME),
        ((2.9,), Verdict.PASS, None),
        ((5.0, 4.0), Verdict.FAIL, None),
    ],
)
def test_compile_time_blocks_only_when_three_compilations_agree(retries, verdict, sampling):
    evidence = make_evidence(None, {"compile_seconds": 3}, compile_retries=retries)
    assert (judge_case(evidence).verdict, next_sampling(evidence)) == (verdict, sampling)


def test_stored_latency_blocks_on_a_dedicated_runner_unless_a_duel_overrules_it():
    case = make_case(device=Device("cpu", 1, None, False, dedicated=True))
    assert blocking(judge([make_row()], case=case, latency=0.0126)) == [
        "latency 12.6 ms (> 10.5 ms; +20.0% from target)"
    ]
    assert blocking(judge([make_row()], case=case, latency=0.0126, duel=make_duel())) == []


def test_flops_and_operators_block_only_with_a_threshold():
    rows = [make_row("Another CPU", flops=1000, captured_operators=2)]
    measured = {"flops": 2000, "compilation": Compilation(1, 0, captured=(Operator("mm", 3),))}
    assert "work rose from 1 kFLOP to 2 kFLOP" in [
        f.message for f in judge(rows, **measured).findings
    ]
    assert blocking(judge(rows, **measured)) == []
    assert blocking(judge(rows, {"flops": 0, "operators": 0.1}, **measured)) == [
        "work 2 kFLOP (> 1 kFLOP; +100.0% from target)",
        "captured operators 3 (> 2.2; +36.4% from target)",
    ]


def test_a_recompile_blocks_with_its_guard_and_a_torch_upgrade_is_named_beside_it():
    compilation = Compilation(1, 0, recompiles=1, failed_guards=("m.py:1: a guard",))
    row = replace(make_row(recompiles=0), torch="2.12.0")
    [finding] = judge([row], compilation=compilation).findings
    assert finding.blocking and finding.message == "1 recompile (> 0; +1 from target)"
    assert "m.py:1: a guard" in finding.detail
    assert "That was torch 2.12.0, and this is 2.13.0." in finding.detail


def test_the_suites_geometric_mean():
    suite = [judge(case=make_case(str(speedup)), speedups=[speedup] * 4) for speedup in (1.0, 4.0)]
    suite.append(judge(case=make_case(use="eager")))
    assert make_run(*suite, geomean_floor=1.9).verdict is Verdict.PASS
    result = make_run(*suite, geomean_floor=2.5)
    assert blocking(result) == ["2.000x (< 2.50x; -20.0% from target)"]
    assert make_run(*suite[2:], geomean_floor=1.0).verdict is Verdict.ERROR


def test_a_skip_can_be_made_a_failure():
    skip = Failure(Status.SKIPPED, "slow")
    assert judge(failure=skip, fail_on=[FailOn.SKIPPED]).verdict is Verdict.FAIL
    assert judge(fail_on=[FailOn.SKIPPED]).verdict is Verdict.PASS
