"""Scoring a model on the user's examples, order by order."""

import pytest
import torch

from torchgate.protocol import Action, Order
from torchgate.records import DType, Quality, Status
from torchgate.worker.correctness.quality import Examples
from torchgate.worker.process.failures import CaseFailed
from trials import run_trial

FUNCTIONS = """
    import torch

    def batches():
        for number in range(3):
            yield [torch.full((2,), float(number))], torch.tensor([0.0, 1.0])

    def nothing():
        return []

    def unlabelled():
        yield torch.ones(2)

    def score(output, labels):
        return output + labels

    def bits(output, labels):
        return [torch.finfo(output.dtype).bits]

    def mean(output, labels):
        return output.mean()

    def infinite(output, labels):
        return output / 0
"""


@pytest.fixture
def scorer(shared_project):
    def make(data="batches", score="score", **settings):
        file = shared_project.write("scoring.py", FUNCTIONS)
        quality = Quality(f"{file}:{data}", f"{file}:{score}")
        trial = run_trial(
            lambda: (torch.neg, torch.ones(2)), lambda _: torch.clone, quality=quality, **settings
        )
        return Examples(trial.case, lambda output: output), trial

    return make


def test_each_order_goes_on_where_it_is_told_to_and_both_sides_get_the_same_batches(scorer):
    examples, trial = scorer()
    first = examples.score(Order(Action.SCORE, 3), trial.side, trial.reference)
    assert (first.scores, first.eager_scores) == (
        (0, 1, 1, 2),
        (0, 1, -1, 0),
    ) and not first.is_final
    rest = examples.score(Order(Action.SCORE, 9, first_batch=2), trial.side, None)
    assert (rest.scores, rest.eager_scores, rest.is_final) == ((2, 3), (), True)
    assert len({*first.batches, *rest.batches}) == 3
    assert scorer()[0].score(Order(Action.SCORE, 9, first_batch=2), trial.side, None) == rest


def test_the_examples_get_the_cases_dtype(scorer):
    examples, trial = scorer(score="bits", dtype=DType.BFLOAT16)
    assert examples.score(Order(Action.SCORE, 1), trial.side, None).scores == (16,)


def test_reading_through_shows_another_score(scorer):
    def read(score):
        examples, trial = scorer(score=score)
        return examples.read_through(trial.side)

    assert read("score") == read("score") != read("bits")


@pytest.mark.parametrize(
    ("functions", "status", "cause"),
    [
        ({"data": "nothing"}, Status.MODEL_FAIL_TO_LOAD, "`quality.data`: it yields nothing"),
        ({"data": "unlabelled"}, Status.MODEL_FAIL_TO_LOAD, "it yields a Tensor, not"),
        ({"score": "mean"}, Status.MODEL_FAIL_TO_LOAD, "not one number per example"),
        ({"score": "infinite"}, Status.FAIL_ACCURACY, "a score in batch 1 of"),
    ],
)
def test_a_faulty_function_is_named(scorer, functions, status, cause):
    examples, trial = scorer(**functions)
    with pytest.raises(CaseFailed) as caught:
        examples.score(Order(Action.SCORE, 1), trial.side, None)
    assert caught.value.failure.status is status and cause in caught.value.failure.cause
