"""The workload that generates text from each sample, which is a prompt.

For the checks, the model is forced to continue with tokens of our choice, so that every side gets
the same ones, and each step's logits are compared. For timing it decodes greedily: in its own
`generate` where that is possible, and otherwise in a loop of ours.
"""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ....catalog.backends import traits
from ....protocol import Block
from ....records import ModelCase
from ...backends import dynamo
from ...backends.compiled import uses_cuda_graphs
from ...model.copies import Copy, Model
from ...model.loading import load_function
from ...model.samples import Sample
from ...model.snapshot import Recorder, Role, Snapshot
from ..base import Workload, autocast
from .decoders import Decoder, Prompt, StepDecoder, cannot_generate
from .library import TransformersDecoder, is_transformers
from .own_loop import OwnLoop

# A first token takes far less time than a whole answer, and so is noisier. Three timings are the
# fewest whose median drops an outlier.
_FIRST_TOKEN_TIMINGS = 3
# The later tokens count as at least a hundredth of an answer's time. A choice: it only keeps their
# time above zero where noise makes the first token look slower than the whole answer.
_MAX_ANSWER_TO_LATER_TOKENS = 100
# Special tokens lie at either end of a vocabulary, so forced tokens avoid its first eighth (up to
# 1,000 tokens) and its last quarter. These are choices, which leave a tiny vocabulary most tokens.
_LOW_END_DIVISOR = 8
_MAX_LOW_END = 1000
_HIGH_END_DIVISOR = 4


class Decoded(NamedTuple):
    logits: list[torch.Tensor]  # for each step, batch by vocabulary
    tokens: torch.Tensor  # batch by steps: the token that was to follow each step


class Generation(Workload):
    """Make one with `create`, which finds out how to decode the model."""

    first_calls = 2  # the second shows what the first left behind
    hides_masks = False

    decoder: Decoder
    own_loop: OwnLoop

    def __init__(self, copy: Copy, case: ModelCase, candidate: Model | None = None) -> None:
        super().__init__(copy, case, candidate)
        self.steps = case.generation.new_tokens
        self.decoding_graphs = 0  # how many graphs were compiled after a first token
        self.times_own_loop: bool | None = None  # None until the first `prepare` decides
        self._tokens_made = 0

    @classmethod
    def create(cls, copy: Copy, case: ModelCase, candidate: Model | None = None) -> "Generation":
        side = cls(copy, case, candidate)
        decoder = _choose_decoder(copy.model, side.model, case)
        if uses_cuda_graphs(case):
            # A cache that a graph allocates is overwritten by the next replay, and has no fixed
            # address. So transformers too runs the prompt's pass in eager.
            decoder.prefill = cls.to_convert(copy, case).model
        side.decoder = decoder
        side.own_loop = OwnLoop(decoder)
        return side

    @staticmethod
    def to_convert(copy: Copy, case: ModelCase) -> Copy:
        """Gives `torch.compile` the whole `step`, since it may call any method of the model."""
        if _compiles_step(case):
            return replace(copy, model=_bound_step(copy.model, case))
        return copy

    def call(self, sample: Sample) -> object:
        return self.decode_forced(self.decoder.prompt(sample)).logits

    def decode_forced(
        self, prompt: Prompt, tokens: torch.Tensor | None = None, steps: int | None = None
    ) -> Decoded:
        """Continues the prompt with `tokens`, or with seeded random ones, and keeps the logits.

        With `steps`, it stops after that many.
        """
        last_step = steps or self.steps
        all_logits: list[torch.Tensor] = []
        graphs_at_first_token = 0

        def choose(logits: torch.Tensor) -> torch.Tensor | None:
            nonlocal tokens, graphs_at_first_token
            if not all_logits:
                graphs_at_first_token = dynamo.graphs()
            all_logits.append(logits.clone())
            if tokens is None:  # only the logits tell the size of the vocabulary
                tokens = _random_tokens(logits, self.steps)
            if len(all_logits) >= last_step:
                return None
            return tokens[:, len(all_logits) - 1, None].clone()

        with autocast(self.case, self.copy):
            self.decoder.decode(prompt, self.steps, choose)
        self.decoding_graphs += dynamo.graphs() - graphs_at_first_token
        assert tokens is not None
        return Decoded(all_logits, tokens)

    def observe(self, *, keep: bool = True, reference: Sequence[Snapshot] = ()) -> list[Snapshot]:
        snapshots = super().observe(keep=keep)
        is_compiled = self.model is not self.decoder.model
        if is_compiled:  # the timed loop may call the model otherwise, and so compile again
            self.run(self.prepare(1))
        return snapshots

    def record(self, recorder: Recorder, moment: str, sample: Sample, output: Any) -> None:
        for number, logits in enumerate(output, start=1):
            recorder.record(Role.OUTPUT, f"at step {number} {moment}", {"logits": logits})

    def prepare(self, iterations: int) -> list[list[Sample]]:
        if self.times_own_loop is None:
            with self.context(), autocast(self.case, self.copy):
                self.times_own_loop = self._can_time_own_loop()
        return super().prepare(iterations)

    def work(self, sample: Sample, *, only_first: bool = False) -> object:
        """Decodes a whole answer greedily, or only its first token."""
        prompt = self.decoder.prompt(sample)
        with autocast(self.case, self.copy):
            if self.times_own_loop:
                tokens = self.own_loop.run(prompt, self.steps, only_first=only_first)
                self._tokens_made += tokens.size(1)
            else:
                choose = _choose_and_stop if only_first else _choose_greedily
                self.decoder.decode(prompt, self.steps, choose)
                self._tokens_made += self.steps
        return None

    def time(self, iterations: int) -> Block:
        """Returns the seconds of an iteration, of a first token and of each later token.

        Where a loop ends early, the iteration's are scaled up to all tokens that were asked for.
        """
        prompts = len(self.copy.samples)
        self._tokens_made = 0
        per_answer = self.run(self.prepare(iterations)) / prompts
        tokens_per_answer = self._tokens_made / prompts / iterations
        first_token = self._time_first_tokens() / prompts

        later_tokens = max(per_answer - first_token, per_answer / _MAX_ANSWER_TO_LATER_TOKENS)
        per_token = later_tokens / (tokens_per_answer - 1)
        per_iteration = (first_token + per_token * (self.steps - 1)) * prompts
        # Like every series these are in seconds, although their metrics are shown in ms.
        return {"": per_iteration, "first_token_ms": first_token, "per_token_ms": per_token}

    def _time_first_tokens(self) -> float:
        """Returns the seconds that it takes to get the first token of every prompt."""

        def first_tokens() -> None:
            for sample in self.copy.samples:
                self.work(sample, only_first=True)

        with self.context():
            times = [self.copy.hardware.seconds(first_tokens) for _ in range(_FIRST_TOKEN_TIMINGS)]
        return statistics.median(times)

    def _can_time_own_loop(self) -> bool:
        """Returns False if `generate` would bypass the backend, or makes no second token."""
        if _compiles_step(self.case) or not self.own_loop.is_usable:
            return False
        if isinstance(self.decoder, TransformersDecoder):
            return True
        calls_forward = False

        def note_call(output: object) -> None:
            nonlocal calls_forward
            calls_forward = True

        for sample in self.copy.samples:
            tokens = self.own_loop.run(self.decoder.prompt(sample), self.steps, watch=note_call)
            if tokens.size(1) <= 1:
                return False
        # With a `step`, the loop is the converted model's own. In eager, no backend is bypassed.
        return calls_forward or bool(self.case.generation.step) or self.case.is_own_reference


def _choose_decoder(model: Model, candidate: Model, case: ModelCase) -> Decoder:
    """`candidate` is what a backend made of `model`, or in eager the model itself."""
    is_compiled = candidate is not model and traits(case.backend.use).captures
    if case.generation.step:
        if is_compiled:  # the candidate is then the compiled `step`
            return StepDecoder(model, candidate)
        return StepDecoder(candidate, _bound_step(candidate, case))
    if type(candidate) is type(model):  # a converter may return another of its kind
        model = candidate
    if is_transformers(model):
        return TransformersDecoder(model, candidate, is_compiled=is_compiled)
    decoder = Decoder(model, candidate)
    if "past_key_values" not in decoder.parameters:
        raise cannot_generate("the model takes no `past_key_values`")
    return decoder


def _compiles_step(case: ModelCase) -> bool:
    """Returns whether the case has a `step` function, and a backend of `torch.compile`."""
    return bool(case.generation.step) and traits(case.backend.use).captures


def _bound_step(model: Model, case: ModelCase) -> Model:
    """Loads the user's `step(model, tokens, cache)`, and binds the model to it."""
    step = load_function(case.generation.step or "", Path.cwd())
    return lambda tokens, cache: step(model, tokens, cache)


def _random_tokens(logits: torch.Tensor, steps: int) -> torch.Tensor:
    """Draws tokens, batch by steps. A model with random weights would itself repeat one."""
    rows, vocabulary = logits.shape
    low = min(vocabulary // _LOW_END_DIVISOR, _MAX_LOW_END)
    high = vocabulary - vocabulary // _HIGH_END_DIVISOR
    drawn = torch.randint(low, high, (steps, rows), generator=torch.Generator().manual_seed(0))
    return drawn.T.to(logits.device)


def _choose_greedily(logits: torch.Tensor) -> torch.Tensor:
    return logits.argmax(-1, keepdim=True)


def _choose_and_stop(logits: torch.Tensor) -> None:
    _choose_greedily(logits)  # choosing the first token is part of its time
