"""Whole checks in this process, against backends that are wrong on purpose."""

import copy
import functools
import itertools
import math

import numpy
import pytest
import safetensors.torch
import torch
from torch import nn

from support import make_case
from torchgate.records import Backend, Dimension, DType, OutputRule, Status, Training
from torchgate.worker.devices import Hardware
from torchgate.worker.model.sample_files import load_samples
from torchgate.worker.tasks.trial import Trial
from trials import run_trial

X = torch.linspace(-2, 2, 12).reshape(3, 4)
TRAINING = {"mode": "training"}
HERE = __file__
CPU = Hardware(make_case().device)


def measure(model, candidate=None, samples=X, convert=None, **settings):
    convert = convert or (lambda own: candidate or own)
    return run_trial(lambda: (model, samples), convert, **settings).measurement


def cause(*arguments, **settings):
    failure = measure(*arguments, **settings).failure
    return failure and failure.cause


def test_an_output_must_alias_the_same_input():
    assert "its own with `inductor`, but shared with `args[0]`" in cause(
        lambda x: x[0], lambda x: x[0].clone()
    )
    assert "is shared with `args[0]` with `inductor`, but its own" in cause(
        torch.clone, lambda x: x
    )


def test_a_functional_backend_is_excused_mutation_and_the_report_says_so():
    model, candidate = (lambda x: x.add_(1) * 2), (lambda x: (x + 1) * 2)
    assert "input `args[0]`" in cause(model, candidate)
    found = measure(model, candidate, backend=Backend("b", "b", {"functional": True}))
    assert not found.failure and "Not checked" in found.notes[0] and "inputs" in found.notes[0]


def test_every_sample_goes_through_one_candidate_in_order():
    samples = [(X + n,) for n in range(5)]
    assert "in call 5" in cause(lambda x: x * 2, lambda x: x.clamp(max=5.5) * 2, samples)


@pytest.mark.parametrize("tie", [[1.0, 1.0, 0.0], [1.0, 1.000001, 0.0], [7, 7, 0]])
def test_a_tie_may_go_either_way_but_a_clear_winner_may_not(tie):
    scores = torch.tensor([tie, [0, 5, 1]])
    first = int(scores[0].argmax())
    found = measure(lambda x: x.argmax(1), lambda x: torch.tensor([1 - first, 1]), scores)
    assert not found.failure and "a tie decides" in found.notes[0]
    assert "at [1] it is 2" in cause(lambda x: x.argmax(1), lambda x: torch.tensor([0, 2]), scores)
    assert "at [0] it is 2" in cause(lambda x: x.argmax(1), lambda x: torch.tensor([2, 1]), scores)


def test_what_is_picked_by_a_tie_may_differ_too():
    def model(x):
        return x[x.new_ones(3).topk(1).indices]

    assert {cause(model, lambda x, row=row: x[[row]]) for row in range(3)} == {None}
    assert cause(model, lambda x: x[[0]] + 100)


def test_a_threshold_may_hang_on_rounding_but_a_mask_may_not():
    x = torch.tensor([0.3000001, 0.9, 0.0])
    assert cause(lambda x: x > 0.3, lambda x: x > 0.31, x) is None
    assert cause(lambda x: x > 0.3, lambda x: x > 0.95, x)
    assert cause(lambda x: x > 0, lambda x: x >= 0, x)


def test_random_numbers_are_no_excuse_for_a_wrong_result():
    def noisy(x):
        return x + 0.1 * torch.randn(3, 40)[:, :4]

    assert "seeded alike" in measure(noisy).notes[0]
    assert cause(noisy, lambda x: noisy(x) * 1.01)


def test_nan_on_both_sides_fails_unless_allowed_and_inf_passes():
    assert "already in eager" in cause(torch.log)
    assert cause(torch.log, allow_nan=True) is None
    assert cause(torch.log, outputs=(OutputRule("output", allow_nan=True),)) is None
    assert "NaN" in cause(torch.log, lambda x: (x - 1).log(), allow_nan=True)
    assert cause(lambda x: x.masked_fill(x < 0, -math.inf)) is None


def test_nothing_compared_is_no_pass():
    assert "nothing to compare" in cause(lambda x: None)
    assert "nothing to compare" in cause(lambda x: x / 0)
    assert "nothing to compare" in cause(torch.sin, outputs=(OutputRule("*", ignore=True),))
    assert "no output matches" in cause(torch.sin, outputs=(OutputRule("logits", cosine=0.9),))


def test_all_zero_outputs_and_gradients_warn():
    model = nn.Sequential(nn.Linear(4, 4), nn.Threshold(100, 0))
    outputs, gradients = run_trial(lambda: (model, X), **TRAINING).measurement.warnings
    assert "output `output`" in outputs and "gradient `0.weight`" in gradients


def with_gradient(change, name="weight"):
    def convert(model):
        def hook(parameter):
            parameter.grad = change(parameter.grad)

        model.get_parameter(name).register_post_accumulate_grad_hook(hook)
        return model

    return convert


def test_a_missing_gradient_fails():
    found = cause(nn.Linear(4, 4), convert=with_gradient(lambda gradient: None), **TRAINING)
    assert found == "gradient `weight` in call 1 is None with `inductor`, but a tensor in eager"


def test_an_auxiliary_loss_does_not_hide_the_main_path():
    class Experts(nn.Linear):
        def forward(self, x):
            return super().forward(x), self.bias.sum()

    assert "`weight`" in cause(Experts(4, 4), convert=with_gradient(torch.neg), **TRAINING)


def convnet():
    torch.manual_seed(0)
    layers = [nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()]
    layers += [nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1)), torch.randn(8, 16, 32, 32)


def channels_last(model):
    return model.to(memory_format=torch.channels_last)


def adam(parameters):
    return torch.optim.Adam(parameters, lr=0.01)


@pytest.mark.parametrize("training", [Training(), Training(steps=6, optimizer=f"{HERE}:adam")])
def test_a_relu_convnet_may_round_otherwise_but_not_be_one_percent_off(training):
    model, samples = convnet()
    settings = {"samples": samples, "training": training} | TRAINING
    assert cause(model, convert=channels_last, **settings) is None
    wrong = with_gradient(lambda gradient: gradient * 1.01, "0.weight")
    assert "gradient `0.weight`" in cause(model, convert=wrong, **settings)


def first_column_loss(output, inputs):
    return (output[:, 0] * inputs[0][:, 0]).sum()


def test_the_users_loss_and_number_of_steps():
    def drifting(model):
        calls = []
        return lambda x: calls.append(1) or model(x) * (1.01 if len(calls) == 5 else 1)

    model, loss = nn.Linear(4, 4), f"{HERE}:first_column_loss"
    assert cause(model, convert=drifting, training=Training(4, loss), **TRAINING) is None
    failure = measure(model, convert=drifting, training=Training(5, loss), **TRAINING).failure
    assert "`loss` in call 5" in failure.others[0]


def test_autocast_applies_to_both_sides_with_its_tolerance():
    def model(x):
        return (x @ x.t()).float() if torch.is_autocast_enabled("cpu") else None

    assert cause(model, lambda x: model(x) * 1.005, autocast=DType.BFLOAT16) is None
    assert cause(model, lambda x: model(x) * 1.2, autocast=DType.BFLOAT16)


ROWS = {"dynamic": (Dimension("rows", 1, 7, {"x": 0}),)}


def test_a_failure_at_a_boundary_names_it_and_the_input():
    failure = measure(lambda x: x * 2, lambda x: x * 2 + 0 * x[1], **ROWS).failure
    assert failure.status is Status.FAIL_TO_RUN
    assert "IndexError" in failure.cause and "smallest shapes (rows=1: `x` (1, 4))" in failure.cause
    assert "largest shapes" in cause(lambda x: x * 2, lambda x: x[:5] * 2, **ROWS)


@pytest.mark.filterwarnings("ignore:std")
def test_a_boundary_is_compared_only_where_the_reference_is_finite():
    def model(x):
        return x.std(0), x.sum(0)

    assert cause(model, lambda x: (x.std(0).nan_to_num(), x.sum(0)), **ROWS) is None
    assert "`output[1]` at the smallest" in cause(
        model, lambda x: (x.std(0), x.sum(0) + (len(x) == 1)), **ROWS
    )


@pytest.mark.parametrize(
    ("dimension", "problem"),
    [
        (Dimension("n", 1, 9, {"z": 0}), "no input is `z`. Use one of: x, y"),
        (Dimension("n", 1, 9, {"0": 2}), "has no axis 2"),
        (Dimension("n", 1, 9, {"x": 0, "args[1]": -1}), "the sizes [3, 4]"),
        (Dimension("n", 5, 9, {"*": 0}), "a sample has the size 3"),
    ],
)
def test_a_dimension_that_does_not_fit_the_samples_is_explained(dimension, problem):
    assert problem in cause(lambda x, y: x + y, samples=(X, X), dynamic=(dimension,))


def test_samples_load_from_each_format(tmp_path):
    named = {"0": X, "mask": X > 0, "half": X.half(), "none": torch.zeros(0, 2)}
    safetensors.torch.save_file(named | {"b": X.bfloat16()}, tmp_path / "a.safetensors")
    numpy.savez(tmp_path / "a.npz", **{name: tensor.numpy() for name, tensor in named.items()})
    torch.save([(X,), {"x": X * 2}], tmp_path / "a.pt")
    keywords = {name: tensor for name, tensor in named.items() if name != "0"}
    check = functools.partial(torch.testing.assert_close, rtol=0, atol=0)
    check(load_samples(tmp_path / "a.npz"), [((X,), keywords)])
    check(load_samples(tmp_path / "a.safetensors"), [((X,), keywords | {"b": X.bfloat16()})])
    check(load_samples(tmp_path / "a.pt"), [((X,), {}), ((), {"x": X * 2})])


@pytest.mark.parametrize("name", ["a.pt", "a.npz", "a.safetensors"])
def test_a_pickle_or_a_damaged_sample_file_is_refused(tmp_path, name):
    if name == "a.npz":
        numpy.savez(tmp_path / name, x=numpy.array([print], dtype=object))
    else:
        torch.save(nn.Identity(), tmp_path / name)
    case = make_case(samples=(str(tmp_path / name),))
    trial = Trial(case, checked=True, announce=lambda stage: None)
    with pytest.raises(Exception, match=f"can't load the samples in .*{name}"):
        trial.run_reference(lambda: torch.sin, CPU)


@pytest.mark.parametrize(("samples", "wrong_call"), [(X, 3), ([(X + n,) for n in range(5)], 5)])
def test_every_sample_and_at_least_three_calls_go_through_one_object(samples, wrong_call):
    calls = itertools.count(1)
    found = cause(torch.sin, lambda x: x.sin() + (next(calls) == wrong_call), samples)
    assert f"in call {wrong_call}" in found


@pytest.mark.parametrize("axis", [0, 1])
def test_a_small_column_is_not_judged_at_the_scale_of_large_ones(axis):
    torch.manual_seed(0)
    boxes = torch.rand(100, 5) * torch.tensor([640, 640, 640, 640, 1])
    kept = torch.tensor([1, 1, 1, 1, 0])

    def run(candidate):
        return cause(lambda x: (x * 1.1).movedim(1, axis), candidate, boxes, dtype=DType.BFLOAT16)

    assert run(lambda x: (x.float() * 1.1).bfloat16().movedim(1, axis)) is None
    assert run(lambda x: (x * 1.1 * kept).movedim(1, axis))


def test_one_outlier_sets_no_scale_for_the_rest():
    values, factors = torch.ones(4096), torch.full((4096,), 0.5).bfloat16()
    values[7], factors[7] = 8000, 1
    assert cause(torch.clone, lambda x: x * factors, values, dtype=DType.BFLOAT16)


def test_a_column_of_rounding_noise_neither_fails_nor_excuses_the_others():
    def model(x, third=lambda x: x / 3):
        return torch.stack([x, third(x) * 3 - x, x / 100], 1)

    x = torch.linspace(1, 2, 64)
    assert cause(model, lambda x: model(x, lambda x: x * (1 / 3)), x) is None
    assert cause(model, lambda x: model(x) * torch.tensor([1, 1, 1.01]), x)


def test_zeros_in_the_last_layer_hide_no_fault_before_it():
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
    nn.init.zeros_(model[2].weight)
    assert measure(model, convert=lambda m: lambda x: m[2](m[0](x))).failure


def grouped(parameters, model):
    return torch.optim.SGD([p for name, p in model.named_parameters() if name == "bias"], lr=1)


def test_an_optimizer_can_reach_the_model():
    settings = {"training": Training(optimizer=f"{HERE}:grouped"), **TRAINING}
    trial = run_trial(lambda: (nn.Linear(4, 4), X), **settings)
    fresh, trained = trial.copies.reference().model, trial.reference.copy.model
    assert torch.equal(fresh.weight, trained.weight) and not torch.equal(fresh.bias, trained.bias)


def test_agreement_is_pooled_over_the_calls_and_shown_on_a_pass():
    samples = [(torch.tensor([[1.0, number]]),) for number in (-1, *[-2] * 23)]
    rule = OutputRule("output", top_k=1, agreement=0.95)
    found = measure(torch.clone, lambda x: x + (x == -1) * 9.0, samples, outputs=(rule,))
    assert not found.failure and found.similarities[0].value == 23 / 24


def test_kl_ignores_a_shift_of_the_logits_but_not_a_scale():
    rules = (OutputRule("output", kl=0.01),)
    assert not measure(torch.sin, lambda x: x.sin() + 5, outputs=rules).failure
    failure = measure(torch.sin, lambda x: x.sin() * 3, outputs=rules).failure
    eager, scaled = (X.sin().mul(factor).log_softmax(-1) for factor in (1, 3))
    known = nn.functional.kl_div(scaled, eager, reduction="batchmean", log_target=True)
    assert failure.error == pytest.approx(float(known), rel=1e-4)


def test_a_converter_that_changes_nothing_is_noticed():
    def warns(convert):
        return "unchanged" in "".join(measure(nn.Linear(4, 4), convert=convert).warnings)

    assert warns(lambda model: model) and warns(copy.deepcopy)
    assert not warns(lambda model: model.apply(mark))


def mark(module):
    module.is_fused = True
