"""Seeded simulations of the rule for paired scores."""

import numpy
import pytest

from torchgate.stats import Outcome
from torchgate.stats.scores import examples_needed, figure, is_clear, loss, next_look, pair


def is_worse(found, drop):
    return figure(found, drop).outcome is Outcome.MISSED


def blocks(chance, lost, gained, most=6000):
    """Of a reference that is right in 80%, with a `drop` of 1%."""
    reference = chance.random(most) < 0.8
    flips = chance.random(most) < numpy.where(reference, lost, gained)
    sides, examples = [reference.astype(float), (reference ^ flips).astype(float)], 0
    while examples < most:
        examples = min(most, next_look(examples))
        if is_clear(found := loss(pair(*(s[:examples].tolist() for s in sides)), 1), 0.01):
            break
    return is_worse(found, 0.01)


def test_twice_the_drop_blocks_and_an_equal_model_does_not():
    chance = numpy.random.default_rng(0)
    assert sum(blocks(chance, 0.02, 0) for _ in range(100)) >= 98
    assert not any(blocks(chance, 0.01, 0.04) for _ in range(100))


def test_a_run_of_equal_scores_proves_only_so_much():
    scores = pair([1.0] * 100, [1.0] * 100)
    assert not is_clear(loss(scores, 1), 0.01)
    needed = examples_needed(scores, 1, 0.01)
    assert 0.99**needed < 0.005 and needed < 750
    assert is_clear(loss(pair([1.0] * needed, [1.0] * needed), 1), 0.01)


def test_the_drop_is_a_share_of_the_size_of_a_negative_score():
    reference = [-2.0 - n % 3 for n in range(300)]
    found = loss(pair(reference, [1.1 * score for score in reference]), 1)
    assert found.value == pytest.approx(0.1) and is_worse(found, 0.05) and found.high < 0.11
