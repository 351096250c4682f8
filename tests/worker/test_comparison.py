import math
from dataclasses import dataclass

import numpy
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from support import make_case
from torchgate.records import ANY_DTYPE, OutputRule
from torchgate.worker.correctness.closeness import discrepancy
from torchgate.worker.correctness.exact import Names
from torchgate.worker.correctness.rules import Rules
from torchgate.worker.correctness.ties import slope_path
from torchgate.worker.correctness.tolerance import Tolerance
from torchgate.worker.correctness.trace import find_culprit
from torchgate.worker.model.snapshot import Recorder, Role, Snapshot

X = torch.linspace(-2, 2, 12).reshape(3, 4)


@dataclass
class Box:
    value: object


def snapshots(value, role=Role.OUTPUT):
    recorder = Recorder()
    recorder.record(role, "in call 1", {"output": value})
    return recorder.snapshots


NAMES = Names("now", "in eager")


def mismatch(actual, expected, exact=None, tolerance=None, role=Role.OUTPUT, rules=()):
    case = make_case(tolerance={ANY_DTYPE: tolerance} if tolerance else {}, outputs=rules)
    precise = None if exact is None else snapshots(exact, role)
    comparison = Tolerance(
        snapshots(expected, role), Rules(case), lambda: precise, lambda: None, NAMES
    )
    return comparison.failure(snapshots(actual, role))


def changed(tensor, value, index=5):
    result = tensor.clone()
    result.view(-1)[index] = value
    return result


@pytest.mark.parametrize(
    ("actual", "expected", "cause"),
    [
        ((X,), (X, X), "is a tuple of 1 now, but a tuple of 2"),
        ([X], (X,), "is a list of 1 now, but a tuple of 1"),
        ({"a": X}, {"b": X}, "`output.b` in call 1 is missing"),
        (None, X, "is None now, but a tensor"),
        ("cat", "dog", "is 'cat' now, but 'dog'"),
        (X[None], X, "has shape (1, 3, 4) now, but (3, 4)"),
        (X.double(), X, "has dtype torch.float64"),
        (changed(X, math.nan), X, "1 of 12 elements: at [1, 1] it is NaN"),
        (X, changed(X, math.inf), "but Inf in eager"),
        (changed(X, -math.inf), changed(X, math.inf), "is -Inf"),
        (torch.tensor([50003]), torch.tensor([50000]), "is 50003 now, but 50000"),
        ({"a": [Box(X * 1.01)]}, {"a": [Box(X)]}, "`output.a[0].value`"),
        (X.numpy() + 1, X.numpy(), "in eager"),
        (2.5, 2.0, "is 2.5 now, but 2"),
        (X * 0, X * 1e-30, "it is -0 now, but"),
        (X * 1j, X * -1j, "in eager"),
        ((X * 2).to_sparse(), X.to_sparse(), "in eager"),
        (changed(X * 2, -math.inf), changed(X, -math.inf), "in eager"),
        (changed(X * 2, -1e9), changed(X, -1e9), "in eager"),
    ],
)
def test_differences_are_found_and_named(actual, expected, cause):
    assert cause in mismatch(actual, expected).cause


def test_equal_values_of_every_kind_pass():
    loop = []
    loop.append(loop)
    value = [changed(X, -math.inf), X[:0], Box("a"), None, 2**70, numpy.array(["a"]), loop, len]
    value += [X.to(torch.float8_e4m3fn), numpy.float32(1), numpy.arange(3)[::-1]]
    assert mismatch(value, value) is None


def test_one_wrong_element_in_a_million_fails():
    expected = torch.randn(1_000_000, generator=torch.Generator().manual_seed(0))
    actual = changed(expected, expected[777_777] + 0.01, 777_777)
    assert (
        "1 of 1000000 elements: at [777777]" in mismatch(actual, expected, expected.double()).cause
    )


@given(st.integers(-30, 30))
def test_the_verdict_does_not_depend_on_scale(exponent):
    expected = X * 10.0**exponent
    assert mismatch(expected * (1 + 1e-6), expected) is None
    assert mismatch(expected * (1 + 1e-3), expected)


def test_rounding_as_large_as_eagers_own_passes():
    exact = X.double()
    assert mismatch(X - 0.01, X + 0.01, exact) is None
    assert mismatch(X - 0.01, X + 0.0001, exact)


def test_a_gradient_that_is_only_noise_passes_but_a_small_real_one_is_checked():
    def gradients(bias):
        return {"weight": X.to(bias.dtype), "bias": bias}

    noise = gradients(X * 1e-6), gradients(X * 1e-8), gradients(X.double() * 1e-17)
    assert mismatch(*noise, role=Role.GRADIENT) is None
    lost = gradients(X * 0), gradients(X * 1e-6), gradients(X.double() * 1e-6)
    assert mismatch(*lost, role=Role.GRADIENT)


def test_the_suggested_tolerance_passes():
    remedy = mismatch(X * 1.03, X, X.double()).remedy
    tolerance = float(remedy.split("tolerance: ")[1].split("`")[0])
    assert mismatch(X * 1.03, X, tolerance=tolerance) is None
    assert mismatch(X * 1.03, X, tolerance=tolerance / 2)


def test_the_recorded_figures_cover_all_outputs():
    errors = torch.cat([(0.5 / (1 + X.abs())).flatten(), torch.zeros(4)])
    found = discrepancy([(X + 0.5, X), (X[0], X[0])])
    figures = [float(errors.max()), float(errors.mean()), float(errors.std())]
    assert [found.max, found.mean, found.std] == pytest.approx(figures)


def test_a_precise_run_that_computes_something_else_excuses_nothing():
    assert mismatch(X * 0, X, exact=-X.double())


def test_a_mask_at_each_dtypes_own_minimum_is_no_rounding_error():
    def masked(x):
        return changed(x, torch.finfo(x.dtype).min)

    assert mismatch(masked(X * 1.01), masked(X), masked(X.double()))


def test_a_tolerance_below_the_usual_one_is_strict():
    assert mismatch(X - 1e-5, X + 1e-5, X.double(), tolerance=1e-6)


def test_every_wrong_tensor_is_named():
    failure = mismatch({"a": X + 1, "b": X, "c": -X}, {"a": X, "b": X, "c": X})
    assert "`output.a`" in failure.cause and "too much for rounding" in failure.remedy
    assert [cause.split("`")[1] for cause in failure.others] == ["output.c"]


@pytest.mark.parametrize(
    ("rule", "passes"),
    [
        (OutputRule("cache", ignore=True), True),
        (OutputRule("output.cache[0]", ignore=True), True),
        (OutputRule("*[0]", tolerance={"float32": 0.1}), True),
        (OutputRule("cache", tolerance={"bfloat16": 0.1}), False),
        (OutputRule("cach", ignore=True), False),
        (OutputRule("logits", ignore=True), False),
    ],
)
def test_a_rule_reaches_the_outputs_that_it_names(rule, passes):
    outputs = [{"logits": X, "cache": [x]} for x in (X * 1.01, X)]
    assert (mismatch(*outputs, rules=(rule,)) is None) == passes


def test_cosine_allows_noise_but_not_another_direction_or_scale():
    rules = (OutputRule("output", cosine=0.99),)
    assert mismatch(X + 0.1 * X.flip(1), X, rules=rules) is None
    assert "cosine similarity of" in mismatch(X.flip(1), X, rules=rules).cause
    too_long = mismatch(X * 100, X, rules=rules)
    assert "100 times as long" in too_long.cause
    assert (too_long.error, too_long.allowed) == pytest.approx((99, math.sqrt(0.02)), rel=1e-3)
    assert mismatch(changed(-X, -1e9), changed(X, -1e9), rules=rules)
    assert mismatch(changed(X, math.nan), X, rules=rules)


def test_top_k_counts_agreeing_rows_and_ties():
    def judge(actual, expected=X, k=1, agreement=1.0):
        rule = OutputRule("output", top_k=k, agreement=agreement)
        return mismatch(actual, expected, rules=(rule,))

    assert judge(X * 3) is None
    assert "66.7% of its top 1" in judge(changed(X, 9)).cause
    assert judge(changed(X, 9), agreement=0.6) is None
    assert judge(X, torch.ones(3, 4)) is None
    assert judge(-X, k=4)


@pytest.mark.parametrize("role", [Role.BUFFER, Role.OUTPUT])
def test_a_tensor_that_is_only_rounding_noise_passes_but_a_small_real_one_is_checked(role):
    noise, exact = torch.tensor([1.6e-10, -3e-10]), torch.tensor([1e-19, 2e-19]).double()
    assert not mismatch(torch.tensor([-4e-9, 1e-9]), noise, exact, role=role)
    assert mismatch(torch.tensor([1e-4, 0]), noise, exact, role=role)
    assert mismatch(noise * 25, noise, noise.double(), role=role)


@pytest.mark.parametrize(("factor", "passes"), [(1.0265, True), (1.0275, False)])
def test_ties_excuse_a_gradients_scale_only_as_far_as_they_and_rounding_move_it(factor, passes):
    # 2% from the ties, 0.4% from eager's rounding, 0.3% from a long sum, and the tolerance.
    leaves = {"output": torch.ones_like(X), slope_path("output"): torch.tensor(0.02)}
    ties = [Snapshot(Role.GRADIENT, "in call 1", leaves)]
    expected, precise = (snapshots(x, Role.GRADIENT) for x in (X, X.double() * 1.001))
    comparison = Tolerance(expected, Rules(make_case()), lambda: precise, lambda: ties, NAMES)
    assert (comparison.failure(snapshots(X * factor, Role.GRADIENT)) is None) is passes


@pytest.mark.parametrize(
    ("start", "end", "culprit"),
    [(1, 2, "`a` (a.py:1), before `b` (a.py:2)"), (4, 5, "`a` (a.py:1)"), (-2, -1, "`a` (a.py:1)")],
)
def test_a_culprit_names_the_next_call_only_if_that_is_inside_it(start, end, culprit):
    def calls(value):
        common = {"number": 1, "source": "a.py:1", "site": "a.py:2", "outputs": value}
        return [
            common | {"path": "b", "start": start, "end": end, "inputs": value},
            common | {"path": "a", "start": 0, "end": 3, "inputs": 0},
        ]

    assert find_culprit(calls(0), calls(1), lambda old, new: old == new) == culprit
