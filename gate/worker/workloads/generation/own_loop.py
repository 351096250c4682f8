"""Runs a model's own `generate` method, and makes it decode greedily and to the end.

Outside transformers, `generate` has no standard signature. So each setting is passed under
whichever of its usual names the method has a parameter for.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch

from .decoders import MASK, Decoder, Prompt, StepDecoder, output_field, parameters_of
from .library import TransformersDecoder
from .routing import routed

# The names for the number of new tokens, which docs/generation.md lists for users.
_COUNT_NAMES = ("max_new_tokens", "new_tokens", "num_new_tokens", "num_tokens", "n_tokens", "steps")
_GREEDY_SETTINGS = {"do_sample": False, "top_k": 1, "num_beams": 1, "repetition_penalty": 1.0}
# The names for the token that ends a text. They get an id that no token has.
_END_TOKEN_NAMES = ("eos_token_id", "eos_id", "eos_token", "eos", "eot_token", "stop_token")
_NO_TOKEN = -1


class OwnLoop:
    """A model's `generate`. It `is_usable` if it `exists`, and can be told how long to go on."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        generate = getattr(decoder.model, "generate", None)
        self._generate: Any = generate
        self.exists = callable(generate)
        self.parameters = parameters_of(generate) if callable(generate) else []
        self._count_name = next((name for name in _COUNT_NAMES if name in self.parameters), "")
        self.is_usable = isinstance(decoder, TransformersDecoder) or bool(self._count_name)

    def run(
        self,
        prompt: Prompt,
        steps: int,
        *,
        only_first: bool = False,
        watch: Callable[[Any], object] | None = None,
    ) -> torch.Tensor:
        """Returns the new tokens, batch by steps. `watch` gets each output of the model."""
        model = self._decoder.model
        prompt_tokens = prompt[self._decoder.tokens_name]
        prefill, call = self._decoder.prefill, self._decoder.call
        if isinstance(self._decoder, StepDecoder):
            # A `step` has another signature than the model, so it can't be called in its place.
            prefill = call = model
        needs_routing = call is not model or watch is not None
        with routed(model, prefill, call, watch) if needs_routing else nullcontext():
            output = self._call_generate(prompt, steps, only_first=only_first)
            tokens = _as_tokens(output, prompt_tokens)
        return _without_prompt(tokens, prompt_tokens, steps)

    def _call_generate(self, prompt: Prompt, steps: int, *, only_first: bool) -> Any:
        if isinstance(self._decoder, TransformersDecoder):
            # All steps are asked for even so, for a static cache to have its usual size.
            stopping_criteria = [_stop_at_once] if only_first else []
            with self._decoder.greedy(steps):
                return self._generate(**prompt, stopping_criteria=stopping_criteria)
        settings = self._settings(prompt, 1 if only_first else steps)
        return self._generate(prompt[self._decoder.tokens_name], **settings)

    def _settings(self, prompt: Prompt, steps: int) -> dict[str, Any]:
        """Returns those of our settings for which `generate` has a parameter."""
        wanted: dict[str, Any] = _GREEDY_SETTINGS | dict.fromkeys(_END_TOKEN_NAMES, _NO_TOKEN)
        wanted[self._count_name] = steps
        if MASK in prompt:
            wanted[MASK] = prompt[MASK]
        return {name: value for name, value in wanted.items() if name in self.parameters}


def _stop_at_once(tokens: torch.Tensor, *_: object) -> torch.Tensor:
    return tokens.new_ones(len(tokens), dtype=torch.bool)


def _as_tokens(output: Any, prompt_tokens: torch.Tensor) -> torch.Tensor:
    """Turns what `generate` returned into tokens, batch by length.

    That may be a tensor, a record or a tuple that starts with one, or a list or stream of steps.
    """
    rows = len(prompt_tokens)
    tokens = output_field(output, "sequences")
    if tokens is None or isinstance(output, list):
        columns = [torch.as_tensor(step).reshape(rows, -1) for step in output]
        tokens = torch.cat(columns, 1) if columns else prompt_tokens[:, :0]
    return torch.as_tensor(tokens).reshape(rows, -1).to(prompt_tokens)


def _without_prompt(tokens: torch.Tensor, prompt_tokens: torch.Tensor, steps: int) -> torch.Tensor:
    """Cuts the prompt off, if `generate` returned it in front of the new tokens."""
    prompt_length = prompt_tokens.size(1)
    starts_alike = torch.equal(tokens[:, :prompt_length], prompt_tokens)
    # Exactly `steps` tokens are all new, even if they happen to repeat the prompt.
    if tokens.size(1) > steps or (starts_alike and tokens.size(1) != steps):
        return tokens[:, prompt_length:]
    return tokens
