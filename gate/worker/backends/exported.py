"""The base class of the backends that export the model to a file, and run what they load from it.

An exported graph takes tensors and returns tensors. This class turns a call's arguments into those
tensors, and lets the results stand in for the model's nested output.
"""

import functools
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch

from ...records import Compilation, ModelCase, Status
from ..model.copies import Copy, Model
from ..model.leaves import Flattened, leaves, tensors_in
from ..model.samples import Sample
from ..model.shapes import dynamic_axes
from ..model.snapshot import Role
from ..process.failures import CaseFailed
from .base import Candidate
from .flat import Flat


class Exported(Candidate):
    """A subclass sets `file_name`, and writes `save`, `load` and `run`.

    Only a case's first worker exports. The later ones find the file, and only load it.
    """

    file_name: str
    flat: Flat  # the model as a module from tensors to tensors, for `save` to export
    shares_generator = False
    unseen: tuple[Role, ...] = (Role.BUFFER, Role.ALIASING)

    def convert(self) -> Model:
        _require_one_signature(self.copy, self.case)
        _align_keywords(self.copy.samples)
        self.flat = Flat(self.copy, self.case)
        self.weights = None  # unless `load` finds that torch can see them
        file = self.folder / self.file_name
        with torch.no_grad():
            if not file.exists():
                self.folder.mkdir(parents=True, exist_ok=True)
                self.save(file)
            self.load(file)
        self._layout = self.flat.layout()  # empty in a worker that only loaded the file
        return self._call

    def save(self, file: Path) -> None:
        """Exports `self.flat` to the file."""
        raise NotImplementedError

    def load(self, file: Path) -> None:
        """Loads the file as a deployment would, and keeps what `run` needs."""
        raise NotImplementedError

    def run(self, tensors: Sequence[torch.Tensor]) -> Sequence[Any]:
        """Calls the loaded graph, and returns its outputs as tensors or arrays."""
        raise NotImplementedError

    def compilation(self, seconds: float) -> Compilation:
        return Compilation(seconds, graph_breaks=None)

    def nested(self, output: Any) -> object:
        results = output.tensors if isinstance(output, Flattened) else output
        eager_tensors = tensors_in({"": self._eager_output}).values()
        # With this memo, `deepcopy` puts each result in the place of eager's tensor.
        replacements = {
            id(tensor): torch.as_tensor(result)
            for tensor, result in zip(eager_tensors, results, strict=True)
        }
        return deepcopy(self._eager_output, replacements)

    @functools.cached_property
    def _eager_output(self) -> object:
        """Calls the model once, for containers into which `nested` can put other tensors."""
        sample = self.copy.samples[0]
        return self.copy.model(*sample.args, **sample.kwargs)

    def _call(self, *args: Any, **kwargs: Any) -> object:
        # Every sample has the first one's arguments, in its order. This call is timed, so the
        # arguments are only searched for tensors if some are something else.
        tensors = [*args, *kwargs.values()]
        if not all(type(value) is torch.Tensor for value in tensors):
            tensors = list(tensors_in(Sample(args, kwargs).by_name).values())
        outputs = self.run(tensors)
        if self._layout:
            return Flattened(self._layout, outputs)
        return outputs


def _require_one_signature(copy: Copy, case: ModelCase) -> None:
    """Raises CaseFailed if the samples differ in more than their tensors' values and dynamic axes.

    A compiled artifact doesn't check its inputs, and would read out of bounds.
    """
    dynamic = {(id(axis.tensor), axis.number) for axis in dynamic_axes(copy, case.dynamic)}
    first, *others = [_signature(sample, dynamic) for sample in copy.samples]
    for number, other in enumerate(others, start=2):
        for path in first | other:
            in_first = first.get(path, "absent")
            in_other = other.get(path, "absent")
            if in_other != in_first:
                cause = (
                    f"an exported graph takes one kind of call, but `{path}` is {in_first} in "
                    f"sample 1 and {in_other} in sample {number}. "
                    "Sizes that vary belong under `dynamic`"
                )
                raise CaseFailed(Status.FAIL_TO_RUN, cause)


def _signature(sample: Sample, dynamic: set[tuple[int, int]]) -> dict[str, str]:
    """Describes each of a sample's leaves by path: a tensor by dtype and shape, others by value.

    `dynamic` has the axes whose size may vary, each as its tensor's id and its number.
    """
    signature = {}
    for name, value in sample.by_name.items():
        for path, leaf in leaves(value, name):
            if isinstance(leaf, torch.Tensor):
                sizes = [
                    "*" if (id(leaf), axis) in dynamic else str(size)
                    for axis, size in enumerate(leaf.shape)
                ]
                signature[path] = f"{leaf.dtype} ({', '.join(sizes)})"
            else:
                signature[path] = repr(leaf)
    return signature


def _align_keywords(samples: list[Sample]) -> None:
    """Puts each sample's keywords in the first one's order, as the graph takes them by position."""
    names = list(samples[0].kwargs)
    for sample in samples:
        for name in names:
            sample.kwargs[name] = sample.kwargs.pop(name)
