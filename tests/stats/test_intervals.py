import math
import random

import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from gate.stats import LOOKS, estimate_ratio, keep_sampling, paired_ratio


def test_the_estimate_is_students_t_on_logarithms():
    ratios = [1.21, 1.18, 1.3, 1.25]
    test = scipy.stats.ttest_1samp([math.log(ratio) for ratio in ratios], 0)
    estimate = estimate_ratio(ratios)
    assert estimate.p_value == pytest.approx(test.pvalue)
    interval = [math.exp(bound) for bound in test.confidence_interval(0.99)]
    assert [estimate.low, estimate.high] == pytest.approx(interval)


@pytest.mark.parametrize("processes", LOOKS)
def test_intervals_cover_the_truth(processes):
    noise = random.Random(0)
    estimates = [
        estimate_ratio([1.3 * noise.lognormvariate(0, 0.1) for _ in range(processes)])
        for _ in range(4000)
    ]
    assert 20 <= sum(not e.low <= 1.3 <= e.high for e in estimates) <= 60


@given(st.lists(st.floats(0.01, 100), min_size=2, max_size=8))
def test_swapping_the_sides_inverts_the_estimate(ratios):
    estimate, inverse = estimate_ratio(ratios), estimate_ratio([1 / ratio for ratio in ratios])
    assert estimate.low <= estimate.value <= estimate.high
    assert estimate.value * inverse.value == pytest.approx(1)
    assert 0 <= estimate.p_value <= 1


def test_pairing_cancels_drift_and_ignores_an_interruption():
    assert paired_ratio([2, 4, 6, 800, 10], [1, 2, 3, 4, 5]) == pytest.approx(2)


def test_sampling_stops_only_at_a_look():
    assert [n for n in range(1, 9) if not keep_sampling(n, settled=True)] == [3, 5, 8]
    assert [n for n in range(1, 9) if not keep_sampling(n, settled=False)] == [8]
