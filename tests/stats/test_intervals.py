"""Seeded simulations of the intervals and the stopping rule."""

import math
import random

import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from gate.stats import (
    LOOKS,
    Change,
    answer,
    estimate,
    geometric_mean,
    is_clear,
    keep_sampling,
    paired_ratio,
)


def normal(chance, spread):
    return lambda: math.exp(chance.gauss(0, spread))


def heavy_tails(chance, spread):
    """Student's t with two degrees of freedom, whose variance is infinite."""
    return lambda: math.exp(chance.gauss(0, spread) / max(0.01, chance.expovariate(1) ** 0.5))


def drift(chance, spread):
    """The machine's speed wanders by 2% a block, and the sides take turns at going first."""

    def pair():
        times, speed, offset = ([], []), 1.0, normal(chance, spread)()
        for order in chance.sample([(0, 1), (1, 0)] * 2, 4):
            for side in order:
                speed *= math.exp(chance.gauss(0.01, 0.02))
                times[side].append(speed * offset**side)
        return paired_ratio(times[1], times[0])

    return pair


def duel(pair, ratio=1.0, cases=1, threshold=0.05):
    ratios, clear = [], False
    while keep_sampling(len(ratios), clear, out_of_time=False):
        ratios.append(ratio * pair())
        clear = len(ratios) in LOOKS and is_clear(found := estimate(ratios, cases), threshold)
    return answer(found, threshold)


def test_with_few_processes_it_is_students_t_corrected_for_looks_and_cases():
    ratios = [1.21, 1.18, 1.3, 1.25]
    test = scipy.stats.ttest_1samp([math.log(ratio) for ratio in ratios], 0)
    found = estimate(ratios, cases=5)
    assert found.p_value == pytest.approx(test.pvalue)
    interval = test.confidence_interval(1 - 0.01 / 5 / len(LOOKS))
    assert [found.low, found.high] == pytest.approx([math.exp(bound) for bound in interval])


def test_one_odd_process_among_many_moves_nothing():
    found = estimate([1.09, 1.1, 1.11] * 3 + [0.5], cases=1)
    assert 1.07 < found.low < found.high < 1.13


@pytest.mark.parametrize("noise", [normal, heavy_tails, drift])
def test_the_intervals_of_all_looks_together_cover_the_truth(noise):
    pair = noise(random.Random(0), 0.05)
    misses = 0
    for _ in range(1500):
        ratios = [1.3 * pair() for _ in range(LOOKS[-1])]
        misses += any(not (e := estimate(ratios[:n], 1)).low <= 1.3 <= e.high for n in LOOKS)
    assert 0 < misses <= 21  # 1%, and what chance adds to it in so many runs


@pytest.mark.parametrize("noise", [normal, heavy_tails, drift])
@pytest.mark.parametrize("spread", [0.02, 0.15])
def test_a_suite_of_50_unchanged_cases_blocks_in_at_most_1_of_100_runs(noise, spread):
    pair = noise(random.Random(1), spread)
    suites = ([duel(pair, cases=50) for _ in range(50)] for _ in range(100))
    assert sum(Change.SLOWER in answers for answers in suites) <= 1


@pytest.mark.parametrize("noise", [normal, heavy_tails, drift])
@pytest.mark.parametrize(
    ("ratio", "expected"), [(1.1, Change.SLOWER), (1.02, Change.UNCHANGED), (0.8, Change.FASTER)]
)
def test_a_real_change_gets_its_answer(noise, ratio, expected):
    pair = noise(random.Random(2), 0.015)
    assert [duel(pair, ratio) for _ in range(200)].count(expected) >= 195


def test_too_much_noise_is_inconclusive_and_never_unchanged():
    answers = [duel(normal(random.Random(seed), 0.5), 1.1) for seed in range(50)]
    assert answers.count(Change.INCONCLUSIVE) > 45 and Change.UNCHANGED not in answers


@given(st.lists(st.floats(0.01, 100), min_size=2, max_size=40))
def test_swapping_the_sides_inverts_the_estimate(ratios):
    found, inverse = estimate(ratios, 1), estimate([1 / ratio for ratio in ratios], 1)
    assert found.low <= found.value <= found.high
    assert found.value * inverse.value == pytest.approx(1)
    assert 0 <= found.p_value <= 1


def test_the_geometric_mean_is_surer_than_its_parts():
    parts = [estimate([scale * r for r in (0.98, 1, 1, 1 / 0.98)], 2) for scale in (1, 4)]
    mean = geometric_mean(parts)
    assert mean.value == pytest.approx(2)
    assert 0 < mean.margin < parts[0].margin / 2


def test_pairing_cancels_drift_and_ignores_an_interruption():
    assert paired_ratio([2, 4, 6, 800, 10], [1, 2, 3, 4, 5]) == pytest.approx(2)


def test_sampling_stops_only_at_a_look_or_when_time_is_up():
    def stops(**state):
        return [n for n in range(LOOKS[-1] + 1) if not keep_sampling(n, **state)]

    assert stops(clear=True, out_of_time=False) == list(LOOKS)
    assert stops(clear=False, out_of_time=False) == [LOOKS[-1]]
    assert stops(clear=False, out_of_time=True)[:2] == [LOOKS[0], LOOKS[0] + 1]
