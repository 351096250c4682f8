"""Inference, which the other workloads build on. A workload runs one side of a case.

The reference is the model in eager, and a candidate is what a backend made of another copy of it.
A side is first observed: its calls are recorded as snapshots, to be compared. Later it is timed, in
iterations of one pass over its samples. A sample is the arguments of one call.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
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
from ..process.clock import controllers_seconds, working_seconds
from ..process.failures import FailedAt

# So many runs have their pace noted. A choice: a few more than a case makes before its timing.
_PACED_RUNS = 12


class Workload:
    """One side's model, and the ways to run it. A subclass overrides `call`, and what it needs."""

    has_gradients = False
    hides_masks = True  # whether to add a call with part of the `attention_mask` hidden
    # The fewest calls to observe. Some faults need a second call to leave wrong state, and a third
    # to read it.
    first_calls = 3

    def __init__(self, copy: Copy, case: ModelCase, candidate: Model | None = None) -> None:
        self.copy = copy
        self.case = case
        self.model = copy.model if candidate is None else candidate
        self.is_eager = candidate is None
        # Further calls of our own making: at the extremes of dynamic shapes, and with a mask.
        self.boundaries = list(boundaries(copy, case.dynamic))
        if self.hides_masks:
            self.boundaries.extend(masked_calls(copy))

        # A caller may set these before `observe`. The first also records what the model keeps
        # between calls besides its buffers, which no backend has to keep as eager does.
        self.records_state = False
        # The second is for a comparison of two commits. Training's seeded gradients must then
        # depend neither on the order of a dict's keys, nor on a run being in a wider dtype.
        self.is_against_base = False

        # What `observe` finds out.
        self.first_calls_seconds = 0.0
        self.mutates_inputs = False
        self.draws_random_numbers = False
        self.generator_states: list[list[bytes]] = []  # after each of the first calls

        self.paces: list[float] = []  # an iteration's seconds, in each of the first few runs
        self.after_run: Callable[[], None] = lambda: None

        self._state_watcher: StateWatcher | None = None
        self._earlier_outputs = EarlierOutputs()

    @classmethod
    def create(cls, copy: Copy, case: ModelCase, candidate: Model | None = None) -> "Workload":
        """Returns a workload that is ready to run. A subclass loads the user's code here."""
        return cls(copy, case, candidate)

    @staticmethod
    def to_convert(copy: Copy, case: ModelCase) -> Copy:
        """Returns the copy from which a backend is to make the candidate."""
        return copy

    def call(self, sample: Sample) -> object:
        """Does one unit of work, and returns what is compared."""
        with autocast(self.case, self.copy):
            return self.model(*sample.args, **sample.kwargs)

    def work(self, sample: Sample) -> object:
        """Does what is timed and counted. By default, that is the very call that is compared."""
        return self.call(sample)

    def after_call(self, *, is_observed: bool) -> None:
        """Runs after each observed or timed call, for work such as an optimizer's step."""

    @contextmanager
    def context(self) -> Iterator[None]:
        """Sets torch up for this side's calls."""
        # A factory may compile its own model, and the reference must still be eager.
        stance = torch.compiler.set_stance("force_eager") if self.is_eager else nullcontext()
        with stance, torch.set_grad_enabled(self.has_gradients):
            yield

    def observe(self, *, keep: bool = True, reference: Sequence[Snapshot] = ()) -> list[Snapshot]:
        """Makes the first calls, which compile. With `keep`, it returns all that they did.

        `reference` has the reference's snapshots, for a subclass that has to follow them.
        """
        recorder = Recorder()
        if self.records_state:
            self._state_watcher = StateWatcher.start(
                self.copy.model, with_parameters=not self.has_gradients
            )
        with self.context():
            for number, sample in enumerate(self._first_samples(), start=1):
                with self._watching(sample, seed=number):
                    output = self.call(sample)
                if keep:
                    self.record(recorder, f"in call {number}", sample, output)
                del output
                self.after_call(is_observed=True)
                self._earlier_outputs.refresh()
        self._earlier_outputs = EarlierOutputs()
        self._state_watcher = None
        return recorder.snapshots

    def observe_boundaries(self, reference: Sequence[Snapshot] | None = None) -> list[Snapshot]:
        """Makes the calls in `self.boundaries`, and returns all that they did.

        A model may refuse a mask of our making. So the reference skips such a call if it raises,
        and a side that is given the `reference`'s snapshots makes only the calls that it made.
        """
        recorder = Recorder(resized=True)
        for description, sample, mask in self.boundaries:
            if reference is not None and not _has_call(reference, description):
                continue
            seed_all()
            try:
                with self.context():
                    output = self.call(sample)
                    self.copy.hardware.wait()
            except Exception as error:
                if mask is not None and reference is None:
                    continue
                raise FailedAt(description) from error
            start = len(recorder.snapshots)
            self.record(recorder, description, sample, output)
            if mask is not None:
                recorder.snapshots[start:] = [_visible_outputs(recorder.snapshots[start:], mask)]
        return recorder.snapshots

    def observe_all(self, reference: Sequence[Snapshot] | None = None) -> list[Snapshot]:
        """Makes the first calls and then the boundary calls, and returns all that they did."""
        return self.observe(reference=reference or ()) + self.observe_boundaries(reference)

    def record(self, recorder: Recorder, moment: str, sample: Sample, output: object) -> None:
        """Records a call's output and side effects. `moment` names the call, as in "in call 1"."""
        after = moment.replace("in call", "after call", 1)
        recorder.record(Role.OVERWRITTEN, moment, self._earlier_outputs.overwritten())
        live_leaves = recorder.record(Role.OUTPUT, moment, {"output": output})
        # A backend on an accelerator may reuse its outputs by design, as CUDA graphs do.
        must_keep_outputs = self.is_eager or self.copy.hardware.device.type == "cpu"
        if must_keep_outputs and not recorder.resized:
            self._earlier_outputs.hold(output, live_leaves, recorder.snapshots[-1].leaves)
        recorder.record(Role.INPUT, after, sample.by_name)
        recorder.record(Role.ALIASING, moment, _aliasing(output, sample))
        recorder.record(Role.BUFFER, after, _buffers(self.copy.model))
        if self._state_watcher:
            self._state_watcher.record(recorder, after)

    def time(self, iterations: int) -> Block:
        """Returns an iteration's mean seconds under "", and any further series by metric."""
        return {"": self.run(self.prepare(iterations))}

    def prepare(self, iterations: int) -> list[list[Sample]]:
        """Returns each iteration's samples, made ahead so that copying them is never measured."""
        if self.mutates_inputs:
            return [copy_samples(self.copy.samples) for _ in range(iterations)]
        return [self.copy.samples] * iterations

    def run(self, iterations: list[list[Sample]]) -> float:
        """Runs the iterations that `prepare` made, and returns the mean seconds of one."""
        hardware = self.copy.hardware

        def work() -> None:
            for samples in iterations:
                for sample in samples:
                    results = self.work(sample)
                    self.after_call(is_observed=False)
                    hardware.step()  # a lazy device computes only the results that are alive
                    del results

        with self.context(), self._noting_pace(len(iterations)):
            seconds = hardware.seconds(work) / len(iterations)
        self.after_run()
        return seconds

    @contextmanager
    def _noting_pace(self, iterations: int) -> Iterator[None]:
        if len(self.paces) >= _PACED_RUNS:
            yield
            return
        start = controllers_seconds()
        yield
        self.paces.append((controllers_seconds() - start) / iterations)

    def _first_samples(self) -> Iterator[Sample]:
        """Yields copies of all samples, and starts over until there were `first_calls` of them."""
        samples = self.copy.samples
        calls = max(len(samples), self.first_calls)
        endless_passes = (copy_samples(samples) for _ in itertools.count())
        return itertools.islice(itertools.chain.from_iterable(endless_passes), calls)

    @contextmanager
    def _watching(self, sample: Sample, seed: int) -> Iterator[None]:
        """Seeds and times a call, and notes if it draws random numbers or writes to its inputs."""
        seed_all(seed)
        generator_before = generator_state()
        versions_before = _versions(sample)
        self.copy.hardware.wait()
        start = working_seconds()
        yield
        self.copy.hardware.wait()
        self.first_calls_seconds += working_seconds() - start
        generator_after = generator_state()
        self.generator_states.append(generator_after)
        if generator_after != generator_before:
            self.draws_random_numbers = True
        if _versions(sample) != versions_before:
            self.mutates_inputs = True


def autocast(case: ModelCase, copy: Copy) -> AbstractContextManager[object]:
    """Returns the case's `torch.autocast` for the copy's device, or a context that does nothing."""
    if not case.autocast:
        return nullcontext()
    return torch.autocast(copy.hardware.device.type, getattr(torch, case.autocast))


def _has_call(snapshots: Sequence[Snapshot], description: str) -> bool:
    return any(description in snapshot.moment for snapshot in snapshots)


def _visible_outputs(snapshots: list[Snapshot], mask: torch.Tensor) -> Snapshot:
    """Returns all that counts of a masked call: its outputs at the positions that aren't hidden."""
    outputs = next(snapshot for snapshot in snapshots if snapshot.role is Role.OUTPUT)
    visible = dict(outputs.leaves)
    for path, leaf in outputs.leaves.items():
        if isinstance(leaf, torch.Tensor):
            visible[path] = visible_part(leaf, mask)
    return replace(outputs, leaves=visible)


def _aliasing(output: object, sample: Sample) -> dict[str, object]:
    """Describes for each output tensor which input, if any, shares its memory."""
    input_at: dict[int, str] = {}
    for path, address in _addresses(sample.by_name).items():
        if address:
            input_at.setdefault(address, path)
    aliasing: dict[str, object] = {}
    for path, address in _addresses({"output": output}).items():
        if address in input_at:
            aliasing[path] = Structure(f"shared with `{input_at[address]}`")
        else:
            aliasing[path] = Structure("its own")
    return aliasing


def _addresses(values: dict[str, object]) -> dict[str, int]:
    """Returns the address of each tensor's storage by path, or 0 where it has none."""
    addresses = {}
    for path, tensor in tensors_in(values).items():
        storage = storage_of(tensor)
        addresses[path] = storage.data_ptr() if storage else 0
    return addresses


def _buffers(model: Model) -> dict[str, object]:
    buffers: dict[str, object] = {}
    for path, module in find_state(model).modules.items():
        for name, buffer in module.named_buffers(recurse=False):
            buffers[f"{path}.{name}".lstrip(".")] = buffer
    return buffers


def _versions(sample: Sample) -> list[tuple[int, int]]:
    """Returns each tensor's identity, and the counter that torch raises on a write in place."""
    return [(id(tensor), tensor._version) for tensor in find_state(sample).tensors.values()]
