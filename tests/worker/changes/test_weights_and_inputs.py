"""Other random weights are the same recipe, drawn in another order, and nothing else."""

import copy
import importlib.util
import random

import numpy
import pytest
import torch
from comparing import against_stored, change, passes
from small_models import Two, keeping, two
from torch import nn

from torchgate.records import Demand, Results

CHECKPOINT = {key: value.detach() for key, value in Two().state_dict().items()}
needs_torchao = pytest.mark.skipif(not importlib.util.find_spec("torchao"), reason="no torchao")


def each(initialise):
    return lambda model: [initialise(layer.weight) for layer in model.children()]


def train(rate):
    def step(model):
        with torch.enable_grad():
            model(torch.randn(8, 32)).square().mean().backward()
        torch.optim.SGD(model.parameters(), rate).step()
        model.zero_grad()

    return step


def quantise(model):
    from torchao.quantization import Int8WeightOnlyConfig, quantize_

    quantize_(model, Int8WeightOnlyConfig())


def draw_until_positive(weight):
    while weight.normal_()[0, :2].min() < 1:
        pass


def from_numpy(draw):
    return each(lambda weight: weight.copy_(torch.from_numpy(draw((32, 32)))))


@pytest.mark.parametrize(
    "edit",
    [
        lambda model: None,
        each(lambda weight: nn.init.trunc_normal_(weight, a=-1, b=1)),
        each(lambda weight: nn.init.trunc_normal_(weight, a=-0.1, b=0.1)),
        each(nn.init.orthogonal_),
        each(lambda weight: weight.mul_(random.random())),
        from_numpy(lambda shape: numpy.random.uniform(size=shape)),
        from_numpy(lambda shape: numpy.random.default_rng().normal(size=shape)),
        train(0.1),
        lambda model: torch.jit.trace(model, torch.ones(1, 32)),
        lambda model: torch.ao.quantization.quantize_dynamic(model, {nn.Linear}),
        pytest.param(quantise, marks=needs_torchao),
    ],
)
def test_layers_may_be_built_in_another_order(edit):
    found = change(two(edit), two(edit, order="ba"))
    assert (found.answer, found.breaches, found.is_bitwise) == (Results.OTHER_WEIGHTS, (), True)


def test_a_factory_that_draws_until_its_values_fit_ends():
    def factory(order):
        return two(lambda model: draw_until_positive(model.a.weight), order)

    assert passes(change(factory("ab"), factory("ba")))


def load_a_tuned_model(model):
    model.load_state_dict(Two().state_dict())


@pytest.mark.parametrize(
    ("base", "head", "cause"),
    [
        (
            lambda m: m.load_state_dict(CHECKPOINT),
            lambda m: None,
            "checkpoint is no longer applied",
        ),
        (load_a_tuned_model, lambda m: [Two()], "checkpoint is no longer applied: `a.weight`"),
        (
            each(lambda weight: weight.normal_(0, 0.02)),
            each(lambda weight: weight.normal_(0, 0.021)),
            "initialised, edited or trained otherwise: `a.weight` has mean",
        ),
        (each(nn.init.zeros_), lambda m: None, "but mean 0 and deviation 0 on the base"),
        (each(lambda w: w.fill_(1e-6)), each(lambda w: w.fill_(1e-5)), "mean 1e-05"),
        (lambda m: m.b.bias[3].fill_(1), lambda m: m.b.bias[4].fill_(1), "`b.bias`"),
        (train(0.1), train(0.11), "trained otherwise"),
        (lambda m: m.b.weight.copy_(m.a.weight), lambda m: None, "no longer a copy of `a.weight`"),
        pytest.param(
            quantise,
            lambda m: quantise(m.a.weight.mul_(2) is None or m),
            "`a.weight`",
            marks=needs_torchao,
        ),
    ],
)
def test_any_other_cause_has_its_sentence(base, head, cause):
    found = change(two(base), two(head), results=Demand.IDENTICAL)
    assert found.answer is Results.CHANGED and cause in found.causes[0]


def permuting(seed, by_generator):
    class Permuted(nn.Linear):
        def __init__(self):
            super().__init__(32, 4)
            with torch.random.fork_rng():
                generator = torch.Generator() if by_generator else torch
                own = generator.manual_seed(seed)
                self.order = torch.randperm(32, generator=own if by_generator else None)

        def forward(self, x):
            return super().forward(x[:, self.order])

    return lambda: (Permuted(), torch.randn(4, 32))


@pytest.mark.parametrize("by_generator", [True, False])
def test_what_a_module_seeds_itself_is_its_own(by_generator):
    assert change(permuting(1, by_generator), permuting(2, by_generator)).answer is Results.CHANGED


def test_a_factory_that_seeds_itself_is_still_random():
    def seeded(seed):
        def factory():
            torch.manual_seed(seed)
            torch.cuda.manual_seed_all(seed)
            return two()()

        return factory

    assert change(seeded(1), seeded(2)).answer is Results.OTHER_WEIGHTS


def test_lazy_modules_and_renamed_variables_are_handed_over():
    def before():
        encoder, head = nn.LazyLinear(8), nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8))
        return (lambda x: head(encoder(x).relu())), torch.randn(4, 8)

    def now():
        a, z = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8)), nn.Linear(8, 8)
        return (lambda x: a(z(x).relu())), torch.randn(4, 8)

    assert change(before, now).answer is Results.OTHER_WEIGHTS


@pytest.mark.parametrize(("scale", "answer"), [(1, Results.OTHER_WEIGHTS), (3, Results.CHANGED)])
def test_weights_that_a_hook_fuses_are_compared_by_their_distribution(scale, answer):
    class Fused(nn.Module):
        def __init__(self):
            super().__init__()
            self.both = nn.Linear(32, 64)
            self.both.weight.data *= scale

        def _load_from_state_dict(self, state, *rest):
            for name in ("weight", "bias") if "a.bias" in state else ():
                state[f"both.{name}"] = torch.cat([state.pop(f"{part}.{name}") for part in "ab"])
            super()._load_from_state_dict(state, *rest)

        def forward(self, x):
            (a, b), (a_bias, b_bias) = self.both.weight.chunk(2), self.both.bias.chunk(2)
            return nn.functional.linear(nn.functional.linear(x, a, a_bias).relu(), b, b_bias)

    assert change(two(), lambda: (Fused(), torch.randn(4, 32))).answer is answer


def given(samples):
    return lambda: ((lambda x, scale=1.0: x.tanh() * scale), samples())


PIXELS = torch.arange(64.0).view(8, 8)


@pytest.mark.parametrize(
    ("base", "head", "cause"),
    [
        (lambda: torch.rand(8, 8), lambda: torch.rand(8, 8) * 2 - 1, "`x` has mean"),
        (lambda: PIXELS / 255, lambda: PIXELS / 256, "`x` has mean"),
        (lambda: PIXELS, lambda: PIXELS.T, "other values, of the same mean"),
        (lambda: PIXELS, lambda: PIXELS[:4], "has shape (4, 8) now, but (8, 8)"),
        (lambda: (PIXELS, 2.0), lambda: (PIXELS, 3.0), "`scale` is 3.0 now"),
        (lambda: (PIXELS, 2.0), lambda: (PIXELS,), "`scale` is gone"),
        (
            lambda: ((noise := torch.randn(8, 8)) + PIXELS, noise),
            lambda: (torch.randn(8, 8) + PIXELS, torch.randn(8, 8)),
            "`scale` and the other inputs share 0 random draws now, but 1",
        ),
        (lambda: PIXELS / 255, lambda: PIXELS * (1 / 255), ""),
        (lambda: (PIXELS,), lambda: {"x": PIXELS}, ""),
        (lambda: [(PIXELS,)], lambda: [(torch.rand(2, 8),), (PIXELS,)], ""),
    ],
)
def test_inputs_that_are_prepared_otherwise_are_a_change(base, head, cause):
    found = change(given(base), given(head))
    assert passes(found) if not cause else cause in found.causes[0] and not passes(found)


def with_constants(module):
    module.norm, module.copy = nn.BatchNorm1d(32), nn.Linear(32, 32)
    module.twin = copy.deepcopy(module.copy)
    module.one, module.other = (nn.Parameter(torch.full((32,), 0.1)) for _ in range(2))
    module.register_buffer("offset", torch.zeros(32))


@pytest.mark.parametrize(
    ("base", "head"),
    [
        (lambda m, y, x: y - m.norm.running_mean, lambda m, y, x: y + m.norm.running_mean),
        (lambda m, y, x: y / m.norm.running_var.sqrt(), lambda m, y, x: y / m.norm.running_var),
        (lambda m, y, x: y - m.offset, lambda m, y, x: y),
        (lambda m, y, x: y * m.one + x * m.other, lambda m, y, x: y * m.other + x * m.one),
        (lambda m, y, x: m.copy(m.twin(y)), lambda m, y, x: m.twin(m.copy(y))),
    ],
)
def test_no_constant_hides_a_formula(base, head):
    found = change(keeping(base, with_constants), keeping(head, with_constants))
    assert found.answer is Results.CHANGED and found.difference.startswith("`output`")


def test_another_initialisation_blocks_against_stored_outputs_too(tmp_path):
    def factory(deviation, order):
        return two(lambda model: model.a.weight.normal_(0, deviation), order)

    stored, new = tmp_path / "stored.npz", tmp_path / "new.npz"
    against_stored(factory(0.02, "ab"), new, stored)
    assert against_stored(factory(0.02, "ba"), stored, new).has_other_weights
    found = against_stored(factory(0.021, "ba"), stored, new)
    assert "`a.weight` is drawn otherwise" in found.change.cause


def test_a_hook_that_spoils_a_checkpoint_shows_though_the_factory_loads_none():
    def transpose(model, state, *_):
        state["a.weight"] = state["a.weight"].T

    spoiling = two(lambda model: model.register_load_state_dict_pre_hook(transpose))
    assert change(two(), spoiling).answer is Results.CHANGED


def test_a_model_may_resize_what_we_have_looked_at():
    def tail(module, y, x):
        module.last.resize_(x.shape).copy_(x)
        return y

    factory = keeping(tail, lambda module: module.register_buffer("last", torch.rand(1)))
    assert change(factory, factory).answer is Results.IDENTICAL


def test_a_model_that_no_longer_takes_the_bases_inputs_breaks_its_contract():
    def taking(name):
        return lambda: (lambda **given: given[name] * 2, {name: PIXELS})

    found = change(taking("image"), taking("pixels"))
    assert found.answer is Results.CHANGED
    assert found.breaches[0].startswith("it no longer takes the base's inputs: KeyError")
