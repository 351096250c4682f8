"""The one rule by which a figure meets or misses its limit."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchgate.stats import Figure, Interval, Outcome


def around(value, margin):
    return Interval(value, value - margin, value + margin, value - 2 * margin, value + 2 * margin)


EXAMPLES = [
    (around(10, 0), {}, Outcome.MET),
    (around(10.1, 0), {}, Outcome.MISSED),
    (around(9, 1), {}, Outcome.MET),
    (around(9.5, 1), {}, Outcome.UNDECIDED),
    (around(11.5, 1), {}, Outcome.UNDECIDED),
    (around(12.5, 1), {}, Outcome.MISSED),
    (around(10.5, 1), {"noise_threshold": 8}, Outcome.MISSED),
    (around(9.5, 0.7), {"noise_threshold": 8}, Outcome.UNDECIDED),
    (around(9.5, 1), {"noise_threshold": 11}, Outcome.MET),
    (around(10.5, 0), {"noise_threshold": 11}, Outcome.UNDECIDED),
    (around(14.5, 1), {"accepted": 15}, Outcome.ACCEPTED),
    (around(11, 1), {"accepted": 15}, Outcome.ACCEPTED),
    (around(9.5, 1), {"accepted": 15}, Outcome.MET),
    (around(13, 3), {"accepted": 15}, Outcome.UNDECIDED),
    (around(16, 1), {"accepted": 15}, Outcome.UNDECIDED),
    (around(18, 1), {"accepted": 15}, Outcome.MISSED),
    (around(13, 3), {"too_large": 12}, Outcome.TOO_LARGE),
    (around(13, 3), {"too_large": 14}, Outcome.UNDECIDED),
    (around(13, 0), {"too_large": 12}, Outcome.MISSED),
]


@pytest.mark.parametrize(("interval", "settings", "outcome"), EXAMPLES)
def test_each_interval_gets_its_outcome_in_either_direction(interval, settings, outcome):
    assert Figure(interval, 10, **settings).outcome is outcome
    mirrored = {name: -value for name, value in settings.items()}
    assert Figure(interval.negated(), -10, higher_is_better=True, **mirrored).outcome is outcome


@given(st.floats(0, 20), st.floats(0, 5), st.floats(0, 5))
def test_more_noise_never_decides_a_figure(value, margin, more):
    quiet, noisy = (Figure(around(value, m), 10).outcome for m in (margin, margin + more))
    assert noisy in (quiet, Outcome.UNDECIDED)


@pytest.mark.parametrize(
    ("times", "outcome"),
    [([12, 9], Outcome.MET), ([12, 11], Outcome.UNDECIDED), ([12, 11, 30], Outcome.MISSED)],
)
def test_the_shortest_time_passes_at_once_and_blocks_only_after_enough(times, outcome):
    assert Figure(Interval.shortest(times, enough=3), 10).outcome is outcome
