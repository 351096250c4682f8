"""The pairs of ways to decode that must give the same logits."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from ...records import Failure, Status
from ..model.randomness import seed_all
from ..process.failures import FailedAt, headline
from ..workloads.generation import Generation
from ..workloads.generation.decoders import MASK, Prompt, last_of, part_of
from .closeness import typical_size

_NEAR_TIE = 3e-4
_ALL = slice(None)


class Run(NamedTuple):
    """One way to get the logits. Its argument is how many steps to take."""

    name: str
    logits: Callable[[int], list[torch.Tensor]]


class Check(NamedTuple):
    fault: str
    remedy: str
    tested: Run
    reference: Run
    prompt_length: int = 0  # if the reference sees all steps at once
    is_demanded: bool = True


class Checks:
    def __init__(self, side: Generation, warn: Callable[[str], None]) -> None:
        self.wrong_token: Failure | None = None  # by its own `generate`, found along the way
        self._side, self._decoder, self._warn = side, side.decoder, warn

    def __iter__(self) -> Iterator[Check]:
        for prompt in map(self._decoder.prompt, self._side.copy.samples):
            yield from self._checks(prompt)
            yield from self._own_loop(prompt)

    def _checks(self, prompt: Prompt) -> Iterator[Check]:
        seed_all()
        first, tokens = self._side.forced(prompt)
        cached = self._cached("with the cache", prompt, tokens)
        yield Check(
            "a prompt's logits depend on the one before",
            "Look for a cache or a position that is not reset.",
            cached._replace(name="the second time"),
            Run("the first time", lambda steps: first[:steps]),
        )
        yield Check(
            "cached differs from uncached",
            "Look at positions, at what the cache keeps, and at whether the mask hides later"
            " tokens.",
            cached._replace(logits=lambda n: first if n == len(first) else cached.logits(n)),
            self._uncached(prompt, tokens),
            prompt[self._decoder.tokens].size(1),
        )
        yield from self._batches(prompt, tokens)

    def _batches(self, prompt: Prompt, tokens: torch.Tensor) -> Iterator[Check]:
        """The first row alone, and beside others. Where it may be padded, it is cut short first."""
        rows = len(tokens)
        batched = {
            k: v for k, v in prompt.items() if torch.is_tensor(v) and v.dim() and len(v) == rows
        }
        alone = prompt | {name: value[:1] for name, value in batched.items()}
        batch = prompt | {name: self._with_company(name, value) for name, value in batched.items()}
        together = tokens if rows > 1 else torch.cat([tokens, tokens.flip(1)])
        try:
            self._side.forced(batch, together, steps=1)
            self._side.forced(alone, tokens[:1], steps=1)
        except Exception as error:
            self._warn(
                f"no row was compared with a batch, of which it takes one size: {headline(error)}"
            )
            return

        def compare(name: str, one: Prompt, other: Prompt, fault: str, remedy: str) -> Check:
            in_batch = self._cached(name, one, together, slice(1))
            return Check(fault, remedy, in_batch, self._cached("alone", other, tokens[:1]))

        fault, remedy = "a batch changes a row", "Look for a sum, a norm or a mask across rows."
        text = "input_ids" if self._decoder.is_encoder_decoder else self._decoder.tokens
        length = batch[text].size(1) if text in batched else 0
        if MASK not in self._decoder.parameters or length < 2:
            yield compare("in a batch", batch, alone, fault, remedy)
            return
        batch.setdefault(MASK, torch.ones_like(batch[text]))
        padding, batch[MASK] = max(1, length // 4), batch[MASK].clone()
        hidden = slice(-padding, None) if self._decoder.is_encoder_decoder else slice(padding)
        batch[MASK][0, hidden] = 0
        seen = batch[MASK][0].bool()
        names = (name for name in (text, MASK, "token_type_ids") if name in batch)
        padded = alone | {MASK: batch[MASK][:1]}
        short = alone | {name: batch[name][:1, seen] for name in names}
        remedy = "Check that the mask hides the padding, and that positions leave it out."
        is_padded = self._is_ever_padded(prompt)
        if not is_padded:
            other = padded[text].where(seen, padded[text].flip(1))
            yield compare(
                "in a batch", batch, padded | {text: other}, f"{fault}, or padding leaks", remedy
            )
        fault = "a padded batch changes a row" if is_padded else "padding shifts its positions"
        yield compare("padded in a batch", batch, short, fault, remedy)._replace(
            is_demanded=is_padded
        )

    def _with_company(self, name: str, value: torch.Tensor) -> torch.Tensor:
        is_content = (
            value.is_floating_point() or name == "input_ids" or name == self._decoder.tokens
        )
        is_content &= name != "decoder_input_ids"
        return (
            value if len(value) > 1 else torch.cat([value, value.flip(-1) if is_content else value])
        )

    def _is_ever_padded(self, prompt: Prompt) -> bool:
        """Not a model that nobody gives a mask, and that can't be told where its tokens stand."""
        loop = self._side.own_loop
        is_told = MASK in prompt or "position_ids" in self._decoder.parameters
        return (
            is_told or not loop.is_there or MASK in loop.parameters or "kwargs" in loop.parameters
        )

    def _cached(self, name: str, prompt: Prompt, tokens: torch.Tensor, rows: slice = _ALL) -> Run:
        def logits(steps: int) -> list[torch.Tensor]:
            seed_all()
            try:
                return [step[rows] for step in self._side.forced(prompt, tokens, steps)[0]]
            except Exception as error:
                raise FailedAt(name) from error

        return Run(name, logits)

    def _uncached(self, prompt: Prompt, tokens: torch.Tensor) -> Run:
        def up_to(steps: int) -> torch.Tensor:
            seed_all()
            try:
                return self._decoder.uncached(
                    self._decoder.extended(prompt, tokens[:, : steps - 1])
                )
            except Exception as error:
                raise FailedAt("without the cache") from error

        def logits(steps: int) -> list[torch.Tensor]:
            """Always of all the tokens, so that one that sees the future shows."""
            whole = up_to(count := tokens.size(1))
            if whole.size(1) >= count:
                return list(whole[:, -count:].unbind(1))[:steps]
            return [up_to(step + 1)[:, -1] for step in range(steps)]  # it only gives the last

        return Run("in one uncached pass", logits)

    def _own_loop(self, prompt: Prompt) -> Iterator[Check]:
        """Its tokens, and also its logits, since a model with random weights repeats one token."""
        loop, steps = self._side.own_loop, self._side.steps
        if not loop.is_usable:
            if loop.is_there:
                self._warn(
                    "its `generate` takes no `max_new_tokens`, so it was not checked or timed"
                )
            return
        seen: list[torch.Tensor] = []

        def watch(output: Any) -> None:
            if torch.is_tensor(logits := part_of(output, "logits")) and logits.dim() in (2, 3):
                seen.append(last_of(logits).clone())

        seed_all(1)
        tokens = loop.run(prompt, steps, watch=watch)
        expected = self._uncached(prompt, tokens).logits(steps) if tokens.numel() else []
        own = Run("in `generate`", lambda _: seen[: len(expected)])
        remedy = "Look at what `generate` passes to the model: tokens, positions and the cache."
        uncached = Run("in one uncached pass", lambda _: expected)
        if seen and expected and seen[0].shape == expected[0].shape:
            yield Check("`generate` differs from uncached", remedy, own, uncached)
        if cause := _not_greedy(tokens, expected, _NEAR_TIE):
            seed_all(2)
            if torch.equal(tokens, loop.run(prompt, steps)):
                self.wrong_token = Failure(
                    Status.FAIL_ACCURACY, cause, remedy=remedy, is_eagers=True
                )
            else:
                self._warn("its `generate` samples, so its choice of tokens was not checked")


def _not_greedy(tokens: torch.Tensor, expected: list[torch.Tensor], tie: float) -> str | None:
    for step, logits in enumerate(expected):
        chosen = tokens[:, step].clamp(0, logits.size(1) - 1)
        behind = logits.amax(1) - logits.gather(1, chosen[:, None])[:, 0]
        room = max(tie, 8 * torch.finfo(logits.dtype).eps) * typical_size(logits)
        if (behind > room).any():
            row = int(behind.argmax())
            return (
                f"`generate` is not greedy at step {step + 1}: in row {row} it chose the token "
                f"{int(tokens[row, step])}, where {int(logits[row].argmax())} leads by "
                f"{float(behind[row]):.2g}"
            )
    return None
