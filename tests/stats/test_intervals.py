"""Seeded simulations of the intervals and the stopping rule."""

import math
import random
import statistics

import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from torchgate.records import Change
from torchgate.stats import (
    LOOKS,
    answer,
    estimate,
    geometric_mean,
    is_clear,
    keep_sampling,
    typical_ratio,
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
        return typical_ratio(times[1], times[0])

    # Simulating each of a million pairs would take minutes, so they are drawn from fewer.
    pairs = [pair() for _ in range(20_000)]
    return lambda: chance.choice(pairs)


def duel(pair, ratio=1.0, cases=1, threshold=0.05):
    ratios = []
    for look in LOOKS:
        ratios += [ratio * pair() for _ in range(look - len(ratios))]
        if not keep_sampling(look, is_clear(found := estimate(ratios, cases), threshold), 0):
            break
    return answer(found, threshold)


def test_with_few_processes_it_is_students_t_and_a_block_is_corrected_for_looks_and_cases():
    ratios = [1.21, 1.18, 1.3, 1.25]
    test = scipy.stats.ttest_1samp([math.log(ratio) for ratio in ratios], 0)
    found = estimate(ratios, cases=5)
    assert found.p_value == pytest.approx(test.pvalue)
    for bounds, level in (
        ([found.low, found.high], 0.99),
        ([found.sure_low, found.sure_high], 1 - 2 * 0.01 / 8 / 5),
    ):
        assert bounds == pytest.approx(list(map(math.exp, test.confidence_interval(level))))


def test_forks_of_one_process_never_average_its_luck_away():
    pair = normal(random.Random(0), 0.02)
    ratios = [pair() for _ in range(300)]
    one, three = (estimate(ratios, 1, [1 + n % k for n in range(300)]) for k in (1, 3))
    assert one.margin > 1.4 * three.margin > 3 * estimate(ratios, 1).margin


def test_parents_that_differ_widen_the_interval():
    pair = normal(random.Random(0), 0.01)
    ratios = [luck * pair() for luck in (1.0, 1.12) for _ in range(20)]
    assert estimate(ratios, 1, [1] * 20 + [2] * 20).sure_low < 1 < estimate(ratios, 1).sure_low


def test_one_odd_process_among_many_moves_nothing():
    found = estimate([1.09, 1.1, 1.11] * 3 + [0.5], cases=1)
    assert 1.07 < found.low < found.high < 1.13


@pytest.mark.parametrize("noise", [normal, heavy_tails, drift])
def test_at_no_look_does_the_bound_for_a_block_pass_the_truth(noise):
    pair = noise(random.Random(0), 0.05)
    misses = 0
    for _ in range(1000):
        ratios = [1.3 * pair() for _ in range(LOOKS[-1])]
        misses += any(estimate(ratios[:n], 1).sure_low > 1.3 for n in LOOKS)
    assert 0 < misses <= 16  # 1%, and what chance adds to it in so many runs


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
    answers = [duel(normal(random.Random(seed), 1.5), 1.1) for seed in range(50)]
    assert answers.count(Change.INCONCLUSIVE) > 35 and Change.UNCHANGED not in answers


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


def test_a_sample_cancels_drift_and_ignores_an_interruption():
    assert typical_ratio([2, 4, 6, 800, 10], [1, 2, 3, 4, 5]) == pytest.approx(2)


def test_a_sample_is_almost_as_steady_as_a_mean_where_nothing_interrupts():
    block = normal(random.Random(0), 0.1)
    sides = ([[block() for _ in range(20)] for _ in range(2)] for _ in range(2000))
    scatter = statistics.stdev(math.log(typical_ratio(*both)) for both in sides)
    assert scatter < 1.1 * 0.1 * math.sqrt(2 / 20)


def test_a_fifth_of_the_processes_may_be_unlucky_on_each_side():
    pair = normal(random.Random(0), 0.01)
    ratios = [luck * pair() for luck in (0.7, 1, 1, 1, 1.4) * 8]
    assert estimate(ratios, 1).margin < 0.02


def test_sampling_stops_only_at_a_look_or_when_time_is_up():
    def stops(**state):
        return [n for n in range(LOOKS[-1] + 1) if not keep_sampling(n, **state)]

    assert stops(clear=True, budgets_spent=0) == list(LOOKS)
    assert stops(clear=False, budgets_spent=0) == [LOOKS[-1]]
    assert stops(clear=False, budgets_spent=1.1)[:2] == [LOOKS[0], LOOKS[0] + 1]
    assert stops(clear=False, budgets_spent=3, is_large=True) == [LOOKS[-1]]
    assert stops(clear=False, budgets_spent=9, is_large=True)[0] == LOOKS[3]
