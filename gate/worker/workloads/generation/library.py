"""Decodes a transformers model in that library's own loop, which knows each model's cache.

We still choose each token, through a logits processor that leaves the loop only one choice.
transformers is never imported here: if the model comes from it, it is already loaded.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ...model.copies import Model
from ...model.samples import Sample
from .decoders import MASK, Chooser, Decoder, Prompt, last_logits, output_field
from .routing import routed

_GENERATION_MODULE = "transformers.generation.utils"
# The flags by which a model offers a static cache, which differ between transformers' versions.
_STATIC_CACHE_FLAGS = ("_can_compile_fullgraph", "_supports_static_cache")


def is_transformers(model: Model) -> bool:
    """Returns whether the model has transformers' `generate`."""
    module = sys.modules.get(_GENERATION_MODULE)
    return module is not None and isinstance(model, module.GenerationMixin)


class TransformersDecoder(Decoder):
    model: Any

    def __init__(self, model: Model, call: Model, *, is_compiled: bool) -> None:
        super().__init__(model, call)
        self.is_encoder_decoder = bool(self.model.config.is_encoder_decoder)
        self.tokens_name = "decoder_input_ids" if self.is_encoder_decoder else "input_ids"
        # A static cache keeps its shape, so that a compiled model isn't compiled anew as it grows.
        self._uses_static_cache = is_compiled and _offers_static_cache(model)
        self._start_token = _start_token(self.model.generation_config)

    def prompt(self, sample: Sample) -> Prompt:
        prompt = super().prompt(sample)
        if self.is_encoder_decoder:  # the decoder's tokens must begin with the start token
            first = next(value for value in prompt.values() if isinstance(value, torch.Tensor))
            start = first.new_full((len(first), 1), self._start_token, dtype=torch.long)
            rest = prompt.get(self.tokens_name, start)[:, 1:]
            prompt[self.tokens_name] = torch.cat([start, rest], 1)
        elif MASK in self.parameters:  # or the library would guess one
            prompt.setdefault(MASK, torch.ones_like(prompt[self.tokens_name]))
        return prompt

    def decode(self, prompt: Prompt, steps: int, choose: Chooser) -> None:
        outputs: list[Any] = []
        is_finished = False

        def force_choice(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            nonlocal is_finished
            # `scores` has been cast and processed, so the logits come from the model's own output.
            logits = output_field(outputs.pop(), "logits")
            chosen = choose(last_logits(logits))
            is_finished = chosen is None
            if chosen is None:
                return scores
            return torch.zeros_like(scores).scatter_(1, chosen, 1)

        def should_stop(tokens: torch.Tensor, *_: object) -> torch.Tensor:
            return tokens.new_full((len(tokens),), is_finished, dtype=torch.bool)

        # The library's loop, even if the model's class overrides `generate`.
        generate = sys.modules[_GENERATION_MODULE].GenerationMixin.generate
        with self.greedy(steps), routed(self.model, self.prefill, self.call, outputs.append):
            generate(
                self.model,
                **prompt,
                logits_processor=[force_choice],
                stopping_criteria=[should_stop],
            )

    @contextmanager
    def greedy(self, steps: int) -> Iterator[None]:
        """Turns off sampling, penalties and the end of text, so that all sides do the same work."""
        original = self.model.generation_config
        config_class = type(original)
        self.model.generation_config = config_class(
            max_new_tokens=steps,
            decoder_start_token_id=self._start_token,
            cache_implementation="static" if self._uses_static_cache else None,
            use_cache=True,
            disable_compile=True,
        )
        try:
            yield
        finally:
            self.model.generation_config = original


def _offers_static_cache(model: Model) -> bool:
    return any(getattr(model, flag, False) for flag in _STATIC_CACHE_FLAGS)


def _start_token(config: Any) -> Any:
    for token in (config.decoder_start_token_id, config.bos_token_id):
        if token is not None:
            return token
    return 0
