"""Stored outputs, and the numbers in users' files, which every later release must reproduce."""

import math
import shutil

import pytest
import torch
from comparing import against_stored, change
from small_models import ending, two
from torch import nn

from support import REPOSITORY
from torchgate.judge.signatures import covers

RELEASED = REPOSITORY / "tests/released"
HERE = REPOSITORY / "tests/worker/changes"


@pytest.fixture
def compare(tmp_path):
    def store_and_compare(accepted, now):
        stored = tmp_path / "stored.npz"
        assert not against_stored(accepted, tmp_path / "absent.npz", stored).found
        return against_stored(now, stored, tmp_path / "new.npz")

    return store_and_compare


def large(edit=lambda y: y, unit=1.0):
    return ending(lambda y: edit(y * unit), rows=400)


def at_one_element(value):
    return lambda y: y.index_put((torch.tensor(123), torch.tensor(7)), value(y[123, 7]))


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_one_element_of_a_large_output_counts_and_rounding_does_not(compare, unit):
    assert not compare(large(unit=unit), large(lambda y: y / 3 * 3, unit)).change
    for value in (lambda y: y + 0.02 * unit, lambda y: y * math.inf):
        found = compare(large(unit=unit), large(at_one_element(value), unit))
        assert "`output[summed]`" in found.change.cause


def test_so_does_one_label_of_many_unless_it_is_a_tie(compare):
    def labels(edit):
        return large(lambda y: edit(y.abs().mul(3).long()))

    assert compare(labels(lambda n: n), labels(at_one_element(lambda n: n + 1))).change

    def tied(round_otherwise):
        return large(lambda y: torch.stack([y, round_otherwise(y)]).argmax(0))

    assert not compare(tied(lambda y: y / 3 * 3), tied(lambda y: y / 7 * 7)).change


def test_a_tie_excuses_its_own_label_and_no_other(compare):
    def labels(tie, last):
        def model(x):
            return (x * torch.tensor([[1, 1 + tie, 0], [0, 1, last]])).argmax(-1)

        return lambda: (model, torch.ones(2, 3))

    assert not compare(labels(-1e-6, 0), labels(1e-6, 0)).change
    assert "at [1] it is 2 now" in compare(labels(-1e-6, 0), labels(-1e-6, 2)).change.cause


def test_another_order_of_draws_is_no_change_and_a_weight_that_is_no_longer_random_is(compare):
    found = compare(two(), two(order="ba"))
    assert found.has_other_weights and not found.change
    found = compare(two(), two(lambda model: model.a.bias.zero_()))
    assert found.change.cause == "`a.bias` is no longer random"


def test_a_change_that_the_factorys_zeros_hide_shows_with_seeded_weights(compare):
    def gated(function):
        def factory():
            model = nn.Sequential(nn.Linear(4, 4), function, nn.Linear(4, 4))
            nn.init.zeros_(model[2].weight)
            return model, torch.randn(2, 4)

        return factory

    assert compare(gated(nn.Tanh()), gated(nn.ReLU())).change.cause.startswith("with seeded")


def test_without_float64_neither_sides_error_excuses_the_other(compare):
    def only_float32(y):
        assert y.dtype is torch.float32
        return y

    assert not compare(ending(only_float32), ending(lambda y: y / 3 * 3)).change
    assert compare(ending(only_float32), ending(lambda y: (y + 9999) - 9999)).change


def test_a_damaged_file_or_another_number_of_calls_is_a_change(compare, tmp_path):
    def calling(times):
        return lambda: (torch.sin, [(torch.ones(2),)] * times)

    assert compare(calling(3), calling(4)).change.cause.startswith("3 calls are stored, but")
    (damaged := tmp_path / "damaged.npz").write_text("text")
    assert "can't be read" in against_stored(calling(3), damaged, tmp_path / "new.npz").change.cause


def scorer(outputs):
    def factory():
        model = nn.Linear(8, 300)
        model.weight.data = torch.linspace(-1, 1, 2400).view(300, 8)
        nn.init.zeros_(model.bias)
        model.register_forward_hook(lambda module, x, y: outputs(y) | {"kind": "scores"})
        return model, torch.linspace(0, 1, 32).view(4, 8)

    return factory


@pytest.mark.parametrize(
    ("outputs", "is_changed"),
    [
        (lambda y: {"scores": y.tanh()}, False),
        (lambda y: {"scores": y.sigmoid()}, True),
        (lambda y: {"scores": y.tanh(), "more": y}, True),
    ],
)
def test_a_file_of_format_1_still_judges(tmp_path, outputs, is_changed):
    [file] = RELEASED.glob("d8c9f8b/baseline-outputs/*inference*")
    stored = shutil.copy(file, tmp_path / "stored.npz")
    assert bool(against_stored(scorer(outputs), stored, tmp_path / "new.npz").change) is is_changed


def every_kind(scale=1.0, start=0.3):
    """Nothing here is random, so that its numbers hold on any machine."""

    def outputs(module, x, y):
        masked = (y * 30).masked_fill(torch.eye(40, 32).bool(), -math.inf)
        columns = torch.cat([y.tanh() * scale, y[:, :1].sigmoid() * 1e-3], 1)
        return columns, masked, y.argmax(-1), module.faint * 1e-5

    def factory():
        model = nn.Linear(8, 32)
        model.weight.data = torch.arange(256.0).view(32, 8).sin()
        model.bias.data = torch.arange(32.0).cos() * start
        model.faint = nn.Parameter(torch.arange(4.0))
        model.register_forward_hook(outputs)
        return model, torch.arange(320.0).view(40, 8).mul(0.37).cos()

    return factory


def test_a_file_of_format_2_still_judges(tmp_path):
    stored = HERE / "format_2.npz"
    assert not against_stored(every_kind(), stored, tmp_path / "new.npz").change
    assert against_stored(every_kind(1.01), stored, tmp_path / "new.npz").change


SIGNATURES = [
    (
        {"scale": 2},
        {},
        "2:c1b94fd6:5bdbb7:2.6e-07/1.1e-07:19.03519455/0.559193365/-11.61763586/80.57987986",
    ),
    (
        {"scale": 2},
        {"mode": "training"},
        "2:d3b8df40:5bdbb7:3.6e-07/1.1e-07:17.09543474/1.40217049/-6.153301428/72.58378433",
    ),
    (
        {"start": 0.5},
        {},
        "2:10da4fa2:5bdbb7:3e-07/9.7e-08:19.57586248/0.2598001328/-12.40350329/78.32468363",
    ),
]


@pytest.mark.parametrize(("edit", "settings", "signature"), SIGNATURES)
def test_a_signature_in_a_baseline_still_covers_its_change(edit, settings, signature):
    assert covers(signature, change(every_kind(), every_kind(**edit), **settings))
