"""What the exporting backends share: any model as a graph from tensors to tensors, in a file."""

import copy as copying
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ...records import Compilation, ModelCase, Status
from ..model.copies import Copy
from ..model.leaves import Flattened, leaves, tensors_in
from ..model.samples import Sample
from ..model.shapes import dynamic_axes, named_inputs
from ..model.snapshot import Role
from ..model.state import find_state
from ..process.failures import CaseFailed
from ..workloads.base import autocast
from .base import Candidate


class Flat(nn.Module):
    """Takes the first sample's tensors, and returns the output's.

    Exporters refuse containers that they don't know, such as a cache, so they get to see none.
    """

    def __init__(self, copy: Copy, case: ModelCase) -> None:
        super().__init__()
        inputs = named_inputs(copy.model, copy.samples[0])
        tensors = [tensor for tensor, _ in inputs.values()]
        self.input_names = list(inputs)
        self.examples = tuple(tensor.detach().clone() for tensor in tensors)
        axes = dynamic_axes(copy, case.dynamic)
        self.dimensions = [{a.number: a.dimension for a in axes if a.tensor is t} for t in tensors]
        self.owned = nn.ModuleList(find_state(copy.model).modules.values())
        # Through a closure, because exporters undo what a module does to its own attributes.
        layout: dict[str, object] = {}
        self.layout = layout.copy

        def run(given: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
            sample = copying.deepcopy(
                copy.samples[0], dict(zip(map(id, tensors), given, strict=True))
            )
            with autocast(case, copy):
                output = copy.model(*sample.args, **sample.kwargs)
            results: list[torch.Tensor] = []
            for path, leaf in leaves(output, "", is_thorough=True):
                layout[path] = leaf
                if isinstance(leaf, torch.Tensor):
                    layout[path] = Flattened.Slot(len(results))
                    results.append(leaf)
            return tuple(results)

        self._run = run
        self.training = False

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self._run(tensors)

    @property
    def dynamic_shapes(self) -> Any:
        """In the form of `torch.export`, which then refuses a model that fixes one of them."""
        if not any(self.dimensions):
            return None
        hint = torch.export.Dim.DYNAMIC
        shapes = ({axis: hint(max=d.max) for axis, d in own.items()} for own in self.dimensions)
        return (tuple(shapes),)

    def export(self) -> torch.export.ExportedProgram:
        return torch.export.export(self, self.examples, dynamic_shapes=self.dynamic_shapes)


class Exported(Candidate):
    """Runs what was loaded from the file, as a deployment would. Later workers only load it."""

    file_name: str
    shares_generator = False
    unseen: tuple[Role, ...] = (Role.BUFFER, Role.ALIASING)

    def __init__(self, copy: Copy, case: ModelCase, folder: Path) -> None:
        _check_signatures(copy, case)
        self.case, self.flat = case, Flat(copy, case)
        self.weights = None
        self._own_output = functools.cache(
            lambda: copy.model(*copy.samples[0].args, **copy.samples[0].kwargs)
        )
        file = folder / self.file_name
        with torch.no_grad():
            if not file.exists():
                folder.mkdir(parents=True, exist_ok=True)
                self.save(file)
            self.load(file)
        self._layout = self.flat.layout()
        self.call = self._call

    def save(self, file: Path) -> None:
        raise NotImplementedError

    def load(self, file: Path) -> None:
        raise NotImplementedError

    def run(self, tensors: Sequence[torch.Tensor]) -> Sequence[Any]:
        raise NotImplementedError

    def compilation(self, seconds: float) -> Compilation:
        return Compilation(seconds, graph_breaks=None)

    def nested(self, output: Any) -> object:
        given = output.tensors if isinstance(output, Flattened) else output
        slots = map(id, tensors_in({"": self._own_output()}).values())
        memo = dict(zip(slots, map(torch.as_tensor, given), strict=True))
        return copying.deepcopy(self._own_output(), memo)

    def _call(self, *args: Any, **kwargs: Any) -> object:
        # Every sample has the first one's arguments, in its order.
        tensors = [*args, *kwargs.values()]
        if not all(type(value) is torch.Tensor for value in tensors):
            tensors = list(tensors_in(Sample(args, kwargs).by_name).values())
        outputs = self.run(tensors)
        return Flattened(self._layout, outputs) if self._layout else outputs


def _check_signatures(copy: Copy, case: ModelCase) -> None:
    """A compiled artifact doesn't check its inputs, and would read out of bounds."""
    free = {(id(axis.tensor), axis.number) for axis in dynamic_axes(copy, case.dynamic)}

    def describe(leaf: object) -> str:
        if not isinstance(leaf, torch.Tensor):
            return repr(leaf)
        sizes = ("*" if (id(leaf), i) in free else str(n) for i, n in enumerate(leaf.shape))
        return f"{leaf.dtype} ({', '.join(sizes)})"

    first, *others = (
        {path: describe(leaf) for pair in s.by_name.items() for path, leaf in leaves(*pair[::-1])}
        for s in copy.samples
    )
    for number, other in enumerate(others, start=2):
        for path in first | other:
            if (now := other.get(path, "absent")) != (then := first.get(path, "absent")):
                cause = (
                    f"an exported graph takes one kind of call, but `{path}` is {then} in sample 1 "
                    f"and {now} in sample {number}. Sizes that vary belong under `dynamic`"
                )
                raise CaseFailed(Status.FAIL_TO_RUN, cause)
    for sample in copy.samples:
        sample.kwargs.update(
            {name: sample.kwargs.pop(name) for name in list(copy.samples[0].kwargs)}
        )
