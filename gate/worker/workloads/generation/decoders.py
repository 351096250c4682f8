"""The ways to take a model through its decoding steps, on tokens of our choice."""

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
# Gets a step's logits, and returns the next tokens as a column, or None to stop.
Chooser = Callable[[torch.Tensor], torch.Tensor | None]

MASK = "attention_mask"
_SET_BY_US = ("labels", "position_ids", "past_key_values", "use_cache")
_WRITE_A_STEP = (
    "Write a function `step(model, tokens, cache)` that returns `(logits, cache)`, and name it in "
    "the spec, as `generation: {step: models.py:step}`. `tokens` is batch by length, and holds "
    "what the cache has not seen. `cache` starts as None. Without a cache, keep the tokens in it."
)


class Decoder:
    """For a model that follows transformers' `past_key_values` convention."""

    is_encoder_decoder = False

    def __init__(self, model: Model, call: Model) -> None:
        """`call` is the model itself, or what a backend has made of it."""
        self.model, self.call = model, call
        self.parameters = parameters_of(model)
        self.tokens = next(iter(self.parameters), "")  # the argument that holds them so far
        self.tokens = "input_ids" if "input_ids" in self.parameters else self.tokens

    def prompt(self, sample: Sample) -> Prompt:
        given = dict(zip(self.parameters, sample.args, strict=False)) | sample.kwargs
        prompt = {name: value for name, value in given.items() if name not in _SET_BY_US}
        if not self.is_encoder_decoder and not are_tokens(prompt.get(self.tokens)):
            raise misfit(f"a prompt's `{self.tokens}` must be whole numbers, batch by length")
        return prompt

    def decode(self, prompt: Prompt, steps: int, choose: Chooser) -> None:
        fresh, cache = prompt[self.tokens], None
        for _ in range(steps):
            logits, cache = self.step(prompt, fresh, cache)
            if (fresh := choose(last_of(logits))) is None:
                return
            prompt = self.extended(prompt, fresh)

    def step(self, prompt: Prompt, fresh: torch.Tensor, cache: object) -> tuple[Any, object]:
        output = self.call(**self.arguments(prompt, fresh, True), past_key_values=cache)
        if (cache := part_of(output, "past_key_values", 1)) is None:
            raise misfit("the model returns no `past_key_values`")
        return part_of(output, "logits", 0), cache

    def uncached(self, prompt: Prompt) -> torch.Tensor:
        """The logits of one pass over all the tokens."""
        logits = part_of(self.call(**self.arguments(prompt, prompt[self.tokens], False)), "logits")
        return _checked(logits)

    def extended(self, prompt: Prompt, tokens: torch.Tensor) -> Prompt:
        masks = ("decoder_attention_mask",) if self.is_encoder_decoder else (MASK, "token_type_ids")
        more = {self.tokens: tokens} | {
            name: prompt[name][:, -1:].expand_as(tokens) for name in masks if name in prompt
        }
        return prompt | {name: torch.cat([prompt[name], more[name]], 1) for name in more}

    def arguments(self, prompt: Prompt, fresh: torch.Tensor, use_cache: bool) -> Prompt:
        arguments = prompt | {self.tokens: fresh}
        if "use_cache" in self.parameters:
            arguments["use_cache"] = use_cache
        if "position_ids" in self.parameters and MASK in prompt and not self.is_encoder_decoder:
            positions = (prompt[MASK].long().cumsum(1) - 1).clamp(min=0)
            arguments["position_ids"] = positions[:, -fresh.size(1) :].contiguous()
        return arguments


class StepDecoder(Decoder):
    """For the user's `step`, with its model bound to it."""

    def __init__(self, model: Model, step: Model) -> None:
        super().__init__(model, step)
        self.tokens, self.parameters = "tokens", []

    def prompt(self, sample: Sample) -> Prompt:
        if (tokens := next(filter(are_tokens, sample.by_name.values()), None)) is None:
            cause = "a sample holds no prompt. Give it a tensor of whole numbers, batch by length"
            raise CaseFailed(Status.MODEL_FAIL_TO_LOAD, cause)
        return {self.tokens: tokens}

    def step(self, prompt: Prompt, fresh: torch.Tensor, cache: object) -> tuple[Any, object]:
        result = self.call(fresh, cache)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise misfit(f"`step` returned a {type(result).__name__}")
        return result[0], result[1]

    def uncached(self, prompt: Prompt) -> torch.Tensor:
        return _checked(self.step(prompt, prompt[self.tokens], None)[0])


def parameters_of(function: Model) -> list[str]:
    try:
        signature = inspect.signature(
            function.forward if isinstance(function, nn.Module) else function
        )
    except ValueError:  # a built-in
        return []
    return list(signature.parameters)


def are_tokens(value: object) -> bool:
    is_matrix = isinstance(value, torch.Tensor) and value.dim() == 2
    return is_matrix and getattr(value, "dtype", None) in (torch.int64, torch.int32)


def part_of(output: Any, name: str, index: int = 0) -> Any:
    if isinstance(output, Mapping):
        return output.get(name)
    if type(output) in (tuple, list):
        return output[index] if index < len(output) else None
    return output if isinstance(output, torch.Tensor) and not index else getattr(output, name, None)


def last_of(logits: object) -> torch.Tensor:
    return _checked(logits)[:, -1]


def misfit(cause: str) -> CaseFailed:
    return CaseFailed(Status.MODEL_FAIL_TO_LOAD, f"it can't generate: {cause}", _WRITE_A_STEP)


def _checked(logits: object) -> torch.Tensor:
    if not isinstance(logits, torch.Tensor) or logits.dim() not in (2, 3):
        raise misfit("its logits are no tensor of batch by length by vocabulary")
    return logits if logits.dim() == 3 else logits[:, None]
