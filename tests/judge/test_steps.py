"""The first difference between two training runs, from made-up steps."""

from dataclasses import replace

import pytest

from torchgate.judge.steps import (
    Topic,
    Words,
    are_equal_alike,
    compare_steps,
    may_be_shifted_by_evaluation,
    varies_by_itself,
)
from torchgate.protocol.steps import Example, Reading, Step, Tensors
from torchgate.records import Results

NAMES = ("linear.weight", "norm.weight")
EXAMPLES = (Example("ab", "a"), Example("cd", "c"))
SETTINGS = {"lr": "0.001", "weight_decay": "0.0", "fused": "False"}


def step(number, errors=None, **changes):
    """`errors` gives, by kind, the relative error of `norm.weight` or of the one copy."""
    readings = {}
    for kind in Tensors:
        names = ["average"] if kind in (Tensors.COPIES, Tensors.EVALUATED) else NAMES
        readings[kind] = {n: Reading("float32", (4,), f"{n} {number}", size=0.5) for n in names}
        if kind in (errors or {}):
            readings[kind][names[-1]] = Reading("float32", (4,), "other", 0.5, errors[kind], 1.0)
    made = Step(
        number,
        position=number - 1,
        optimizers=("AdamW",),
        batches=("batch",),
        examples=EXAMPLES,
        loss=2.0,
        gradient_norm=1.0,
        settings=(SETTINGS,),
        groups=dict.fromkeys(NAMES, 0),
        readings=readings,
    )
    return replace(made, **changes)


def run(errors=None, at=range(1, 9), **changes):
    return [step(n, errors, **changes) if n in at else step(n) for n in range(1, 9)]


def without(steps, kind, name):
    def reduced(step):
        kept = {key: each for key, each in step.tensors(kind).items() if key != name}
        return replace(step, readings=step.readings | {kind: kept})

    return [reduced(step) for step in steps]


def judge(own, leader=None, noise=(), **options):
    return compare_steps(own, leader or run(), noise, Words("on the base"), **options)


OFF = {Tensors.GRADIENTS: 0.3}
DECAYED = {"settings": (SETTINGS, SETTINGS | {"weight_decay": "0.1"})}


@pytest.mark.parametrize(
    ("own", "summary"),
    [
        (
            run(at=[2], settings=(SETTINGS | {"lr": "0.004"},)),
            "step 2: the learning rate is 0.004, but 0.001 on the base",
        ),
        (
            run(**DECAYED, groups={"linear.weight": 0, "norm.weight": 1}),
            "step 1: `norm.weight` now gets weight decay 0.1, but 0 on the base",
        ),
        (run(groups={"linear.weight": 0}), "step 1: it no longer trains `norm.weight`"),
        (without(run(), Tensors.WEIGHTS, "norm.weight"), "step 1: the parameters differ: it lacks"),
        (without(run(), Tensors.GRADIENTS, "norm.weight"), "step 1: a gradient no longer"),
        (without(run(), Tensors.COPIES, "average"), "after step 1: it lacks the buffer or average"),
        (run({Tensors.WEIGHTS: 1e-5}, at=[1]), "step 1: it starts from other weights"),
        (run({Tensors.WEIGHTS: 0.1}, at=[5]), "step 5: the weights were changed outside"),
        (run({Tensors.WEIGHTS: 0.1}, at=[5], command=1), "step 5: it resumes from other weights"),
        (
            run(OFF, examples=EXAMPLES[:1], loss=3),
            "step 1: its batches together hold 1 example, but 2",
        ),
        (run(OFF, examples=EXAMPLES[:1] * 2), "step 1: its batches hold other examples: 1 of 2"),
        (run(OFF, batches=("other",), loss=3), "step 1: its batches hold the same examples"),
        (run(OFF, in_evaluation_mode=("norm",), loss=3), "step 1: it trains with `norm` in eval"),
        (run(OFF, dtype="bfloat16", loss=3), "step 1: it computes in bfloat16, but float32"),
        (run(OFF, at=[3], loss=2.5), "step 3: the loss is 2.5, but 2 on the base"),
        (run(OFF, has_old_gradients=True), "step 1: the gradients of an earlier backward pass"),
        (run(OFF, gradient_norm=1 / 65536), "step 1: the gradients are 65,500 times smaller"),
        (run(OFF, gradient_norm=None), "step 1: the gradients are NaN or infinite"),
        (run(OFF, **DECAYED), "step 1: the gradient of `norm.weight` differs by 30%"),
        (run({Tensors.UPDATED: 0.01}, at=[4]), "step 4: on the same gradients, the update of"),
        (run({Tensors.COPIES: 0.9}, at=[2]), "after step 1: the buffer or average `average`"),
        (run({Tensors.EVALUATED: 0.1}, at=[6]), "after step 5: on the same weights and inputs"),
        (run()[:5], "step 6: it makes 5 steps, but 8 on the base"),
        ([], "step 1: it makes 0 steps, but 8 on the base"),
    ],
)
def test_the_first_cause_is_named_with_its_step(own, summary):
    found = judge(own)
    assert found.answer is Results.CHANGED
    assert found.difference.summary.startswith(summary)


@pytest.mark.parametrize(
    ("own", "answer"),
    [
        (run(settings=(SETTINGS | {"fused": "True", "lr": "0.0010000000475"},)), Results.IDENTICAL),
        (run(loss=8.0, batches=("a", "b")), Results.IDENTICAL),
        (run({Tensors.GRADIENTS: 1e-6, Tensors.UPDATED: 1e-5}, loss=8.0), Results.ROUNDING),
    ],
)
def test_what_moves_no_gradient_and_no_update_passes(own, answer):
    assert judge(own).answer is answer


def test_a_small_error_needs_a_cause_or_must_last_since_rounding_may_tip_a_relu():
    small = {Tensors.GRADIENTS: 1e-3}
    assert judge(run(small, at=[2, 7])).answer is Results.ROUNDING
    assert judge(run(small)).answer is Results.CHANGED
    assert judge(run(small, at=[2], loss=2.001)).difference.topic is Topic.LOSS
    assert "0.2% larger" in judge(run(small, at=[2], gradient_norm=1.002)).difference.summary


def test_noise_widens_the_limit_of_gradients_but_hides_no_factor_loss_or_update():
    half = {"dtype": "bfloat16"}
    leader, noise = run(**half), run({Tensors.GRADIENTS: 0.02, Tensors.UPDATED: 0.5}, **half)
    off = {Tensors.GRADIENTS: 0.05}
    assert judge(run(off, **half), leader).answer is Results.CHANGED
    assert judge(run(off, **half), leader, noise).answer is Results.ROUNDING
    for own in (
        run(off, gradient_norm=1.09, **half),
        run(off, loss=2.1, **half),
        run({Tensors.UPDATED: 0.01}, **half),
    ):
        assert judge(own, leader, noise).answer is Results.CHANGED


def test_runs_that_agree_in_float64_may_round_more_but_not_without_bound():
    assert judge(run({Tensors.GRADIENTS: 3e-5})).answer is Results.CHANGED
    for error, answer in ((3e-5, Results.ROUNDING), (3e-3, Results.CHANGED)):
        assert judge(run({Tensors.GRADIENTS: error}), is_same_in_float64=True).answer is answer


def test_a_lost_loss_scale_blocks_before_any_gradient_has_vanished():
    leader = run(dtype="float16", has_loss_scale=True)
    found = judge(run({Tensors.GRADIENTS: 1e-6}, dtype="float16"), leader)
    assert found.difference.summary == "step 1: it computes in float16 without a loss scale"


def test_examples_are_known_again_in_any_order_padding_and_rank():
    padded = Example("cd000", "cd")
    ranks = [step(1, OFF, rank=0, examples=(padded,)), step(1, OFF, rank=1, examples=EXAMPLES[:1])]
    assert judge(ranks, run()[:1]).difference.topic is Topic.GRADIENTS


@pytest.mark.parametrize(
    ("own", "leader", "cause"),
    [
        (run({Tensors.GRADIENTS: None}, at=[3]), run(), "no room to compare step 3"),
        (run(gradient_norm=None), run(gradient_norm=None), "NaN or infinite in both"),
        (run(gradient_norm=0.0), run(gradient_norm=0.0), "any gradient but zeros"),
    ],
)
def test_runs_that_prove_nothing_are_missing_evidence(own, leader, cause):
    found = judge(own, leader)
    assert found.answer is None
    assert cause in found.gap.cause


def test_noise_that_is_no_rounding_shows_a_script_that_varies():
    assert not varies_by_itself(run({Tensors.GRADIENTS: 1e-3}), run())
    for noise in (run(OFF, at=[7]), run(loss=2.1), run(batches=("other",)), []):
        assert varies_by_itself(noise, run())


def test_other_draws_excuse_only_the_first_weights_and_only_if_ranks_still_share_them():
    first = {Tensors.WEIGHTS: 1.4}
    assert judge(run(first, at=[1]), has_other_draws=True).answer is Results.OTHER_WEIGHTS
    assert judge(run(first, at=[1, 2]), has_other_draws=True).difference.step == 2
    assert are_equal_alike([step(1, first), step(1, first, rank=1)], run())
    assert not are_equal_alike([step(1), step(1, first, rank=1)], run())


def test_random_numbers_that_part_ways_are_only_blamed_on_an_evaluation_just_before():
    shifted = {"at": [4], "generator": "other"}
    assert may_be_shifted_by_evaluation(run(**shifted, follows_evaluation=True), run())
    assert not may_be_shifted_by_evaluation(run(**shifted), run(at=[2], follows_evaluation=True))
