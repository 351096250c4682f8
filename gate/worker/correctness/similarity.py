"""Judges outputs that are meant to differ from eager's, such as a quantised model's.

A spec's `outputs` rule may ask for top-k agreement, a mean KL divergence or a cosine similarity in
place of a tolerance. The first two treat the last axis as classes, and all other axes as rows.
"""

import math
from collections.abc import Iterator

import torch

from ...records import OutputRule
from ...units import amount
from .closeness import CHUNK, MASK_CEILING, chunks
from .compare import Problem

# Rounding alone must not fail `cosine: 1`. A choice: far above float64's rounding, and far below
# what a spec would set.
_COSINE_ROUNDING = 1e-9
# A choice: below this agreement the model is broken, so no lower setting is suggested.
_LOWEST_SUGGESTED_AGREEMENT = 0.5
# A suggested limit is printed with two digits. That rounds down by at most 1.05 to 1.0.
SUGGESTION_MARGIN = 1.05


def applies(rule: OutputRule, expected: torch.Tensor) -> bool:
    """Returns whether the rule asks for a similarity that means something for this tensor.

    With one class, or all classes in the top k, anything would agree, so a tolerance must judge.
    """
    uses_kl = bool(rule.kl) and expected.dim() > 0 and expected.size(-1) > 1
    return bool(rule.cosine) or uses_kl or _uses_top_k(rule, expected)


class Tally:
    """Sums up one output over its calls. Agreement and KL are pooled. The worst cosine counts."""

    def __init__(self, rule: OutputRule) -> None:
        self._rule = rule
        self._top_entries = 0
        self._agreeing_entries = 0
        self._kl_rows = 0
        self._kl_sum = 0.0
        self._worst_cosine = 1.0
        self._worst_length_ratio = 1.0

    def add(self, actual: torch.Tensor, expected: torch.Tensor) -> None:
        if self._rule.cosine:
            cosine, length_ratio = _cosine_and_length_ratio(actual, expected)
            self._worst_cosine = min(self._worst_cosine, cosine)
            if abs(length_ratio - 1) > abs(self._worst_length_ratio - 1):
                self._worst_length_ratio = length_ratio
        if expected.dim() == 0 or expected.numel() == 0:
            return
        for got, wanted in _chunks_of_rows(actual, expected):
            if self._rule.top_k and _uses_top_k(self._rule, expected):
                self._add_top_k(got, wanted, self._rule.top_k)
            if self._rule.kl:
                self._add_kl(got, wanted)

    def achieved(self) -> dict[str, float]:
        """Returns each similarity that was measured, by its name in the reports."""
        found = {}
        if self._top_entries:
            found["agreement"] = self._agreeing_entries / self._top_entries
        if self._rule.cosine:
            found["cosine"] = self._worst_cosine
        if self._kl_rows:
            found["KL"] = max(0, self._kl_sum / self._kl_rows)
        return found

    def problem(self) -> Problem | None:
        """Describes the first of the rule's limits that the output misses."""
        return self._agreement_problem() or self._kl_problem() or self._cosine_problem()

    def _add_top_k(self, got: torch.Tensor, wanted: torch.Tensor, k: int) -> None:
        """An entry of the actual top k agrees if it is in eager's, or level with eager's kth."""
        eagers_values = wanted.gather(-1, got.topk(k).indices)
        eagers_kth = wanted.topk(k).values[:, -1:]
        agrees = eagers_values >= eagers_kth
        self._agreeing_entries += int(agrees.sum())
        self._top_entries += agrees.numel()

    def _add_kl(self, got: torch.Tensor, wanted: torch.Tensor) -> None:
        log_actual = got.double().log_softmax(-1)
        log_eager = wanted.double().log_softmax(-1)
        self._kl_sum += float((log_eager.exp() * (log_eager - log_actual)).nansum())
        self._kl_rows += len(got)

    def _agreement_problem(self) -> Problem | None:
        rule = self._rule
        share = self.achieved().get("agreement", 1)
        if share >= rule.agreement:
            return None
        text = f"agrees with eager on {share:.1%} of its top {rule.top_k}, not {rule.agreement:.1%}"
        remedy = ""
        if share >= _LOWEST_SUGGESTED_AGREEMENT:
            remedy = f"`agreement: {_round_down(share, decimals=3):g}` would pass."
        return Problem(text, 1 - share, 1 - rule.agreement, remedy)

    def _kl_problem(self) -> Problem | None:
        limit = self._rule.kl
        kl = self.achieved().get("KL", 0)
        if not limit or kl <= limit:
            return None
        text = f"has a mean KL divergence of {kl:.2g} from eager, over {limit:g}"
        return Problem(text, kl, limit, f"`kl: {kl * SUGGESTION_MARGIN:.2g}` would pass.")

    def _cosine_problem(self) -> Problem | None:
        minimum = self._rule.cosine
        if not minimum:
            return None
        cosine = self._worst_cosine
        if cosine < minimum - _COSINE_ROUNDING:
            text = f"has a cosine similarity of {cosine:.5f} with eager, under {minimum:g}"
            remedy = ""
            if cosine > 0:
                remedy = f"`cosine: {_round_down(cosine, decimals=4):g}` would pass."
            return Problem(text, 1 - cosine, 1 - minimum, remedy)
        # A cosine is blind to scale. So the length may be off by no more than the distance between
        # two unit vectors at the widest angle that is allowed.
        allowed = math.sqrt(2 * (1 - minimum + _COSINE_ROUNDING))
        ratio = self._worst_length_ratio
        if abs(ratio - 1) > allowed:
            text = f"points the right way, but is {amount(ratio)} times as long as in eager"
            return Problem(text, abs(ratio - 1), allowed)
        return None


def _uses_top_k(rule: OutputRule, expected: torch.Tensor) -> bool:
    if not rule.top_k:
        return False
    return expected.dim() > 0 and expected.size(-1) > rule.top_k


def _cosine_and_length_ratio(actual: torch.Tensor, expected: torch.Tensor) -> tuple[float, float]:
    """Treats each tensor as one vector, without the elements that are masked or not finite."""
    product = 0.0
    actual_squares = 0.0
    expected_squares = 0.0
    for got, wanted in chunks(actual, expected):
        is_masked = (got.real <= MASK_CEILING) & (wanted.real <= MASK_CEILING)
        counted = wanted.isfinite() & ~is_masked
        got, wanted = got[counted], wanted[counted]
        product += float(torch.vdot(got, wanted).real)
        actual_squares += float(torch.vdot(got, got).real)
        expected_squares += float(torch.vdot(wanted, wanted).real)
    if not actual_squares or not expected_squares:  # a zero vector is like no other
        cosine = 1.0 if actual_squares == expected_squares else 0.0
        return cosine, 1.0
    actual_length = math.sqrt(actual_squares)
    expected_length = math.sqrt(expected_squares)
    return product / actual_length / expected_length, actual_length / expected_length


def _chunks_of_rows(
    actual: torch.Tensor, expected: torch.Tensor
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    width = actual.size(-1)
    rows = max(1, CHUNK // width)
    actual_chunks = actual.reshape(-1, width).split(rows)
    expected_chunks = expected.reshape(-1, width).split(rows)
    return zip(actual_chunks, expected_chunks, strict=True)


def _round_down(value: float, decimals: int) -> float:
    factor = 10.0**decimals
    return math.floor(value * factor) / factor
