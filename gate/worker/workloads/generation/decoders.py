"""Takes a model through its decoding steps, while the caller chooses each next token.

A decoder hides how a model is called and how it keeps its cache. Tokens are batch by length, and
logits are batch by length by vocabulary.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from ....records import Status
from ...model.copies import Model
from ...model.samples import Sample
from ...process.failures import CaseFailed

Prompt = dict[str, Any]  # the model's arguments by name
# Gets a step's logits, batch by vocabulary. Returns the next tokens as a column, or None to stop.
Chooser = Callable[[torch.Tensor], torch.Tensor | None]

MASK = "attention_mask"
# Decoding sets these arguments itself, or has no use for them.
_DROPPED_FROM_PROMPTS = ("labels", "position_ids", "past_key_values", "use_cache")
_WRITE_A_STEP = (
    "Write a function `step(model, tokens, cache)` that returns `(logits, cache)`, and name it in "
    "the spec, as `generation: {step: models.py:step}`. `tokens` is batch by length, and holds "
    "what the cache has not seen. `cache` starts as None. Without a cache, keep the tokens in it."
)


class Decoder:
    """Decodes a model that takes and returns `past_key_values`, as transformers' models do."""

    is_encoder_decoder = False

    def __init__(self, model: Model, call: Model) -> None:
        """`call` is the model itself, or what a backend has made of it."""
        self.model = model
        self.call = call
        self.prefill = call  # runs the prompt's pass, which makes the cache
        self.parameters = parameters_of(model)
        self.tokens_name = _tokens_name(self.parameters)  # the argument with the tokens so far

    def prompt(self, sample: Sample) -> Prompt:
        """Returns the sample's arguments that decoding starts from, by name."""
        given = dict(zip(self.parameters, sample.args, strict=False)) | sample.kwargs
        prompt = {name: value for name, value in given.items() if name not in _DROPPED_FROM_PROMPTS}
        if not self.is_encoder_decoder and not _are_tokens(prompt.get(self.tokens_name)):
            raise cannot_generate(
                f"a prompt's `{self.tokens_name}` must be whole numbers, batch by length"
            )
        return prompt

    def decode(self, prompt: Prompt, steps: int, choose: Chooser) -> None:
        """Decodes with the cache for so many steps, or until `choose` returns None."""
        new_tokens = prompt[self.tokens_name]
        cache = None
        for _ in range(steps):
            logits, cache = self.step(prompt, new_tokens, cache)
            new_tokens = choose(last_logits(logits))
            if new_tokens is None:
                return
            prompt = self.extended(prompt, new_tokens)

    def step(self, prompt: Prompt, new_tokens: torch.Tensor, cache: object) -> tuple[Any, object]:
        """Feeds the tokens that the cache has not seen, and returns the logits and the cache."""
        arguments = self._arguments(prompt, new_tokens, use_cache=True)
        call = self.prefill if cache is None else self.call
        output = call(**arguments, past_key_values=cache)
        cache = output_field(output, "past_key_values", index=1)
        if cache is None:
            raise cannot_generate("the model returns no `past_key_values`")
        return output_field(output, "logits"), cache

    def uncached(self, prompt: Prompt) -> torch.Tensor:
        """Returns the logits of one pass over all the prompt's tokens."""
        arguments = self._arguments(prompt, prompt[self.tokens_name], use_cache=False)
        return _as_logits(output_field(self.call(**arguments), "logits"))

    def extended(self, prompt: Prompt, tokens: torch.Tensor) -> Prompt:
        """Returns the prompt with `tokens` appended. Masks grow by repeating their last column."""
        masks = ["decoder_attention_mask"] if self.is_encoder_decoder else [MASK, "token_type_ids"]
        additions = {self.tokens_name: tokens}
        for name in masks:
            if name in prompt:
                additions[name] = prompt[name][:, -1:].expand_as(tokens)
        longer = {name: torch.cat([prompt[name], added], 1) for name, added in additions.items()}
        return prompt | longer

    def _arguments(self, prompt: Prompt, new_tokens: torch.Tensor, *, use_cache: bool) -> Prompt:
        arguments = prompt | {self.tokens_name: new_tokens}
        if "use_cache" in self.parameters:
            arguments["use_cache"] = use_cache
        if "position_ids" in self.parameters and MASK in prompt and not self.is_encoder_decoder:
            positions = (prompt[MASK].long().cumsum(1) - 1).clamp(min=0)  # padding doesn't count
            arguments["position_ids"] = positions[:, -new_tokens.size(1) :].contiguous()
        return arguments


class StepDecoder(Decoder):
    """Decodes through the user's `step(tokens, cache)`, to which the model is already bound."""

    def __init__(self, model: Model, step: Model) -> None:
        super().__init__(model, step)
        self.tokens_name = "tokens"
        self.parameters = []  # a `step` gets no mask and no positions

    def prompt(self, sample: Sample) -> Prompt:
        for value in sample.by_name.values():
            if _are_tokens(value):
                return {self.tokens_name: value}
        cause = "a sample holds no prompt. Give it a tensor of whole numbers, batch by length"
        raise CaseFailed(Status.MODEL_FAIL_TO_LOAD, cause)

    def step(self, prompt: Prompt, new_tokens: torch.Tensor, cache: object) -> tuple[Any, object]:
        call = self.prefill if cache is None else self.call
        result = call(new_tokens, cache)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise cannot_generate(f"`step` returned a {type(result).__name__}")
        return result[0], result[1]

    def uncached(self, prompt: Prompt) -> torch.Tensor:
        logits, _ = self.step(prompt, prompt[self.tokens_name], cache=None)
        return _as_logits(logits)


def parameters_of(function: Model) -> list[str]:
    """Returns the names of a function's parameters, or those of a module's `forward`."""
    if isinstance(function, nn.Module):
        function = function.forward
    try:
        signature = inspect.signature(function)
    except ValueError:  # a built-in
        return []
    return list(signature.parameters)


def output_field(output: Any, name: str, index: int = 0) -> Any:
    """Returns a field of a model's output, or None if it has none.

    A plain tuple or list has it at `index`, and a bare tensor counts as the field at index 0.
    """
    if isinstance(output, Mapping):
        return output.get(name)
    if type(output) in (tuple, list):
        return output[index] if index < len(output) else None
    if isinstance(output, torch.Tensor) and index == 0:
        return output
    return getattr(output, name, None)


def last_logits(logits: object) -> torch.Tensor:
    """Returns the logits of the last position, batch by vocabulary."""
    return _as_logits(logits)[:, -1]


def cannot_generate(cause: str) -> CaseFailed:
    """Returns the error for a model that fits no decoder, which tells the user what to write."""
    return CaseFailed(Status.MODEL_FAIL_TO_LOAD, f"it can't generate: {cause}", _WRITE_A_STEP)


def _tokens_name(parameters: list[str]) -> str:
    if "input_ids" in parameters:
        return "input_ids"
    return parameters[0] if parameters else ""


def _are_tokens(value: object) -> bool:
    if not isinstance(value, torch.Tensor):
        return False
    return value.dim() == 2 and value.dtype in (torch.int64, torch.int32)


def _as_logits(logits: object) -> torch.Tensor:
    """Checks a model's logits, and gives those of a single position a length axis."""
    if not isinstance(logits, torch.Tensor) or logits.dim() not in (2, 3):
        raise cannot_generate("its logits are no tensor of batch by length by vocabulary")
    return logits if logits.dim() == 3 else logits[:, None]
