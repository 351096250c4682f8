"""Lists the pairs of ways to decode that must give the same logits.

They are: a prompt's second run and its first, with the cache and without, a row in a batch and
alone, and the model's own `generate` and one uncached pass. Both ways of a pair continue the prompt
with the same tokens. Listing the pairs already runs the model.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from ...records import Failure, Status
from ..model.randomness import seed_all
from ..process.failures import FailedAt, headline
from ..workloads.generation import Generation
from ..workloads.generation.decoders import MASK, Prompt, last_logits, output_field
from .closeness import typical_size

# A token whose logit is this close to the largest still counts as greedy: within a share of the
# logits' typical size, or in a coarse dtype within some machine epsilons of it. Both are choices.
# Smaller ones would fail healthy models on near ties, and larger ones would miss wrong tokens.
_NEAR_TIE_SHARE = 3e-4
_NEAR_TIE_EPSILONS = 8
# One in so many of a prompt's tokens is turned into padding. A choice: most of the prompt remains.
_TOKENS_PER_PADDING = 4

_ALL_ROWS = slice(None)
_FIRST_ROW = slice(1)

_ROW_FAULT = "a batch changes a row"
_PADDING_REMEDY = "Check that the mask hides the padding, and that positions leave it out."
_GENERATE_REMEDY = "Look at what `generate` passes to the model: tokens, positions and the cache."


class Decoding(NamedTuple):
    """One way to decode."""

    name: str  # follows a value in a message, as in "it is 0.5 with the cache"
    logits: Callable[[int], list[torch.Tensor]]  # takes so many steps, and returns their logits


class Check(NamedTuple):
    """Two ways to decode that must agree, and what to tell the user if they don't."""

    fault: str
    remedy: str
    tested: Decoding
    reference: Decoding
    prompt_length: int = 0  # only set if the reference sees all steps in one pass
    is_blocking: bool = True  # or else a disagreement is only a warning


class Checks:
    """Iterating over it yields the checks for each of the model's prompts."""

    def __init__(self, side: Generation, warn: Callable[[str], None]) -> None:
        # Set along the way, if the model's own `generate` picks a token that isn't the greedy one.
        self.wrong_token: Failure | None = None
        self._side = side
        self._decoder = side.decoder
        self._warn = warn

    def __iter__(self) -> Iterator[Check]:
        for sample in self._side.copy.samples:
            prompt = self._decoder.prompt(sample)
            yield from self._checks_on_our_tokens(prompt)
            yield from self._own_loop_checks(prompt)

    def _checks_on_our_tokens(self, prompt: Prompt) -> Iterator[Check]:
        seed_all()
        first_run = self._side.decode_forced(prompt)
        yield from self._cache_checks(prompt, first_run.tokens, first_run.logits)
        yield from self._batch_checks(prompt, first_run.tokens)

    def _cache_checks(
        self, prompt: Prompt, tokens: torch.Tensor, first_logits: list[torch.Tensor]
    ) -> Iterator[Check]:
        cached = self._cached("with the cache", prompt, tokens)
        yield Check(
            fault="a prompt's logits depend on the one before",
            remedy="Look for a cache or a position that is not reset.",
            tested=Decoding("the second time", cached.logits),
            reference=Decoding("the first time", lambda steps: first_logits[:steps]),
        )

        def reuse_first_run(steps: int) -> list[torch.Tensor]:
            if steps == len(first_logits):
                return first_logits
            return cached.logits(steps)

        yield Check(
            fault="cached differs from uncached",
            remedy="Look at positions, at what the cache keeps, and at whether the mask hides later"
            " tokens.",
            tested=Decoding(cached.name, reuse_first_run),
            reference=self._uncached(prompt, tokens),
            prompt_length=prompt[self._decoder.tokens_name].size(1),
        )

    def _batch_checks(self, prompt: Prompt, tokens: torch.Tensor) -> Iterator[Check]:
        """Compares the prompt's first row beside other rows with that row alone."""
        per_row = {name: value for name, value in prompt.items() if _has_rows(value, len(tokens))}
        alone = prompt | {name: value[:1] for name, value in per_row.items()}
        batch = prompt | {name: self._as_batch(name, value) for name, value in per_row.items()}
        batch_tokens = tokens if len(tokens) > 1 else torch.cat([tokens, tokens.flip(1)])
        try:
            self._side.decode_forced(batch, batch_tokens, steps=1)
            self._side.decode_forced(alone, tokens[:1], steps=1)
        except Exception as error:
            self._warn(
                f"no row was compared with a batch, of which it takes one size: {headline(error)}"
            )
            return

        # The argument that padding would go into. For an encoder-decoder, it is the encoder's.
        text_name = "input_ids" if self._decoder.is_encoder_decoder else self._decoder.tokens_name
        length = batch[text_name].size(1) if text_name in per_row else 0
        if MASK in self._decoder.parameters and length >= 2:
            batch[MASK] = self._mask_with_padding(batch, text_name)
            yield from self._padding_checks(prompt, batch, alone, batch_tokens, text_name)
        else:
            yield Check(
                fault=_ROW_FAULT,
                remedy="Look for a sum, a norm or a mask across rows.",
                tested=self._cached("in a batch", batch, batch_tokens, _FIRST_ROW),
                reference=self._cached("alone", alone, tokens[:1]),
            )

    def _as_batch(self, name: str, value: torch.Tensor) -> torch.Tensor:
        """Gives an argument of one row a second, which is reversed if it holds the content."""
        if len(value) > 1:
            return value
        is_content = value.is_floating_point() or name in ("input_ids", self._decoder.tokens_name)
        if is_content and name != "decoder_input_ids":  # that must begin with the start token
            return torch.cat([value, value.flip(-1)])
        return torch.cat([value, value])

    def _mask_with_padding(self, batch: Prompt, text_name: str) -> torch.Tensor:
        """Hides part of the first row: an encoder's text on the right, and others on the left."""
        text = batch[text_name]
        mask: torch.Tensor = batch[MASK].clone() if MASK in batch else torch.ones_like(text)
        padding = max(1, text.size(1) // _TOKENS_PER_PADDING)
        if self._decoder.is_encoder_decoder:
            mask[0, -padding:] = 0
        else:
            mask[0, :padding] = 0
        return mask

    def _padding_checks(
        self, prompt: Prompt, batch: Prompt, alone: Prompt, tokens: torch.Tensor, text_name: str
    ) -> Iterator[Check]:
        """Compares the padded first row of `batch` with that row alone, cut to what is visible."""
        visible = batch[MASK][0].bool()
        cut_short = dict(alone)
        for name in (text_name, MASK, "token_type_ids"):
            if name in batch:
                cut_short[name] = batch[name][:1, visible]

        supports_padding = self._supports_padding(prompt)
        if not supports_padding:
            # Padding may then shift its positions, but the hidden tokens still must not matter.
            text = alone[text_name]
            other_padding = text.where(visible, text.flip(1))
            padded = alone | {MASK: batch[MASK][:1], text_name: other_padding}
            yield Check(
                fault=f"{_ROW_FAULT}, or padding leaks",
                remedy=_PADDING_REMEDY,
                tested=self._cached("in a batch", batch, tokens, _FIRST_ROW),
                reference=self._cached("alone", padded, tokens[:1]),
            )
        if supports_padding:
            fault = "a padded batch changes a row"
        else:
            fault = "padding shifts its positions"
        yield Check(
            fault=fault,
            remedy=_PADDING_REMEDY,
            tested=self._cached("padded in a batch", batch, tokens, _FIRST_ROW),
            reference=self._cached("alone", cut_short, tokens[:1]),
            is_blocking=supports_padding,
        )

    def _supports_padding(self, prompt: Prompt) -> bool:
        """Returns False only if the model takes no positions, and nobody ever gives it a mask."""
        if MASK in prompt or "position_ids" in self._decoder.parameters:
            return True
        loop = self._side.own_loop
        return not loop.exists or MASK in loop.parameters or "kwargs" in loop.parameters

    def _own_loop_checks(self, prompt: Prompt) -> Iterator[Check]:
        """Checks the logits that the model's own `generate` sees, and then the tokens it picks.

        The tokens alone would show little, since a model with random weights repeats one.
        """
        loop = self._side.own_loop
        steps = self._side.steps
        if not loop.is_usable:
            if loop.exists:
                self._warn(
                    "its `generate` takes no `max_new_tokens`, so it was not checked or timed"
                )
            return
        seen: list[torch.Tensor] = []

        def keep_logits(output: Any) -> None:
            logits = output_field(output, "logits")
            if torch.is_tensor(logits) and logits.dim() in (2, 3):
                seen.append(last_logits(logits).clone())

        seed_all(1)
        tokens = loop.run(prompt, steps, watch=keep_logits)
        expected = self._uncached(prompt, tokens).logits(steps) if tokens.numel() else []
        if seen and expected and seen[0].shape == expected[0].shape:
            yield Check(
                fault="`generate` differs from uncached",
                remedy=_GENERATE_REMEDY,
                tested=Decoding("in `generate`", lambda _: seen[: len(expected)]),
                reference=Decoding("in one uncached pass", lambda _: expected),
            )

        cause = _why_not_greedy(tokens, expected)
        if cause is None:
            return
        seed_all(2)  # a `generate` that samples picks other tokens from another seed
        if torch.equal(tokens, loop.run(prompt, steps)):
            self.wrong_token = Failure(
                Status.FAIL_ACCURACY, cause, remedy=_GENERATE_REMEDY, is_eagers=True
            )
        else:
            self._warn("its `generate` samples, so its choice of tokens was not checked")

    def _cached(
        self, name: str, prompt: Prompt, tokens: torch.Tensor, rows: slice = _ALL_ROWS
    ) -> Decoding:
        """Returns the decoding that feeds `tokens` one at a time, and keeps the logits' `rows`."""

        def logits(steps: int) -> list[torch.Tensor]:
            seed_all()
            try:
                decoded = self._side.decode_forced(prompt, tokens, steps)
                return [step_logits[rows] for step_logits in decoded.logits]
            except Exception as error:
                raise FailedAt(name) from error

        return Decoding(name, logits)

    def _uncached(self, prompt: Prompt, tokens: torch.Tensor) -> Decoding:
        """Returns the decoding that feeds the prompt and `tokens` at once, without a cache."""

        def one_pass(steps: int) -> torch.Tensor:
            seed_all()
            try:
                extended = self._decoder.extended(prompt, tokens[:, : steps - 1])
                return self._decoder.uncached(extended)
            except Exception as error:
                raise FailedAt("without the cache") from error

        def logits(steps: int) -> list[torch.Tensor]:
            # The pass always gets all the tokens, so that a model that sees later ones is caught.
            all_steps = tokens.size(1)
            by_position = one_pass(all_steps)
            if by_position.size(1) >= all_steps:
                return list(by_position[:, -all_steps:].unbind(1))[:steps]
            # This model gives only the last position's logits, so each step takes a pass.
            return [one_pass(step)[:, -1] for step in range(1, steps + 1)]

        return Decoding("in one uncached pass", logits)


def _has_rows(value: object, rows: int) -> bool:
    return isinstance(value, torch.Tensor) and value.dim() > 0 and len(value) == rows


def _why_not_greedy(tokens: torch.Tensor, expected: list[torch.Tensor]) -> str | None:
    """Describes the first step at which a token is clearly not the one with the largest logit."""
    for step, logits in enumerate(expected):
        chosen = tokens[:, step].clamp(0, logits.size(1) - 1)
        chosen_logits = logits.gather(1, chosen[:, None])[:, 0]
        behind = logits.amax(1) - chosen_logits
        near_tie = max(_NEAR_TIE_SHARE, _NEAR_TIE_EPSILONS * torch.finfo(logits.dtype).eps)
        if (behind > near_tie * typical_size(logits)).any():
            row = int(behind.argmax())
            return (
                f"`generate` is not greedy at step {step + 1}: in row {row} it chose the token "
                f"{int(tokens[row, step])}, where {int(logits[row].argmax())} leads by "
                f"{float(behind[row]):.2g}"
            )
    return None
