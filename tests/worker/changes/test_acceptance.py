"""An acceptance covers one change."""

import math
from dataclasses import replace

import pytest
import torch
from comparing import change
from small_models import keeping
from torch import nn

from torchgate.judge.signatures import covers, signature_of


def model(
    scale=1, offset=3e4, small=1e-6, fill=-1e9, rates=(0.1, 0.1), gain=1, then=lambda y, x: y
):
    def prepare(module):
        module.first, module.second = map(nn.Dropout, rates)
        module.norm = nn.BatchNorm1d(32)
        module.spare = nn.Parameter(torch.randn(32) * gain)

    def tail(module, y, x):
        y = module.second(module.norm(module.first(y)).tanh()) * scale
        columns = torch.cat([y, y[:, :1].sigmoid() * small], 1)
        masked = y.masked_fill(torch.eye(16, 32).bool(), fill)
        return then(y, x), y.sum() - offset, columns, masked, y.argmax(-1)

    return keeping(tail, prepare)


def natively_zeroed(y, x):
    return (
        y
        if y.dtype is torch.float64
        else torch.cat([y[:1].detach() * 0 + (y[:1] - y[:1].detach()), y[1:]])
    )


@pytest.fixture(scope="module", params=["inference", "training"])
def accepted(request):
    found = change(model(), model(scale=2), mode=request.param)
    return signature_of(found), request.param


@pytest.mark.parametrize(
    "further",
    [
        {"scale": 2.0001},
        {"offset": 27e4},
        {"small": 2e-6},
        {"fill": -math.inf},
        {"fill": -1e4},
        {"gain": 2},
        {"then": lambda y, x: (x.data.zero_(), y)[1]},
        {"then": lambda y, x: y / 2 + y.detach() / 2},
        {"then": lambda y, x: y.bfloat16().to(y.dtype)},
        {"then": lambda y, x: [y]},
        {"then": natively_zeroed},
    ],
)
def test_no_further_change_is_covered(accepted, further):
    signature, mode = accepted
    assert not covers(signature, change(model(), model(**{"scale": 2} | further), mode=mode))


def test_another_layers_dropout_is_not_covered():
    first, second = (change(model(), model(rates=(0.2, r)), mode="training") for r in (0.1, 0.11))
    assert covers(signature_of(first), first) and not covers(signature_of(first), second)


def test_the_change_is_still_covered_after_a_rewrite_and_whatever_our_wording(accepted):
    signature, mode = accepted
    found = change(model(), model(scale=2, then=lambda y, x: y / 3 * 3), mode=mode)
    assert covers(signature, replace(found, difference="other words", breaches=("more",)))


def test_the_change_is_still_covered_where_the_weights_round_otherwise(accepted):
    def on_another_machine(factory):
        def build():
            module, x = factory()
            module.weight.data[::3] = module.weight.data[::3].nextafter(torch.tensor(1.0))
            return module, x

        return build

    signature, mode = accepted
    sides = map(on_another_machine, (model(), model(scale=2)))
    assert covers(signature, change(*sides, mode=mode))


FIRST_FORM = [
    (
        {"scale": 2},
        "inference",
        "6af22f:146856:0:-0.549469276/-0.447887942/-2.42696216/3.72231379",
    ),
    (
        {"scale": 2},
        "training",
        "6af22f:146856:0:-0.543409655/-0.358678336/-1.77781219/5.58201656",
    ),
    (
        {"scale": 2, "gain": 2, "rates": (0.2, 0.1)},
        "training",
        "8737f2:146856:0:-0.543409655/-0.358678336/-1.77781219/5.58201656",
    ),
    (
        {"then": lambda y, x: [y]},
        "inference",
        "c00ba1:146856:0:-0.540120539/-0.536742077/-2.49868559/3.69479969",
    ),
]


@pytest.mark.parametrize(("edit", "mode", "signature"), FIRST_FORM)
def test_an_acceptance_in_the_first_form_holds_for_its_change(edit, mode, signature):
    for scale, is_covered in ((edit.get("scale", 1), True), (3, False)):
        head = model(**edit | {"scale": scale})
        found = change(model(), head, has_first_signature=True, mode=mode)
        assert covers(signature, found) is is_covered


def test_so_does_one_for_a_model_with_constants_that_were_not_filled_then():
    def scaled(scale):
        def build():
            model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.PReLU(4))
            model[0].weight.data = torch.arange(16.0).view(4, 4).sin()
            model[0].bias.data = torch.arange(4.0).cos()
            model.register_forward_hook(lambda module, x, y: y * scale)
            return model, torch.arange(32.0).view(8, 4).cos()

        return build

    signature = "6af22f:466333:0:-0.419249606/-1.23844905/-1.04471613/3.69181812"
    assert covers(signature, change(scaled(1), scaled(2), has_first_signature=True))
