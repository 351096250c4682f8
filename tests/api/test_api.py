import math

import numpy
import pytest
import torch
from torch import nn

import torchgate

X = torch.linspace(-2, 2, 12).reshape(3, 4)
INCOMPARABLE = dict.fromkeys(["abs", "rel", "sum", "n"], math.inf)


def aot(model):
    return torch.compile(model, backend="aot_eager")


def test_check_tolerance_passes_and_leaves_the_callers_state_alone():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout()).eval()
    weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    generator = torch.get_rng_state()
    for subject in (model, lambda x: model(x)):
        result = torchgate.check_tolerance("m", subject, [X], aot, training=True)
        assert result and (result.status, result.batch_size) == ("pass", 3), result
        torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
        assert not model[1].training and model[2].p == 0.5 and model[0].weight.grad is None
    assert torch.equal(generator, torch.get_rng_state())


def test_check_tolerance_fails_with_figures_that_export(tmp_path):
    result = torchgate.check_tolerance("m", torch.zeros_like, (X,), lambda f: lambda x: f(x) + 0.5)
    assert not result and result.status == "fail_accuracy" and "`output`" in result.message
    torchgate.write_tolerance_csv(tmp_path / "t.csv", [result])
    assert (
        tmp_path / "t.csv"
    ).read_text() == "dev,name,batch_size,max,mean,std\ncpu,m,3,0.5,0.5,0\n"


def test_check_tolerances_other_statuses(monkeypatch):
    assert torchgate.check_tolerance("m", torch.sin, X, lambda f: 1 / 0).status == "fail_to_run"
    assert (
        torchgate.check_tolerance("m", torch.sin, X, aot, skip={"m"}).status == "pass_due_to_skip"
    )
    assert torchgate.check_tolerance(
        "m", torch.exp, X, lambda f: lambda x: f(x + 0.01), tolerance=0.1
    )
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
    assert torchgate.check_tolerance("m", torch.sin, X, aot).status == "not_compiled"


def test_max_diff_over_nested_outputs():
    expected = (torch.tensor([1.0, 2.0]), {"a": numpy.array([4.0]), "b": None})
    got = [torch.tensor([1.5, 2.0]), {"b": None, "a": numpy.array([5.0])}]
    figures = {"abs": 1, "rel": pytest.approx(0.5 / 1.001), "sum": 1.5, "n": 3}
    assert torchgate.max_diff(expected, got) == figures
    assert torchgate.max_diff(expected, got, end=1)["abs"] == 0.5
    assert torchgate.max_diff(expected, got, begin=1)["n"] == 1
    assert torchgate.measure_discrepancies([expected] * 2, [got] * 2) == figures | {
        "sum": 3,
        "n": 6,
    }


@pytest.mark.parametrize("got", [(X,), (X, X[0]), (X, (X,)), (X, None), {"a": X, "b": X}])
def test_max_diff_is_inf_for_another_structure(got):
    assert torchgate.max_diff((X, X), got) == INCOMPARABLE


def test_max_diff_flattens_on_request_and_never_hides_a_nan():
    assert torchgate.max_diff((X, X), (X, (X,)), flatten=True)["abs"] == 0
    assert (
        torchgate.max_diff(X, X.log())["abs"] == torchgate.max_diff(X.log(), X)["rel"] == math.inf
    )
    assert torchgate.max_diff(X.log(), X.log())["abs"] == 0


def infer(x, *, bias):
    return {"sums": (x + bias).sum(1), "label": "text"}


DATA = [((X[:2],), {"bias": X[0]}), ((X.repeat(2, 1),), {"bias": X[0]})]


@pytest.mark.parametrize(
    ("wrong", "error"),
    [
        (lambda x, bias: {"sums": x[:, 0] / 0}, torchgate.CorrectnessValueError),
        (lambda x, bias: {"sums": x[:, 0] * math.nan}, torchgate.CorrectnessValueError),
        (lambda x, bias: {"sums": x}, torchgate.CorrectnessTensorShapeError),
        (lambda x, bias: {"sums": x[:1, 0]}, torchgate.CorrectnessTensorShapeError),
        (lambda x, bias: {}, torchgate.CorrectnessTensorShapeError),
    ],
)
def test_output_correctness(wrong, error):
    spec = torchgate.OutputSpec.from_samples(DATA, infer)
    torchgate.check_inference_output_correctness(DATA, spec, infer, "m")
    with pytest.raises(error, match=r"m, sample 1: .*output\.sums") as caught:
        torchgate.check_inference_output_correctness(DATA, spec, wrong, "m")
    assert isinstance(caught.value, ValueError)


def test_dynamic_boundaries_check_shapes_but_not_values():
    def check(function):
        spec = torchgate.GraphSpec.from_samples(DATA, infer)
        torchgate.check_dynamic_shape_boundary_inference(
            ((X,), {"bias": X[0]}), spec, function, "m"
        )

    check(lambda x, bias: {"sums": x[:, 0] * math.nan})
    with pytest.raises(
        torchgate.CorrectnessDynamicShapeError, match=r"largest.*`args\[0\]` \(6, 4\)"
    ):
        check(lambda x, bias: infer(x.view(2, 4), bias=bias))
    with pytest.raises(torchgate.CorrectnessTensorShapeError, match="smallest"):
        check(lambda x, bias: {"sums": x})


def test_a_tolerance_of_zero_is_exact_and_dynamo_is_left_as_it_was():
    def state():
        return dict(
            vars(torch._dynamo.exc.SkipFrame)
        ), torch._dynamo.utils._compilation_metrics.maxlen

    before = state()
    nudged = torchgate.check_tolerance(
        "m", torch.exp, X, lambda f: lambda x: f(x) * 1.000001, tolerance=0.0
    )
    assert nudged.status == "fail_accuracy" and state() == before
    assert torchgate.check_tolerance("m", torch.exp, X, lambda f: f, tolerance=0.0)
