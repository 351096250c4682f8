"""One side of a case, reference or candidate, and the ways to run it."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from ...records import Case, Mode
from ..model.copies import Copy, Model
from ..model.randomness import generator_state, seed_all
from ..model.samples import Sample, copy_samples
from ..model.shapes import boundaries
from ..model.snapshot import Recorder, Role, Snapshot, Structure, tensors_in
from ..model.state import find_state, storage_of
from ..process.clock import working_seconds
from ..process.failures import FailedAt
from .training import Trainer

# Some faults need a second call to leave wrong state behind, and a third to read it.
MIN_CALLS = 3


class Workload:
    def __init__(self, copy: Copy, case: Case, candidate: Model | None = None) -> None:
        self.copy = copy
        self.first_calls_seconds = 0.0
        self.mutates_inputs = False
        self.draws_random_numbers = False
        self._case = case
        self._is_reference = candidate is None
        self._call = copy.model if candidate is None else candidate
        self._trainer = self._make_trainer() if case.mode is Mode.TRAINING else None
        self._boundaries = list(boundaries(copy, case.dynamic))

    def observe(self, keep: bool = True, leader: Sequence[Snapshot] = ()) -> list[Snapshot]:
        """Makes the first calls, which compile. With `keep`, returns all that they did.

        `leader` has the reference's snapshots, whose gradients the user's optimizer steps on.
        """
        recorder, trainer = Recorder(keep), self._trainer
        gradients = (snapshot.leaves for snapshot in leader if snapshot.role is Role.GRADIENT)
        with self._context():
            for number, sample in enumerate(self._first_calls(), start=1):
                with self._watch(sample, seed=number):
                    results = self._forward_and_backward(sample)
                self._record(recorder, f"in call {number}", sample, *results)
                del results
                if trainer:
                    if trainer.has_users_optimizer and leader:
                        trainer.borrow_gradients(next(gradients))
                    trainer.step(learn=True)
                    self.copy.hardware.step()
        if trainer:
            recorder.record(Role.PARAMETER, f"after step {number}", trainer.parameters)
        return recorder.snapshots

    def observe_boundaries(self) -> list[Snapshot]:
        recorder = Recorder(resized=True)
        for description, sample in self._boundaries:
            seed_all()
            try:
                with self._context():
                    results = self._forward_and_backward(sample)
                    self.copy.hardware.wait()
            except Exception as error:
                raise FailedAt(description) from error
            self._record(recorder, description, sample, *results)
            if self._trainer:
                self._trainer.forget_gradients()
        return recorder.snapshots

    def prepare(self, iterations: int) -> list[list[Sample]]:
        """Each iteration's samples, made ahead so that copying them is never measured."""
        if self.mutates_inputs:
            return [copy_samples(self.copy.samples) for _ in range(iterations)]
        return [self.copy.samples] * iterations

    def run(self, iterations: list[list[Sample]]) -> float:
        """The mean seconds of an iteration: one pass over all the samples."""
        hardware = self.copy.hardware

        def work() -> None:
            for samples in iterations:
                for sample in samples:
                    results = self._forward_and_backward(sample)
                    if self._trainer:
                        self._trainer.step(learn=False)
                    hardware.step()  # a lazy device computes only the results that are alive
                    del results

        with self._context():
            return hardware.seconds(work) / len(iterations)

    def _forward_and_backward(self, sample: Sample) -> tuple[object, torch.Tensor | None]:
        with autocast(self._case, self.copy):
            output = self._call(*sample.args, **sample.kwargs)
            if not self._trainer:
                return output, None
            loss = self._trainer.loss(output, sample)
        self._trainer.backward(output, loss)
        return output, loss

    def _record(
        self, recorder: Recorder, moment: str, sample: Sample, output: object, loss: object
    ) -> None:
        if not recorder.enabled:
            return
        after = moment.replace("in call", "after call", 1)
        recorder.record(Role.OUTPUT, moment, {"output": output})
        recorder.record(Role.INPUT, after, sample.by_name)
        recorder.record(Role.ALIASING, moment, _aliasing(output, sample))
        recorder.record(Role.BUFFER, after, _buffers(self.copy.model))
        if self._trainer:
            if self._case.training.loss:
                recorder.record(Role.LOSS, moment, {"loss": loss})
            inputs = {f"input {path}": t for path, t in _trainable(sample.by_name).items()}
            leaves = self._trainer.parameters | inputs
            recorder.record(Role.GRADIENT, moment, {path: t.grad for path, t in leaves.items()})

    def _first_calls(self) -> Iterator[Sample]:
        samples = self.copy.samples
        calls = max(len(samples), self._case.training.steps if self._trainer else MIN_CALLS)
        passes = (copy_samples(samples) for _ in itertools.count())
        return itertools.islice(itertools.chain.from_iterable(passes), calls)

    @contextmanager
    def _context(self) -> Iterator[None]:
        # A factory may compile its own model, and the reference must still be eager.
        stance = torch.compiler.set_stance("force_eager") if self._is_reference else nullcontext()
        with stance, torch.set_grad_enabled(self._trainer is not None):
            yield

    @contextmanager
    def _watch(self, sample: Sample, seed: int) -> Iterator[None]:
        seed_all(seed)
        generator, inputs = generator_state(), _versions(sample)
        self.copy.hardware.wait()
        start = working_seconds()
        yield
        self.copy.hardware.wait()
        self.first_calls_seconds += working_seconds() - start
        self.draws_random_numbers |= generator != generator_state()
        self.mutates_inputs |= inputs != _versions(sample)

    def _make_trainer(self) -> Trainer:
        parameters = _trainable(self.copy.model)
        # A plain function still has a backward pass: that of its inputs.
        if not parameters and not _trainable(self.copy.samples):
            for tensor in find_state(self.copy.samples).tensors.values():
                tensor.requires_grad_(tensor.is_floating_point())
        return Trainer(parameters, self._case.training)


def autocast(case: Case, copy: Copy) -> AbstractContextManager[object]:
    if not case.autocast:
        return nullcontext()
    return torch.autocast(copy.hardware.device.type, getattr(torch, case.autocast))


def _aliasing(output: object, sample: Sample) -> dict[str, object]:
    """For each output, the input that a write to it would change."""

    def addresses(values: dict[str, object]) -> dict[str, int | None]:
        storages = {path: storage_of(tensor) for path, tensor in tensors_in(values).items()}
        return {path: storage.data_ptr() if storage else None for path, storage in storages.items()}

    inputs = {address: path for path, address in reversed(addresses(sample.by_name).items())}
    return {
        path: Structure(
            f"shared with `{inputs[address]}`" if address and address in inputs else "its own"
        )
        for path, address in addresses({"output": output}).items()
    }


def _buffers(model: Model) -> dict[str, object]:
    return {
        f"{path}.{name}".lstrip("."): buffer
        for path, module in find_state(model).modules.items()
        for name, buffer in module.named_buffers(recurse=False)
    }


def _trainable(root: object) -> dict[str, torch.Tensor]:
    tensors = find_state(root).tensors
    return {path: t for path, t in tensors.items() if t.requires_grad and t.is_leaf}


def _versions(sample: Sample) -> list[tuple[int, int]]:
    return [(id(tensor), tensor._version) for tensor in find_state(sample).tensors.values()]
