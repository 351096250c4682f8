"""Inference, and what the other workloads build on."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace

import torch

from ...protocol import Block
from ...records import ModelCase
from ..model.copies import Copy, Model
from ..model.effects import EarlierOutputs, StateWatcher
from ..model.leaves import Structure, tensors_in
from ..model.masks import visible_part
from ..model.randomness import generator_state, seed_all
from ..model.samples import Sample, copy_samples
from ..model.shapes import boundaries, masked_calls
from ..model.snapshot import Recorder, Role, Snapshot
from ..model.state import find_state, storage_of
from ..process.clock import working_seconds
from ..process.failures import FailedAt


class Workload:
    """One side's model, and the ways to run it. A subclass overrides `call`, and what it needs."""

    has_gradients = False
    hides_masks = True
    first_calls = 3  # some faults need a second call to leave wrong state, and a third to read it

    def __init__(self, copy: Copy, case: ModelCase, candidate: Model | None = None) -> None:
        self.copy, self.case = copy, case
        self.model = copy.model if candidate is None else candidate
        self.first_calls_seconds = 0.0
        self.mutates_inputs = self.draws_random_numbers = False
        self.generator_states: list[list[bytes]] = []  # after each of the first calls
        self.is_eager = candidate is None
        self.records_state = False  # which no backend has to keep as eager does
        # Then neither the order of a dict nor a wide run may change the outputs' seeded gradients.
        self.is_against_base = False
        self._state: StateWatcher | None = None
        self._earlier = EarlierOutputs()
        self.boundaries = [
            *boundaries(copy, case.dynamic),
            *(masked_calls(copy) if self.hides_masks else ()),
        ]

    @staticmethod
    def to_convert(copy: Copy, case: ModelCase) -> Copy:
        """What a backend gets, to make the candidate of."""
        return copy

    def call(self, sample: Sample) -> object:
        """One unit of work. What it returns is compared."""
        with autocast(self.case, self.copy):
            return self.model(*sample.args, **sample.kwargs)

    def work(self, sample: Sample) -> object:
        """What is timed and counted, if that is not the very call that is compared."""
        return self.call(sample)

    def time(self, iterations: int) -> Block:
        """An iteration's seconds under the empty name, and any further series by metric."""
        return {"": self.run(self.prepare(iterations))}

    def record(self, recorder: Recorder, moment: str, sample: Sample, output: object) -> None:
        after = moment.replace("in call", "after call", 1)
        recorder.record(Role.OVERWRITTEN, moment, self._earlier.overwritten())
        live = recorder.record(Role.OUTPUT, moment, {"output": output})
        # A backend on an accelerator may reuse its outputs by design, as CUDA graphs do.
        if not recorder.resized and (self.is_eager or self.copy.hardware.device.type == "cpu"):
            self._earlier.hold(output, live, recorder.snapshots[-1].leaves)
        recorder.record(Role.INPUT, after, sample.by_name)
        recorder.record(Role.ALIASING, moment, _aliasing(output, sample))
        recorder.record(Role.BUFFER, after, _buffers(self.copy.model))
        if self._state:
            self._state.record(recorder, after)

    def after_call(self, is_observed: bool) -> None:
        """While its results are still alive."""

    def observe(self, keep: bool = True, leader: Sequence[Snapshot] = ()) -> list[Snapshot]:
        """Makes the first calls, which compile. With `keep`, returns all that they did.

        `leader` has the reference's snapshots.
        """
        recorder = Recorder()
        if self.records_state:
            self._state = StateWatcher.start(
                self.copy.model, with_parameters=not self.has_gradients
            )
        with self.context():
            for number, sample in enumerate(self._first_calls(), start=1):
                with self._watch(sample, seed=number):
                    output = self.call(sample)
                if keep:
                    self.record(recorder, f"in call {number}", sample, output)
                del output
                self.after_call(is_observed=True)
                self._earlier.refresh()
        self._earlier, self._state = EarlierOutputs(), None
        return recorder.snapshots

    def observe_boundaries(self, leader: Sequence[Snapshot] | None = None) -> list[Snapshot]:
        """A model may refuse a mask of our making. If the reference did, its followers skip it."""
        recorder = Recorder(resized=True)
        for description, sample, mask in self.boundaries:
            if leader is not None and not any(description in s.moment for s in leader):
                continue
            seed_all()
            try:
                with self.context():
                    output = self.call(sample)
                    self.copy.hardware.wait()
            except Exception as error:
                if mask is not None and leader is None:
                    continue
                raise FailedAt(description) from error
            start = len(recorder.snapshots)
            self.record(recorder, description, sample, output)
            if mask is not None:
                outputs = next(s for s in recorder.snapshots[start:] if s.role is Role.OUTPUT)
                recorder.snapshots[start:] = [_visible(outputs, mask)]
        return recorder.snapshots

    def observe_all(self, leader: Sequence[Snapshot] | None = None) -> list[Snapshot]:
        return self.observe(leader=leader or ()) + self.observe_boundaries(leader)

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
                    results = self.work(sample)
                    self.after_call(is_observed=False)
                    hardware.step()  # a lazy device computes only the results that are alive
                    del results

        with self.context():
            return hardware.seconds(work) / len(iterations)

    def _first_calls(self) -> Iterator[Sample]:
        samples = self.copy.samples
        calls = max(len(samples), self.first_calls)
        passes = (copy_samples(samples) for _ in itertools.count())
        return itertools.islice(itertools.chain.from_iterable(passes), calls)

    @contextmanager
    def context(self) -> Iterator[None]:
        # A factory may compile its own model, and the reference must still be eager.
        stance = torch.compiler.set_stance("force_eager") if self.is_eager else nullcontext()
        with stance, torch.set_grad_enabled(self.has_gradients):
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
        self.generator_states.append(generator_state())
        self.draws_random_numbers |= generator != self.generator_states[-1]
        self.mutates_inputs |= inputs != _versions(sample)


def autocast(case: ModelCase, copy: Copy) -> AbstractContextManager[object]:
    if not case.autocast:
        return nullcontext()
    return torch.autocast(copy.hardware.device.type, getattr(torch, case.autocast))


def _visible(outputs: Snapshot, mask: torch.Tensor) -> Snapshot:
    tensors = {
        k: visible_part(v, mask) for k, v in outputs.leaves.items() if isinstance(v, torch.Tensor)
    }
    return replace(outputs, leaves={**outputs.leaves, **tensors})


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


def _versions(sample: Sample) -> list[tuple[int, int]]:
    return [(id(tensor), tensor._version) for tensor in find_state(sample).tensors.values()]
