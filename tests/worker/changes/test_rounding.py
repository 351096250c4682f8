"""Rounding only: the same mathematics, and a close result in the run that users make."""

import ctypes
import math

import numpy
import pytest
import torch
from comparing import change, passes
from small_models import ending, keeping
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from torchgate.records import Demand, DType, Results

BFLOAT16, TRAINING = {"dtype": DType.BFLOAT16}, {"mode": "training"}


def only_natively(edit):
    """As a fast path for one dtype does, which no float64 run takes."""
    return lambda y: y if y.dtype is torch.float64 else edit(y.clone())


def scaled(index, factor):
    def edit(y):
        y[index] *= factor
        return y

    return edit


def with_small_column(factor):
    return lambda y: torch.cat([y * 1e4, y[:, :1].sigmoid() * 1e-3 * factor], 1)


def with_rounded_gradient(y):
    y = y.clone()
    if y.requires_grad:
        y.register_hook(lambda gradient: gradient.bfloat16().to(gradient.dtype))
    return y.tanh()


def same(y):
    return y


@pytest.mark.parametrize(
    ("base", "head", "settings", "text"),
    [
        (same, only_natively(scaled(3, 0)), {}, "at [3, "),
        (same, only_natively(scaled((3, 3), 2)), {}, "1 of 512 elements"),
        (same, only_natively(scaled(3, 1.04)), BFLOAT16, "at index 3 of axis 0"),
        (same, only_natively(scaled((5, 5), math.nan)), {}, "it is NaN now"),
        (same, scaled((7, 3), 1.001), {}, "1 of 512 elements"),
        (with_small_column(1), with_small_column(2), {}, "16 of 528 elements"),
        (lambda y: functional.softplus(99 * y), lambda y: (99 * y).exp().log1p(), {}, "Inf now"),
        (torch.tanh, lambda y: y.half().float().tanh(), {}, "has an error of"),
        (
            lambda y: (y + 300).var(-1, correction=0),
            lambda y: (y + 300).square().mean(-1) - (y + 300).mean(-1) ** 2,
            {},
            "has an error of",
        ),
        (lambda y: y.argsort(), lambda y: only_natively(torch.neg)(y).argsort(), {}, " tie"),
        (lambda y: y.argmax(-1), lambda y: (y + 99).bfloat16().argmax(-1), {}, " tie"),
        (
            lambda y: (y + 7).float().sigmoid().argmax(-1),
            lambda y: (y + 7).sigmoid().argmax(-1),
            BFLOAT16,
            "more than ties explain",
        ),
        (lambda y: (-20 * y).sigmoid(), lambda y: 1 - (20 * y).sigmoid(), {}, "underflows"),
        (torch.tanh, with_rounded_gradient, TRAINING, "gradient `weight` in call 1 has an error"),
        (same, lambda y: y / 2 + y.detach() / 2, {}, "gradient `weight` in a backward pass"),
        (
            lambda y: (y.float() * 100).cumsum(-1).sin().to(y.dtype),
            lambda y: (y * 100).cumsum(-1).sin(),
            BFLOAT16,
            "`output` in call 1 is off",
        ),
    ],
)
def test_what_is_never_rounding(base, head, settings, text):
    found = change(ending(base), ending(head), **settings)
    assert not passes(found) and text in found.difference


def test_a_submodule_that_loses_precision_is_found_among_the_rounding_of_others():
    class Angles(nn.Module):
        def __init__(self, dtype):
            super().__init__()
            self.dtype = dtype

        def forward(self, x):
            angles = torch.arange(200)[:, None].to(self.dtype) * torch.linspace(0, 1, 32).to(
                self.dtype
            )
            return angles.cos().to(x.dtype)

    def factory(dtype):
        def tail(module, y, x):
            return y + 1e-2 * module.angles(x)

        return keeping(tail, lambda module: setattr(module, "angles", Angles(dtype)), rows=200)

    found = change(factory(torch.float32), factory(torch.bfloat16), **BFLOAT16)
    assert found.answer is Results.LESS_PRECISE and found.culprit.startswith("`angles`")


def test_a_gradient_that_is_gone_blocks_in_inference_too():
    found = change(ending(torch.tanh), ending(lambda y: y.detach().tanh()))
    assert found.breaches == ("2 parameters lost their gradient: `weight`, `bias`",)


def test_a_backward_pass_that_cannot_run_is_said_and_does_not_block():
    found = change(ending(torch.tanh), ending(lambda y: torch.from_numpy(y.numpy()).tanh()))
    assert passes(found) and "Can't call numpy()" in found.no_backward


def test_a_large_gradient_is_compared_in_each_row():
    def factory(share):
        def build():
            model = nn.Embedding(300, 300)
            model.register_forward_hook(lambda _, ids, y: torch.lerp(y, y.detach(), share))
            return model, torch.tensor([7])

        return build

    assert "gradient `weight`" in change(factory(0.0), factory(0.5)).difference


def layer_norm_by_hand(y):
    centred = y - y.mean(-1, keepdim=True)
    return centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt()


def two_experts(weights, chosen):
    return (weights * chosen).sum(-1), chosen


@pytest.mark.parametrize("settings", [{}, BFLOAT16, TRAINING])
@pytest.mark.parametrize(
    ("base", "head"),
    [
        (lambda y: functional.layer_norm(y, [32]), layer_norm_by_hand),
        (lambda y: y * y.sigmoid(), functional.silu),
        (
            lambda y: two_experts((top := y.softmax(-1).topk(2))[0] / top[0].sum(-1, True), top[1]),
            lambda y: two_experts((top := y.topk(2))[0].softmax(-1), top[1]),
        ),
        (lambda y: (y, (y - y.mean(0)).mean(0)), lambda y: (y, y.mean(0) - y.T.mean(1))),
    ],
)
def test_the_same_mathematics_in_another_order_passes(base, head, settings):
    assert change(ending(base, 512), ending(head, 512), **settings).answer is Results.ROUNDING


def test_the_root_of_a_rounded_zero_is_rounding():
    base, head = (lambda y: (y[:, None] - y).norm(dim=-1)), (lambda y: torch.cdist(y, y))
    assert change(ending(base, 40), ending(head, 40)).answer is Results.ROUNDING


def table():
    return (torch.arange(512.0)[:, None] / 1e4 ** (torch.arange(32.0) / 32)).sin()


TABLE = table()


@torch.library.custom_op("torchgate_tests::exp", mutates_args=())
def custom_exp(y: torch.Tensor) -> torch.Tensor:
    assert y.dtype is torch.float32
    return y.exp()


def exp_by_pointer(y):
    """As a C++ kernel does, which takes whatever it is given for float32."""
    y = y.float().contiguous()
    result = torch.empty_like(y)
    given, written = ((ctypes.c_float * y.numel()).from_address(t.data_ptr()) for t in (y, result))
    numpy.exp(numpy.ctypeslib.as_array(given), out=numpy.ctypeslib.as_array(written))
    return result


def exp_in_float32(y):
    """As a Triton kernel does, which stores in the dtype that it was given."""
    result = torch.empty_like(y)
    result.numpy()[:] = numpy.exp(y.numpy().astype(numpy.float32))
    return result


@pytest.mark.parametrize(
    ("base", "head"),
    [
        (lambda y: (y + table()) * 3, lambda y: 3 * y + 3 * TABLE),
        (lambda y: y.exp() / 3 * 3, custom_exp),
        (lambda y: y.detach().exp() / 3 * 3, lambda y: exp_by_pointer(y.detach())),
        (lambda y: y.detach().exp() / 3 * 3, lambda y: exp_in_float32(y.detach())),
    ],
)
def test_float32_inside_a_float64_run_is_no_change_of_mathematics(base, head):
    found = change(ending(base, 512), ending(head, 512))
    assert found.answer is Results.ROUNDING and "a change under 0.01%" in found.caveat
    assert not passes(change(ending(base, 512), ending(lambda y: head(y) * 1.001, 512)))


def test_a_table_that_both_sides_share_leaves_the_comparison_as_fine():
    found = change(ending(lambda y: y + TABLE, 512), ending(lambda y: y * 1.00001 + TABLE, 512))
    assert found.answer is Results.CHANGED and not found.caveat


def test_identical_does_not_blame_a_kernel_that_differs_from_itself():
    def unsteady(y):
        noise = numpy.random.default_rng().normal(size=y.shape)
        return y * (1 + 1e-7 * torch.from_numpy(noise).to(y))

    found = change(ending(unsteady), ending(unsteady), results=Demand.IDENTICAL)
    assert passes(found) and found.is_bitwise
    assert not change(ending(same), ending(unsteady), results=Demand.IDENTICAL).is_bitwise


def dropout(y, rate=0.3):
    return functional.dropout(y, rate)


def attention(y):
    return nn.Dropout(0.3)((y @ y.T / 32**0.5).softmax(-1)) @ y


def noisy(first, second):
    return lambda y: first(y, *[torch.randn_like(y) for _ in range(2)][::second])


@pytest.mark.parametrize(
    ("base", "head", "is_same"),
    [
        (dropout, nn.Dropout(0.3), True),
        (
            attention,
            lambda y: functional.scaled_dot_product_attention(y, y, y, dropout_p=0.3),
            True,
        ),
        (dropout, lambda y: checkpoint(dropout, y, use_reentrant=False), True),
        (noisy(lambda y, a, b: y * a + b, 1), noisy(lambda y, a, b: y * a + b, -1), True),
        (dropout, lambda y: y * (0.7 + torch.rand_like(y)).floor() / 0.7, True),
        (
            dropout,
            lambda y: checkpoint(dropout, y, use_reentrant=False, preserve_rng_state=False),
            False,
        ),
        (dropout, torch.random.fork_rng([])(dropout), False),
        (dropout, same, False),
        (dropout, lambda y: dropout(y, 0.31), False),
        (dropout, nn.Dropout1d(0.3), False),
        (lambda y: y + dropout(y.tanh()), lambda y: dropout(y + y.tanh()), False),
        (lambda y: dropout(y) + dropout(y.tanh()), lambda y: dropout(y + y.tanh()), False),
        (
            lambda y: y + (dropout(y) - dropout(y)),
            lambda y: y + 2 * (dropout(y) - dropout(y)),
            False,
        ),
    ],
)
def test_dropout_is_part_of_the_results(base, head, is_same):
    assert passes(change(ending(base), ending(head), **TRAINING)) is is_same


def averaging(rate):
    def tail(module, y, x):
        module.average.data.lerp_(y.detach().mean(0), rate)
        return y

    return keeping(tail, lambda module: setattr(module, "average", torch.zeros(32)))


def counting(step):
    def tail(module, y, x):
        module.calls += step
        return y

    return keeping(tail, lambda module: setattr(module, "calls", 0))


@pytest.mark.parametrize("factory", [averaging, counting])
@pytest.mark.parametrize("now", [0, 2])
def test_state_outside_the_checkpoint_counts(factory, now):
    assert change(factory(1), factory(now)).difference.startswith("state `")


def test_an_inputs_gradient_and_a_later_samples_branch_count_in_inference():
    def factory(sign, cuts):
        def model(x, scale):
            y = torch.lerp(x.detach(), x, sign) * weight
            return y * (scale.detach() if cuts and len(x) > 1 else scale)

        weight = nn.Parameter(torch.tensor(2.0))
        return lambda: (
            model,
            [
                (torch.ones(n, requires_grad=True), torch.ones(1, requires_grad=True))
                for n in (1, 2)
            ],
        )

    assert (
        "gradient `input args[0] of sample 1`"
        in change(factory(1, False), factory(-1, False)).difference
    )
    assert "`input args[1] of sample 2`" in change(factory(1, False), factory(1, True)).breaches[0]


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_no_answer_depends_on_the_unit_of_the_results(unit):
    def answer(function):
        return change(ending(lambda y: y * unit), ending(lambda y: function(y) * unit)).answer

    assert answer(lambda y: y / 3 * 3) is Results.ROUNDING
    assert answer(lambda y: y * 1.00001) is Results.CHANGED
    assert answer(lambda y: (y + 999) - 999) is Results.LESS_PRECISE


def test_a_table_that_the_factory_computes_is_compared_in_float64_too():
    def angles(dtype=None):
        return torch.linspace(0.1, 3, 32, dtype=dtype).sin()

    def with_table(factor):
        def prepare(module):
            module.register_buffer("table", angles() * factor, persistent=False)

        return keeping(lambda module, y, x: y * module.table / 3 * 3, prepare)

    inline = ending(lambda y: y * angles(y.dtype))
    same = change(inline, with_table(1))
    assert (same.answer, same.caveat) == (Results.ROUNDING, "")
    assert change(inline, with_table(1.00001)).answer is Results.CHANGED
