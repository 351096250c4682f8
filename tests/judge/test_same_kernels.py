"""A duel of long calls that one pair settles, and all that makes it go on instead."""

from dataclasses import replace

import pytest

from support import make_duel, make_evidence, make_row
from torchgate.judge import judge_case, next_sampling
from torchgate.records import Change, Fingerprint, Kernels, Pace, Sampling, Timing, Verdict

PACE = Pace(2.0)
KERNELS = Kernels("abc", calls=800, other_seconds=0.02)
VALUES = Fingerprint(weights="w", inputs="i", results="r")
ALIKE = {"pace": PACE, "kernels": KERNELS, "fingerprint": VALUES}


def evidence(ratios=(1.004,), head=(), base=(), **keywords):
    pairs = tuple(Timing((2.0,), (2.0 * ratio,), parent=1) for ratio in ratios)
    duel = make_duel(pairs=pairs, **ALIKE | dict(base))
    return make_evidence(duel=duel, **{"timings": ()} | ALIKE | dict(head) | keywords)


def test_one_pair_settles_it_and_the_report_says_what_was_inferred():
    assert next_sampling(evidence(ratios=())) is Sampling.DUEL
    assert next_sampling(evidence()) is None
    result = judge_case(evidence())
    assert (result.verdict, result.duel) == (Verdict.PASS, Change.UNCHANGED)
    assert result.findings[0].message == (
        "timed for one call, at 1.004x the base's 2 s. The bound of 1.010x is inferred: "
        "both sides run the same 800 kernels on the same values, and all else takes 20 ms"
    )
    assert any("speedup were not sampled" in note for note in result.ungated)


@pytest.mark.parametrize(
    "doubt",
    [
        {"ratios": [1.03]},
        {"ratios": [1.5]},
        {"ratios": [0.9]},
        {"ratios": [1.03, 1.0]},
        {"head": {"kernels": replace(KERNELS, other_seconds=0.11)}},
        {"head": {"kernels": replace(KERNELS, digest="other")}},
        {"base": {"kernels": None}},
        {"head": {"fingerprint": replace(VALUES, weights="other")}},
        {"head": {"fingerprint": None}, "base": {"fingerprint": None}},
        {"head": {"pace": replace(PACE, may_stall=True)}},
        {"base": {"pace": replace(PACE, reads_clock=True)}},
        {"thresholds": {"slowdown": 0.005}},
    ],
)
def test_any_doubt_takes_further_pairs_and_one_pair_never_blocks(doubt):
    assert next_sampling(evidence(**doubt)) in (Sampling.DUEL, Sampling.BOTH)
    result = judge_case(evidence(**doubt))
    assert result.verdict is Verdict.ERROR and result.duel in (None, Change.INCONCLUSIVE)


def test_four_pairs_are_judged_by_their_times_alone():
    assert judge_case(evidence([1.1] * 4)).duel is Change.SLOWER


@pytest.mark.parametrize(
    ("keywords", "wanted"),
    [
        ({"rows": [make_row()]}, None),
        ({"rows": []}, Sampling.SPEEDUP),
        ({"rows": [make_row(dynamo_peak_mem=1.0)]}, Sampling.SPEEDUP),
        ({"rows": [make_row()], "base": {"unseen": ("setup.py",)}}, Sampling.SPEEDUP),
        ({"thresholds": {"speedup": 1.1}}, Sampling.SPEEDUP),
        ({"thresholds": {"latency_ms": 3000}}, Sampling.SPEEDUP),
    ],
)
def test_the_speedup_is_still_sampled_for_a_limit_or_a_row_that_needs_it(keywords, wanted):
    assert next_sampling(evidence(**keywords)) is wanted
