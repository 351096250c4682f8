"""A model's own `generate`, made to decode greedily and to the end."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch

from .decoders import MASK, Decoder, Prompt, parameters_of, part_of
from .library import TransformersDecoder
from .routing import routed

_COUNTS = ("max_new_tokens", "new_tokens", "num_new_tokens", "num_tokens", "n_tokens", "steps")
_GREEDY = {"do_sample": False, "top_k": 1, "num_beams": 1, "repetition_penalty": 1.0}
_ENDS = ("eos_token_id", "eos_id", "eos_token", "eos", "eot_token", "stop_token")
_NO_TOKEN = -1


class OwnLoop:
    def __init__(self, decoder: Decoder, call: Any) -> None:
        self._decoder, self._call = decoder, call
        self._generate = getattr(decoder.model, "generate", None)
        self.is_there = callable(self._generate)
        self.parameters = parameters_of(self._generate) if self._generate and self.is_there else []
        self._count = next((name for name in _COUNTS if name in self.parameters), None)
        self.is_usable = isinstance(decoder, TransformersDecoder) or bool(self._count)

    def run(
        self,
        prompt: Prompt,
        steps: int,
        only_first: bool = False,
        watch: Callable[[Any], object] = id,
    ) -> torch.Tensor:
        """Returns the new tokens. `watch` gets the output of each call of the model."""
        assert self._generate
        decoder, given = self._decoder, prompt[self._decoder.tokens]
        is_plain = self._call is decoder.model and watch is id
        with nullcontext() if is_plain else routed(decoder.model, self._call, watch):
            if isinstance(decoder, TransformersDecoder):
                # With all its steps asked for, a static cache has the size that it always has.
                with decoder.greedy(steps):
                    output = self._generate(**prompt, stopping_criteria=[_at_once] * only_first)
            else:
                output = self._generate(given, **self._settings(prompt, 1 if only_first else steps))
            tokens = _as_tokens(output, given)
        has_prompt = torch.equal(tokens[:, : given.size(1)], given) and tokens.size(1) != steps
        return tokens[:, given.size(1) :] if has_prompt or tokens.size(1) > steps else tokens

    def _settings(self, prompt: Prompt, steps: int) -> dict[str, Any]:
        wanted: dict[str, Any] = _GREEDY | dict.fromkeys(_ENDS, _NO_TOKEN)
        wanted |= {self._count or "": steps} | ({MASK: prompt[MASK]} if MASK in prompt else {})
        return {name: value for name, value in wanted.items() if name in self.parameters}


def _at_once(tokens: torch.Tensor, *_: object) -> torch.Tensor:
    return tokens.new_ones(len(tokens), dtype=torch.bool)


def _as_tokens(output: Any, prompt: torch.Tensor) -> torch.Tensor:
    """From a tensor, a record or tuple that starts with one, or a stream of steps."""
    if (tokens := part_of(output, "sequences")) is None or isinstance(output, list):
        columns = [torch.as_tensor(item).reshape(len(prompt), -1) for item in output]
        tokens = torch.cat(columns, 1) if columns else prompt[:, :0]
    return torch.as_tensor(tokens).reshape(len(prompt), -1).to(prompt)
