"""One side of a case, reference or candidate, and the ways to run it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from ..records import Mode
from .copies import Copy, Model
from .randomness import seed_all
from .samples import Sample, copy_samples
from .snapshot import Role, Snapshot
from .state import find_state
from .training import Trainer

# Some faults need a second call to leave wrong state behind, and a third to read it.
MIN_CALLS = 3


class Side:
    def __init__(self, copy: Copy, mode: Mode, candidate: Model | None = None) -> None:
        self.copy = copy
        self.first_calls_seconds = 0.0
        self.mutates_inputs = False
        self.draws_random_numbers = False
        self._is_reference = candidate is None
        self._call = copy.model if candidate is None else candidate
        self._trainer = self._make_trainer() if mode is Mode.TRAINING else None

    def observe(self, keep: bool = True) -> list[Snapshot]:
        """Makes the first calls, which compile. With `keep`, returns all that they did."""
        snapshots = []

        def record(role: Role, moment: str, values: dict[str, object]) -> None:
            if keep:
                snapshots.append(Snapshot.of(role, moment, values))

        with self._context():
            for number, sample in enumerate(self._first_calls(), start=1):
                with self._watch(sample, seed=number):
                    output = self._forward_and_backward(sample)
                record(Role.OUTPUT, f"in call {number}", {"output": output})
                record(Role.INPUT, f"after call {number}", _arguments(sample))
                record(Role.BUFFER, f"after call {number}", self._buffers())
                if self._trainer:
                    record(Role.GRADIENT, f"in call {number}", self._gradients(sample))
                    self._trainer.step(learn=True)
        if self._trainer:
            record(Role.PARAMETER, f"after {number} steps", dict(self._trainer.parameters))
        return snapshots

    def prepare(self, iterations: int) -> list[list[Sample]]:
        """Each iteration's samples, made ahead so that copying them is never measured."""
        if self.mutates_inputs:
            return [copy_samples(self.copy.samples) for _ in range(iterations)]
        return [self.copy.samples] * iterations

    def run(self, iterations: list[list[Sample]]) -> float:
        """The mean seconds of an iteration: one pass over all the samples."""
        with self._context():
            start = time.perf_counter()
            for samples in iterations:
                for sample in samples:
                    self._forward_and_backward(sample)
                    if self._trainer:
                        self._trainer.step(learn=False)
            return (time.perf_counter() - start) / len(iterations)

    def _forward_and_backward(self, sample: Sample) -> object:
        output = self._call(*sample.args, **sample.kwargs)
        if self._trainer:
            self._trainer.backward(output)
        return output

    def _first_calls(self) -> Iterator[Sample]:
        for _ in range(0, MIN_CALLS, len(self.copy.samples)):
            yield from copy_samples(self.copy.samples)

    @contextmanager
    def _context(self) -> Iterator[None]:
        # A factory may compile its own model, and the reference must still be eager.
        stance = torch.compiler.set_stance("force_eager") if self._is_reference else nullcontext()
        with stance, torch.set_grad_enabled(self._trainer is not None):
            yield

    @contextmanager
    def _watch(self, sample: Sample, seed: int) -> Iterator[None]:
        seed_all(seed)
        generator, inputs = torch.get_rng_state(), _versions(sample)
        start = time.perf_counter()
        yield
        self.first_calls_seconds += time.perf_counter() - start
        self.draws_random_numbers |= not torch.equal(generator, torch.get_rng_state())
        self.mutates_inputs |= inputs != _versions(sample)

    def _make_trainer(self) -> Trainer:
        parameters = _trainable(self.copy.model)
        if not parameters:  # a plain function still has a backward pass: that of its inputs
            for tensor in find_state(self.copy.samples).tensors.values():
                tensor.requires_grad_(tensor.is_floating_point())
        return Trainer(parameters)

    def _gradients(self, sample: Sample) -> dict[str, object]:
        assert self._trainer
        inputs = {f"input {path}": t for path, t in _trainable(_arguments(sample)).items()}
        return {path: t.grad for path, t in (self._trainer.parameters | inputs).items()}

    def _buffers(self) -> dict[str, object]:
        return {
            f"{path}.{name}".lstrip("."): buffer
            for path, module in find_state(self.copy.model).modules.items()
            for name, buffer in module.named_buffers(recurse=False)
        }


def _arguments(sample: Sample) -> dict[str, object]:
    return {f"args[{index}]": value for index, value in enumerate(sample.args)} | sample.kwargs


def _trainable(root: object) -> dict[str, torch.Tensor]:
    tensors = find_state(root).tensors
    return {path: t for path, t in tensors.items() if t.requires_grad and t.is_leaf}


def _versions(sample: Sample) -> list[tuple[int, int]]:
    return [(id(tensor), tensor._version) for tensor in find_state(sample).tensors.values()]
