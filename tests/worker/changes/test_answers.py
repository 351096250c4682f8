"""Each kind of pull request gets its answer, its sentence and its culprit."""

import runpy

import pytest
import torch
from comparing import change
from torch import nn

from support import REPOSITORY
from torchgate.records import DType, Results

X = torch.linspace(-2, 2, 256).reshape(16, 16).sin()


def pair(name):
    folder = REPOSITORY / "tests/pairs" / name
    return [runpy.run_path(str(folder / f"{side}.py"))["build"] for side in ("base", "head")]


class Net(nn.Module):
    def __init__(self, middle=torch.tanh, **parts):
        super().__init__()
        self.first, self.middle, self.last = nn.Linear(16, 16), Step(middle), nn.Linear(16, 16)
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.last(self.middle(self.first(x)))


class Step(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def net(*arguments, edit=lambda model: None, samples=X, **parts):
    def factory():
        edit(model := Net(*arguments, **parts))
        return model, samples

    return factory


def test_the_error_along_the_depth_starts_where_the_change_does():
    depth = change(net(), net(lambda x: 1.01 * x.tanh())).depth
    assert [layer.path for layer in depth] == ["first", "middle", "last", ""]
    assert depth[0].error == 0 and all(0.002 < layer.error < 0.03 for layer in depth[1:])


@pytest.mark.parametrize(
    ("name", "answer", "culprit"),
    [
        ("ok_refactor", Results.IDENTICAL, ""),
        ("ok_sdpa", Results.ROUNDING, ""),
        ("ok_init_order", Results.OTHER_WEIGHTS, ""),
        ("causal_leak", Results.CHANGED, "before `mix`"),
        ("skip_dropped", Results.CHANGED, "before `leave`"),
        ("rope_bf16", Results.LESS_PRECISE, "before `out`"),
    ],
)
def test_each_pull_request_gets_its_answer(name, answer, culprit):
    found = change(*pair(name))
    assert (found.answer, found.breaches) == (answer, ())
    assert culprit in found.culprit if culprit else found.culprit == ""


def test_becoming_more_precise_is_no_change():
    assert change(*reversed(pair("rope_bf16"))).answer is Results.ROUNDING


@pytest.mark.parametrize(
    ("name", "mode", "breach"),
    [
        ("key_renamed", "inference", "`out.weight` was renamed to `out_proj.weight`"),
        ("eval_dropout", "inference", "inference has become random"),
        ("grad_cut", "training", "4 parameters lost their gradient: `tower.0.weight`"),
    ],
)
def test_each_breach_of_the_contract_has_its_sentence(name, mode, breach):
    [found] = change(*pair(name), mode=mode).breaches
    assert breach in found


@pytest.mark.parametrize("dtype", [DType.DEFAULT, DType.BFLOAT16])
@pytest.mark.parametrize("mode", ["inference", "training"])
def test_a_tiny_change_in_the_mathematics_is_named_and_another_order_is_not(dtype, mode):
    settings = {"dtype": dtype, "mode": mode}
    found = change(net(), net(lambda x: x.tanh() * 1.00001), **settings)
    # bfloat16 rounds it away, and leaves the same bits.
    assert found.answer is (Results.IDENTICAL if dtype is DType.BFLOAT16 else Results.CHANGED)
    found = change(net(), net(lambda x: (x * 1.01).tanh()), **settings)
    assert found.answer is Results.CHANGED and found.culprit.startswith("`middle` (")
    assert "test_answers.py:" in found.culprit and 1e-3 < found.size < 0.1
    same = change(net(lambda x: x * x * x), net(lambda x: x**3 / 3 * 3), **settings)
    assert same.answer is Results.ROUNDING and not same.is_bitwise


def test_a_wrong_gradient_shows_though_the_outputs_are_identical():
    found = change(net(), net(lambda x: (y := x.tanh()) / 2 + y.detach() / 2), mode="training")
    assert found.answer is Results.CHANGED and "gradient `first.weight`" in found.difference


def test_a_buffers_update_counts_in_training():
    sides = (
        net(edit=lambda m, r=r: setattr(m, "middle", nn.BatchNorm1d(16, momentum=r)))
        for r in (0.1, 0.2)
    )
    found = change(*sides, mode="training")
    assert found.answer is Results.CHANGED and found.culprit.startswith("`middle`")


def tie(model):
    model.last.weight = model.first.weight


@pytest.mark.parametrize(
    ("base", "head", "breach"),
    [
        (net(edit=tie), net(), "`first.weight` and `last.weight` are no longer tied"),
        (net(), net(edit=tie), "are now tied"),
        (net(), net(spare=nn.Linear(1, 1)), "it lacks the new `spare.weight`, `spare.bias`"),
        (net(spare=nn.Linear(1, 1)), net(), "the model no longer has `spare.weight`"),
        (net(spare=nn.Linear(1, 1)), net(spare=nn.Linear(2, 1)), "from (1, 1) to (1, 2)"),
        (net(), net(last=Step(lambda x: (x,))), "changed in form: `output` in call 1 is a tuple"),
        (net(last=Step(abs)), net(last=Step(lambda x: x.abs().double())), "dtype"),
        (net(last=Step(abs)), net(last=Step(lambda x: x.abs()[None])), "shape"),
    ],
)
def test_what_users_rely_on_besides_the_numbers(base, head, breach):
    assert breach in " ".join(change(base, head).breaches)


def test_a_models_own_hook_may_migrate_old_keys():
    class Renamed(nn.Module):
        def __init__(self):
            super().__init__()
            self.proj = nn.Linear(16, 16)

        def _load_from_state_dict(self, state, *rest):
            state.update({key.replace("0.", "proj."): state.pop(key) for key in list(state)})
            super()._load_from_state_dict(state, *rest)

        def forward(self, x):
            return self.proj(x)

    found = change(lambda: (nn.Sequential(nn.Linear(16, 16)), X), lambda: (Renamed(), X))
    assert (found.answer, found.breaches) == (Results.IDENTICAL, ())


def test_the_bases_weights_never_overwrite_what_is_the_models_own():
    def masked(diagonal):
        def edit(model):
            model.register_buffer("mask", torch.ones(16, 16).tril(diagonal))
            model.middle.function = lambda x: x * model.mask

        return net(edit=edit)

    assert change(masked(0), masked(1)).answer is Results.CHANGED
    loaded = [net(edit=lambda m, n=n: m.last.weight.data.copy_(X * n)) for n in (1, 2)]
    assert "whatever the seed: `last.weight` has mean" in change(*loaded).causes[0]


def test_other_draws_of_the_inputs_are_no_change():
    def drawing(skipped):
        return lambda: (Net(), (torch.randn(skipped), torch.randn(4, 16))[1])

    assert change(drawing(0), drawing(5)).answer is Results.OTHER_WEIGHTS


def test_a_mask_of_ones_does_not_hide_that_it_is_ignored():
    def pooling(uses_mask):
        def model(x, attention_mask):
            return (x * attention_mask if uses_mask else x).sum(1)

        return lambda: (model, {"x": X, "attention_mask": torch.ones(16, 16)})

    found = change(pooling(True), pooling(False))
    assert found.answer is Results.CHANGED and "`attention_mask` hidden" in found.difference


def test_without_float64_it_says_how_fine_the_comparison_was():
    def only_float32(x):
        assert x.dtype is torch.float32
        return x

    found = change(net(only_float32), net(lambda x: only_float32(x) / 3 * 3))
    assert found.answer is Results.ROUNDING and "a change under 0.01%" in found.caveat


def test_generation_is_compared_at_every_step():
    found = change(*pair("cache_position"), mode="generation")
    assert "at step 2" in found.difference and "before `places`" in found.culprit
