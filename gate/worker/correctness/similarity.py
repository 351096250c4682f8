"""Measures for models that are meant to differ, such as quantised ones."""

import math
from typing import NamedTuple

import torch

from ...records import OutputRule
from .closeness import CHUNK, MASK_CEILING, chunks

# Rounding alone must not fail a cosine of 1.
_ROUNDING = 1e-9


class Shortfall(NamedTuple):
    problem: str
    error: float
    allowed: float
    remedy: str


def applies(rule: OutputRule, expected: torch.Tensor) -> bool:
    """Where every entry is in the top k, anything would agree, so the tolerance judges instead."""
    return bool(rule.cosine) or _is_ranked(rule, expected)


def _is_ranked(rule: OutputRule, expected: torch.Tensor) -> bool:
    return bool(rule.top_k and expected.dim() and expected.size(-1) > rule.top_k)


def shortfall(actual: torch.Tensor, expected: torch.Tensor, rule: OutputRule) -> Shortfall | None:
    share = _agreement(actual, expected, rule.top_k or 0) if _is_ranked(rule, expected) else 1.0
    if share < rule.agreement:
        problem = (
            f"agrees with eager on {share:.1%} of its top {rule.top_k}, not {rule.agreement:.1%}"
        )
        remedy = f"`agreement: {math.floor(share * 1000) / 1000:g}` would pass."
        return Shortfall(problem, 1 - share, 1 - rule.agreement, remedy)
    if not rule.cosine:
        return None
    cosine, length = _cosine_and_length(actual, expected)
    if cosine < rule.cosine - _ROUNDING:
        problem = f"has a cosine similarity of {cosine:.5f} with eager, under {rule.cosine:g}"
        remedy = f"`cosine: {math.floor(cosine * 1e4) / 1e4:g}` would pass." if cosine > 0 else ""
        return Shortfall(problem, 1 - cosine, 1 - rule.cosine, remedy)
    # A cosine is blind to scale, so the length may be off by no more than the angle may.
    allowed = math.sqrt(2 * (1 - rule.cosine + _ROUNDING))
    if abs(length - 1) > allowed:
        problem = f"points the right way, but is {length:.3g} times as long as in eager"
        return Shortfall(problem, abs(length - 1), allowed, "")
    return None


def _cosine_and_length(actual: torch.Tensor, expected: torch.Tensor) -> tuple[float, float]:
    product = actual_squares = expected_squares = 0.0
    for got, wanted in chunks(actual, expected):
        is_masked = (got.real <= MASK_CEILING) & (wanted.real <= MASK_CEILING)
        counted = wanted.isfinite() & ~is_masked
        got, wanted = got[counted], wanted[counted]
        product += float(torch.vdot(got, wanted).real)
        actual_squares += float(torch.vdot(got, got).real)
        expected_squares += float(torch.vdot(wanted, wanted).real)
    if not actual_squares or not expected_squares:
        return float(actual_squares == expected_squares), 1.0
    lengths = math.sqrt(actual_squares), math.sqrt(expected_squares)
    return product / lengths[0] / lengths[1], lengths[0] / lengths[1]


def _agreement(actual: torch.Tensor, expected: torch.Tensor, k: int) -> float:
    """The share of the candidate's top k that eager has in its own, or level with its kth."""
    width = expected.size(-1)
    agreed = total = 0
    pieces = (t.reshape(-1, width).split(max(1, CHUNK // width)) for t in (actual, expected))
    for got, wanted in zip(*pieces, strict=True):
        hits = wanted.gather(-1, got.topk(k).indices) >= wanted.topk(k).values[:, -1:]
        agreed += int(hits.sum())
        total += hits.numel()
    return agreed / total
