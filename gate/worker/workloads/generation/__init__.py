"""Text generation. It is checked on tokens of our choice, and timed in the model's own loop."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ....catalog.backends import traits
from ....protocol import Block
from ....records import ModelCase
from ...backends import dynamo
from ...model.copies import Copy, Model
from ...model.loading import load_function
from ...model.samples import Sample
from ...model.snapshot import Recorder, Role, Snapshot
from ..base import Workload, autocast
from .decoders import Decoder, Prompt, StepDecoder, misfit
from .library import TransformersDecoder, is_transformers
from .own_loop import OwnLoop

# One first token is far shorter than a whole answer, and so noisier.
_FIRST_TOKENS = 3


class Generation(Workload):
    first_calls = 2  # the second shows what the first left behind
    hides_masks = False

    def __init__(self, copy: Copy, case: ModelCase, candidate: Model | None = None) -> None:
        super().__init__(copy, case, candidate)
        self.steps = case.generation.new_tokens
        self.decoder = _decoder(copy.model, self.model, case)
        is_stepped = isinstance(self.decoder, StepDecoder)
        self.own_loop = OwnLoop(
            self.decoder, self.decoder.model if is_stepped else self.decoder.call
        )
        self.decoding_graphs = 0  # those compiled after a first token
        self._is_compiled = self.model is not self.decoder.model
        self._tokens_made = 0
        self.times_own_loop: bool | None = None

    @staticmethod
    def to_convert(copy: Copy, case: ModelCase) -> Copy:
        """A `step` may call any of the model's methods, so `torch.compile` takes all of it."""
        if not case.generation.step or not traits(case.backend.use).captures:
            return copy
        return replace(copy, model=_bound_step(copy.model, case))

    def call(self, sample: Sample) -> object:
        return self.forced(self.decoder.prompt(sample))[0]

    def forced(
        self, prompt: Prompt, tokens: torch.Tensor | None = None, steps: int | None = None
    ) -> tuple[list[torch.Tensor], torch.Tensor]:
        """Each step's logits, and the tokens that followed them: these, or else varied ones."""
        found: list[torch.Tensor] = []
        steps, graphs = steps or self.steps, 0

        def choose(logits: torch.Tensor) -> torch.Tensor | None:
            nonlocal tokens, graphs
            graphs = graphs if found else dynamo.graphs()
            found.append(logits.clone())
            tokens = varied_tokens(logits, self.steps) if tokens is None else tokens
            return tokens[:, len(found) - 1, None].clone() if len(found) < steps else None

        with autocast(self.case, self.copy):
            self.decoder.decode(prompt, self.steps, choose)
        self.decoding_graphs += dynamo.graphs() - graphs
        assert tokens is not None
        return found, tokens

    def record(self, recorder: Recorder, moment: str, sample: Sample, output: Any) -> None:
        for number, logits in enumerate(output, start=1):
            recorder.record(Role.OUTPUT, f"at step {number} {moment}", {"logits": logits})

    def observe(self, keep: bool = True, leader: Sequence[Snapshot] = ()) -> list[Snapshot]:
        snapshots = super().observe(keep)
        if self._is_compiled:  # the timed loop may call the model otherwise, and so compile again
            self.run(self.prepare(1))
        return snapshots

    def prepare(self, iterations: int) -> list[list[Sample]]:
        if self.times_own_loop is None:
            with self.context(), autocast(self.case, self.copy):
                self.times_own_loop = self._can_time_own_loop()
        return super().prepare(iterations)

    def work(self, sample: Sample, only_first: bool = False) -> object:
        prompt = self.decoder.prompt(sample)
        with autocast(self.case, self.copy):
            if self.times_own_loop:
                made = self.own_loop.run(prompt, self.steps, only_first).size(1)
            else:
                self.decoder.decode(prompt, self.steps, _stop if only_first else _greedy)
                made = self.steps
        self._tokens_made += made
        return None

    def time(self, iterations: int) -> Block:
        """Where a loop ends early, its time is scaled up to all the tokens that were asked for."""
        prompts, self._tokens_made = len(self.copy.samples), 0
        whole = self.run(self.prepare(iterations)) / prompts
        made = self._tokens_made / prompts / iterations

        def first_tokens() -> None:
            for sample in self.copy.samples:
                self.work(sample, only_first=True)

        with self.context():
            times = [self.copy.hardware.seconds(first_tokens) for _ in range(_FIRST_TOKENS)]
        first = statistics.median(times) / prompts
        later = max(whole - first, whole / 100) / (made - 1)
        total = (first + later * (self.steps - 1)) * prompts
        return {"": total, "first_token_ms": first, "per_token_ms": later}

    def _can_time_own_loop(self) -> bool:
        """Unless it would pass the backend by, or makes too few tokens to time a later one."""
        is_passed_by = self.case.generation.step and traits(self.case.backend.use).captures
        if is_passed_by or not self.own_loop.is_usable:
            return False
        if isinstance(self.decoder, TransformersDecoder):
            return True
        calls: list[object] = []
        prompts = map(self.decoder.prompt, self.copy.samples)
        runs = (self.own_loop.run(p, self.steps, watch=lambda _: calls.append(0)) for p in prompts)
        has_enough = all(tokens.size(1) > 1 for tokens in runs)
        return has_enough and bool(calls or self.case.generation.step or self.case.is_own_reference)


def varied_tokens(logits: torch.Tensor, steps: int) -> torch.Tensor:
    """A model with random weights would repeat one. Special tokens lie at either end."""
    rows, vocabulary = logits.shape
    low, high = min(vocabulary // 8, 1000), vocabulary - vocabulary // 4
    drawn = torch.randint(low, high, (steps, rows), generator=torch.Generator().manual_seed(0))
    return drawn.T.to(logits.device)


def _decoder(model: Model, candidate: Model, case: ModelCase) -> Decoder:
    is_compiled = candidate is not model and traits(case.backend.use).captures
    if case.generation.step:
        if is_compiled:
            return StepDecoder(model, candidate)
        return StepDecoder(candidate, _bound_step(candidate, case))
    if type(candidate) is type(model):  # a converter may return another of its kind
        model = candidate
    if is_transformers(model):
        return TransformersDecoder(model, candidate, is_compiled)
    if "past_key_values" not in (decoder := Decoder(model, candidate)).parameters:
        raise misfit("the model takes no `past_key_values`")
    return decoder


def _bound_step(model: Model, case: ModelCase) -> Model:
    step = load_function(case.generation.step or "", Path.cwd())
    return lambda tokens, cache: step(model, tokens, cache)


def _greedy(logits: torch.Tensor) -> torch.Tensor:
    return logits.argmax(-1, keepdim=True)


def _stop(logits: torch.Tensor) -> None:
    _greedy(logits)
