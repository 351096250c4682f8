"""Measures for models that are meant to differ, such as quantised ones."""

import math
from collections.abc import Iterator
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
    is_spread = bool(rule.kl and expected.dim() and expected.size(-1) > 1)
    return bool(rule.cosine) or is_spread or _is_ranked(rule, expected)


def _is_ranked(rule: OutputRule, expected: torch.Tensor) -> bool:
    return bool(rule.top_k and expected.dim() and expected.size(-1) > rule.top_k)


class Tally:
    """One output in all its calls. Agreement and KL are pooled, and the worst cosine counts."""

    def __init__(self, rule: OutputRule) -> None:
        self._rule = rule
        self._agreed = self._ranked = self._rows = 0
        self._divergence, self._cosine, self._length = 0.0, 1.0, 1.0

    def add(self, actual: torch.Tensor, expected: torch.Tensor) -> None:
        if self._rule.cosine:
            cosine, length = _cosine_and_length(actual, expected)
            self._cosine = min(self._cosine, cosine)
            self._length = max(self._length, length, key=lambda ratio: abs(ratio - 1))
        for got, wanted in _rows(actual, expected) if expected.dim() and expected.numel() else ():
            if k := _is_ranked(self._rule, expected) and self._rule.top_k:
                # A hit is in eager's own top k, or level with its kth.
                hits = wanted.gather(-1, got.topk(k).indices) >= wanted.topk(k).values[:, -1:]
                self._agreed += int(hits.sum())
                self._ranked += hits.numel()
            if self._rule.kl:
                own, eager = got.double().log_softmax(-1), wanted.double().log_softmax(-1)
                self._divergence += float((eager.exp() * (eager - own)).nansum())
                self._rows += len(got)

    def achieved(self) -> dict[str, float]:
        found = {"agreement": self._agreed / self._ranked} if self._ranked else {}
        found |= {"cosine": self._cosine} if self._rule.cosine else {}
        return found | ({"KL": max(0, self._divergence / self._rows)} if self._rows else {})

    def shortfall(self) -> Shortfall | None:
        rule, found = self._rule, self.achieved()
        if (share := found.get("agreement", 1)) < rule.agreement:
            problem = f"agrees with eager on {share:.1%} of its top {rule.top_k}"
            problem += f", not {rule.agreement:.1%}"
            remedy = f"`agreement: {math.floor(share * 1000) / 1000:g}` would pass."
            return Shortfall(problem, 1 - share, 1 - rule.agreement, remedy * (share >= 0.5))
        if rule.kl and (kl := found.get("KL", 0)) > rule.kl:
            problem = f"has a mean KL divergence of {kl:.2g} from eager, over {rule.kl:g}"
            return Shortfall(problem, kl, rule.kl, f"`kl: {kl * 1.05:.2g}` would pass.")
        if not rule.cosine:
            return None
        if (cosine := self._cosine) < rule.cosine - _ROUNDING:
            problem = f"has a cosine similarity of {cosine:.5f} with eager, under {rule.cosine:g}"
            remedy = f"`cosine: {math.floor(cosine * 1e4) / 1e4:g}` would pass."
            return Shortfall(problem, 1 - cosine, 1 - rule.cosine, remedy * (cosine > 0))
        # A cosine is blind to scale, so the length may be off by no more than the angle may.
        allowed = math.sqrt(2 * (1 - rule.cosine + _ROUNDING))
        if abs(self._length - 1) > allowed:
            problem = f"points the right way, but is {self._length:.3g} times as long as in eager"
            return Shortfall(problem, abs(self._length - 1), allowed, "")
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


def _rows(*tensors: torch.Tensor) -> Iterator[tuple[torch.Tensor, ...]]:
    width = tensors[0].size(-1)
    return zip(*(t.reshape(-1, width).split(max(1, CHUNK // width)) for t in tensors), strict=True)
