"""The sizes and errors that both comparisons rest on, against values worked out by hand."""

import math
from dataclasses import astuple

import pytest
import torch
from pytest import approx

from torchgate.worker.changes import error_measures, module_errors, projections
from torchgate.worker.changes.summary import summarise
from torchgate.worker.correctness import closeness, scales

# No measure may depend on the unit that a tensor is in.
in_any_unit = pytest.mark.parametrize("unit", [1e-3, 1e3])


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


@in_any_unit
def test_a_size_leaves_out_zeros_masks_and_what_is_not_finite(unit):
    others = [0, -1e9, math.inf, math.nan, torch.finfo(torch.float32).max]
    values = torch.tensor([1 * unit, -7 * unit, *others])
    assert closeness.typical_size(values) == approx(5 * unit)
    assert scales.size_without_outliers(values) == approx(5 * unit)
    spiked = torch.tensor([1.0] * 99 + [1e6]) * unit
    assert scales.size_without_outliers(spiked) == approx(unit * math.sqrt((99 + 64) / 100))


@in_any_unit
def test_an_error_is_relative_to_the_value_plus_the_scale(unit):
    expected = torch.tensor([1, 3, 0, math.inf], dtype=torch.float64) * unit
    actual = torch.tensor([1, 5, 0.25, 0], dtype=torch.float64) * unit
    rms = math.sqrt((0.5**2 + 0.25**2) / 4)
    assert astuple(closeness.gap(actual, expected, unit, limit=0.3)) == approx((0.5, 1, rms, 1))
    allowance = torch.full((4,), unit, dtype=torch.float64)
    assert closeness.gap(actual, expected, unit, allowance=allowance).worst == approx(0.25)
    assert closeness.slope(0.9 * expected, expected) == approx(0.1)


def test_a_large_tensor_is_measured_as_a_small_one_is():
    expected = noise(1, 3, closeness.CHUNK // 2) + 10
    actual = expected.clone()
    actual[0, 2, 5] *= 2
    found = closeness.gap(actual, expected, 0.0, limit=0.5)
    assert astuple(found) == approx((1, closeness.CHUNK + 5, expected.numel() ** -0.5, 1))
    assert max(len(piece) for (piece,) in closeness.chunks(expected)) == closeness.CHUNK
    rows, columns = scales.slice_sizes(expected, None, [1, 2])
    torch.testing.assert_close(rows, expected.square().mean(2, keepdim=True).sqrt())
    torch.testing.assert_close(columns, expected.square().mean(1, keepdim=True).sqrt())


def test_the_discrepancy_is_pytorchs():
    actual, expected = noise(50), noise(50, seed=1)
    errors = (actual - expected).abs() / (1 + expected.abs())
    found = closeness.discrepancy([(actual[:20], expected[:20]), (actual[20:], expected[20:])])
    assert astuple(found) == approx([float(e) for e in (errors.max(), errors.mean(), errors.std())])


@in_any_unit
def test_a_small_column_has_its_own_scale_down_to_its_noise(unit):
    tensor = torch.tensor([[1, 1e-3, 0]] * 4, dtype=torch.float64) * unit
    whole, _, columns = scales.local_scales(tensor)
    assert columns[0].tolist() == approx([4 * unit, 4e-3 * unit, float(whole)])
    _, _, columns = scales.local_scales(tensor, tensor + 1e-3 * unit, tolerance=0.1)
    assert columns[0, :2].tolist() == approx([4 * unit, 4e-2 * unit])


@in_any_unit
def test_a_typical_error_leaves_out_the_largest(unit):
    exact = torch.full((100,), 2 * unit, dtype=torch.float64)
    rounded = exact * 1.01
    rounded[:5] = 0
    assert error_measures.typical_error(rounded, exact) == approx(0.01)
    assert error_measures.typical_error(exact, exact * 0) == math.inf
    assert error_measures.typical_error(exact * 0, exact * 0) == 0


@in_any_unit
def test_projections_show_the_distance_between_tensors(unit):
    tensor = noise(5000) * unit

    def moved(share):
        return projections.project(tensor + share * unit * noise(5000, seed=1))

    exact = moved(0)
    assert projections.norm_of(exact) == approx(float(tensor.norm()))
    assert projections.are_near(moved(1e-3), exact, 3e-3)
    assert not projections.are_near(moved(1e-3), exact, 3e-4)
    assert projections.are_among([exact], [moved(1), exact], 1e-6)
    assert not projections.are_among([exact, moved(1)], [exact], 1e-6)
    assert projections.is_further([moved(6e-3)], [moved(1e-3)], [exact])
    assert not projections.is_further([moved(4e-3)], [moved(1e-3)], [exact])
    assert not projections.is_further([moved(1e-8)], [exact], [exact])


@in_any_unit
def test_a_summary_tells_rounding_another_draw_and_another_distribution_apart(unit):
    tensor = noise(20_000).float() * unit
    summary = summarise(tensor)
    assert (summary.size, summary.deviation) == approx((20_000, unit), rel=0.02)
    assert summary.is_near(summarise(tensor / 3 * 3))
    clipped = tensor.clamp(max=0.9999 * float(tensor.max()))
    for other in (tensor * 1.0001, clipped, tensor.flip(0), tensor.view(2, -1)):
        assert not summary.is_near(summarise(other))
    assert summary.is_drawn_like(summarise(noise(20_000, seed=1) * unit))
    for other in (tensor * 1.15, tensor + 0.15 * unit):
        assert not summary.is_drawn_like(summarise(other))
    assert not summarise(torch.tensor([1, 10**9])).is_near(summarise(torch.tensor([2, 10**9])))


@pytest.mark.parametrize(
    ("errors", "loss"),
    [
        ({"a.x": 7e-3}, None),
        ({"a.x": 9e-3}, ("a.x", 9e-3, 1e-3)),
        ({"a.new": 7e-3}, None),  # a sibling's code may have moved there
        ({"a.y.new": 7e-3}, None),
        ({"a.x.new": 4e-5}, None),
        ({"a.x.new": 1e-4}, ("a.x.new", 1e-4, 6.25e-6)),
        ({"a": 0.07, "": 0.7}, None),
        ({"c.new": 0.7}, None),
    ],
)
def test_a_module_may_be_as_imprecise_as_those_that_its_code_could_come_from(errors, loss):
    base = {"a.x": 1e-7, "a.y": 1e-3, "a.z.deep": 1e-2, "b.x": 0.1}
    assert module_errors.first_loss(errors, base) == (loss and approx(loss))
