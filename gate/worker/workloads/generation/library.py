"""transformers' models decode in that library's own loop, whose choice of tokens we make."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ...model.copies import Model
from ...model.samples import Sample
from .decoders import Chooser, Decoder, Prompt, last_of, part_of
from .routing import routed


def is_transformers(model: Model) -> bool:
    library = sys.modules.get("transformers.generation.utils")
    return bool(library) and isinstance(model, vars(library)["GenerationMixin"])


class TransformersDecoder(Decoder):
    model: Any

    def __init__(self, model: Model, call: Model, is_compiled: bool) -> None:
        super().__init__(model, call)
        self.is_encoder_decoder = bool(self.model.config.is_encoder_decoder)
        self.tokens = "decoder_input_ids" if self.is_encoder_decoder else "input_ids"
        offers = ("_can_compile_fullgraph", "_supports_static_cache")
        self.is_static = is_compiled and any(getattr(model, name, False) for name in offers)
        own = self.model.generation_config
        self._start = next(
            (t for t in (own.decoder_start_token_id, own.bos_token_id) if t is not None), 0
        )

    def prompt(self, sample: Sample) -> Prompt:
        prompt = super().prompt(sample)
        if self.is_encoder_decoder:
            first = next(value for value in prompt.values() if isinstance(value, torch.Tensor))
            start = first.new_full((len(first), 1), self._start, dtype=torch.long)
            rest = prompt.get(self.tokens, start)[:, 1:]
            prompt[self.tokens] = torch.cat([start, rest], 1)
        elif "attention_mask" in self.parameters:  # or the library would guess one
            prompt.setdefault("attention_mask", torch.ones_like(prompt[self.tokens]))
        return prompt

    def decode(self, prompt: Prompt, steps: int, choose: Chooser) -> None:
        outputs: list[Any] = []
        chosen: list[torch.Tensor | None] = []

        def force(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            chosen[:] = [tokens := choose(last_of(part_of(outputs.pop(), "logits")))]
            return scores if tokens is None else torch.zeros_like(scores).scatter_(1, tokens, 1)

        def stop(tokens: torch.Tensor, *_: object) -> torch.Tensor:
            return tokens.new_full((len(tokens),), chosen[0] is None, dtype=torch.bool)

        loop = vars(sys.modules["transformers.generation.utils"])["GenerationMixin"].generate
        with self.greedy(steps), routed(self.model, self.call, outputs.append):
            loop(self.model, **prompt, logits_processor=[force], stopping_criteria=[stop])

    @contextmanager
    def greedy(self, steps: int) -> Iterator[None]:
        """With no sampling, penalty or end of text, so that every side does the same work."""
        own = self.model.generation_config
        self.model.generation_config = type(own)(
            max_new_tokens=steps,
            decoder_start_token_id=self._start,
            cache_implementation="static" if self.is_static else None,
            use_cache=True,
            disable_compile=True,
        )
        try:
            yield
        finally:
            self.model.generation_config = own
