"""Wraps any model as a module from tensors to tensors, which is what exporters can take.

Exporters refuse containers that they don't know, such as a cache, so they get to see none. The
wrapper takes the tensors of the model's first sample, and returns the tensors of its output.
"""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import nn

from ...records import Dimension, ModelCase
from ..model.copies import Copy
from ..model.leaves import Flattened, leaves
from ..model.shapes import dynamic_axes, named_inputs
from ..model.state import find_state
from ..workloads.base import autocast


class Flat(nn.Module):
    """A model whose arguments, apart from their tensors, are fixed to those of its first sample.

    `layout()` returns the output's leaves by path, with a `Flattened.Slot` in each tensor's place.
    It is empty until the module has been called or exported.
    """

    def __init__(self, copy: Copy, case: ModelCase) -> None:
        super().__init__()
        inputs = named_inputs(copy.model, copy.samples[0])
        tensors = [tensor for tensor, _ in inputs.values()]
        self.input_names = list(inputs)
        self.examples = tuple(tensor.detach().clone() for tensor in tensors)
        axes = dynamic_axes(copy, case.dynamic)
        # For each input, the spec's dimensions by the number of their axis.
        self.dimensions: list[dict[int, Dimension]] = []
        for tensor in tensors:
            own_axes = [axis for axis in axes if axis.tensor is tensor]
            self.dimensions.append({axis.number: axis.dimension for axis in own_axes})
        # As submodules, so that exporters find the weights even where the model is a function.
        self.owned = nn.ModuleList(find_state(copy.model).modules.values())
        # In a closure, because exporters undo what a module does to its own attributes.
        layout: dict[str, object] = {}
        self.layout = layout.copy

        def run(given: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
            # With this memo, `deepcopy` puts each given tensor in the place of the sample's own.
            replacements = dict(zip(map(id, tensors), given, strict=True))
            sample = deepcopy(copy.samples[0], replacements)
            with autocast(case, copy):
                output = copy.model(*sample.args, **sample.kwargs)
            results: list[torch.Tensor] = []
            for path, leaf in leaves(output, "", is_thorough=True):
                if isinstance(leaf, torch.Tensor):
                    layout[path] = Flattened.Slot(len(results))
                    results.append(leaf)
                else:
                    layout[path] = leaf
            return tuple(results)

        self._run = run
        self.training = False  # not `eval()`, which would reach the model's own modules

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self._run(tensors)

    @property
    def dynamic_shapes(self) -> Any:
        """Returns the dynamic axes for `torch.export`, which refuses a model that fixes one."""
        if not any(self.dimensions):
            return None
        dynamic = torch.export.Dim.DYNAMIC
        shapes = []
        for by_axis in self.dimensions:
            shapes.append({axis: dynamic(max=dimension.max) for axis, dimension in by_axis.items()})
        return (tuple(shapes),)  # `*tensors` counts as one argument

    def export(self) -> torch.export.ExportedProgram:
        return torch.export.export(self, self.examples, dynamic_shapes=self.dynamic_shapes)
