"""`torch.compile` with any backend, counted so that a fall-back to eager can't hide."""

from collections import Counter
from pathlib import Path
from typing import Any

import torch

from ...records import Compilation, ModelCase, Operator, Status
from ..model.copies import Copy, Model
from ..model.factories import find_factory
from ..model.shapes import dynamic_axes
from ..model.state import find_state
from ..process.failures import CaseFailed
from . import dynamo, toolchain
from .base import Candidate
from .cache import one_at_a_time

# Our `eager` compiles nothing, so Dynamo's backend of that name needs another.
_TORCH_NAMES = {"dynamo": "eager"}


class Compiled(Candidate):
    def __init__(self, copy: Copy, case: ModelCase, folder: Path) -> None:
        self._graph_runs = self._calls = 0
        self._first_eager_call: int | None = None
        self._captured: Counter[str] = Counter()
        self._on_cuda = copy.hardware.device.type == "cuda"
        settings = case.backend.options
        mode, options, dynamic = (settings.get(key) for key in ("mode", "options", "dynamic"))
        self._compiler = self._make_compiler(case.backend.use, mode, options, dynamic)
        for axis in dynamic_axes(copy, case.dynamic):
            torch._dynamo.mark_dynamic(axis.tensor, axis.number)
        for module in find_state(copy.model).modules.values():
            module._compiled_call_impl = None  # undoes `.compile()`, whose graphs we can't count
        dynamo.start_counting()
        self._compiled = torch.compile(
            copy.model,
            backend=self._compile_graph,
            fullgraph=settings.get("fullgraph", False),
            dynamic=dynamic,
        )
        self.call = self._call
        # A replayed CUDA graph allocates nothing, which would read as no memory at all.
        config = getattr(self._compiler, "config", {})
        is_replayed = case.backend.use == "cudagraphs" or config.get("triton.cudagraphs")
        self.weights = None if self._on_cuda and is_replayed else copy.model

    @staticmethod
    def require(case: ModelCase) -> None:
        name = _TORCH_NAMES.get(case.backend.use, case.backend.use)
        if name in torch._dynamo.list_backends(exclude_tags=()):
            return
        find_factory(case)  # its imports may register one
        if name not in torch._dynamo.list_backends(exclude_tags=()):
            known = ", ".join(torch._dynamo.list_backends())
            cause = (
                f"no backend `{name}` is registered with `torch.compile`, which has {known}. "
                "Install its package, and import that in the factory's file"
            )
            raise CaseFailed(Status.UNAVAILABLE, cause)

    def compilation(self, seconds: float) -> Compilation:
        breaks = dynamo.graph_breaks()
        captured = tuple(Operator(name, calls) for name, calls in sorted(self._captured.items()))
        return Compilation(seconds, len(breaks), tuple(dict.fromkeys(breaks)), captured=captured)

    def failed_guards(self) -> tuple[str, ...]:
        return dynamo.failed_guards()

    def verify(self) -> None:
        dynamo.raise_if_gave_up()
        if not self.graphs:
            cause = f"nothing was compiled: {dynamo.why_nothing_compiled()}"
            raise CaseFailed(Status.NOT_COMPILED, cause)
        if self._first_eager_call:
            cause = f"call {self._first_eager_call} ran no compiled code, though others did"
            raise CaseFailed(Status.NOT_COMPILED, cause)

    def _call(self, *args: Any, **kwargs: Any) -> Any:
        graph_runs = self._graph_runs
        if self._on_cuda:  # a CUDA graph may now overwrite the last outputs, which we have copied
            torch.compiler.cudagraph_mark_step_begin()
        output = self._compiled(*args, **kwargs)
        self._calls += 1
        if self._graph_runs == graph_runs:
            self._first_eager_call = self._first_eager_call or self._calls
        return output

    def _compile_graph(self, graph: torch.fx.GraphModule, inputs: list[Any]) -> Model:
        self._captured.update(dynamo.operators_in(graph))
        with one_at_a_time(graph.code):
            compiled = self._compiler(graph, inputs)
        self.graphs += 1

        def run(*args: Any) -> Any:
            self._graph_runs += 1
            return compiled(*args)

        return run

    @staticmethod
    def _make_compiler(use: str, *settings: Any) -> Model:
        """What `torch.compile` makes of a name, a mode, options and `dynamic`."""
        return torch._TorchCompileWrapper(_TORCH_NAMES.get(use, use), *settings)


class Inductor(Compiled):
    preload = staticmethod(toolchain.preload)
    require = staticmethod(toolchain.require)

    @staticmethod
    def _make_compiler(use: str, *settings: Any) -> Model:
        return torch._TorchCompileInductorWrapper(*settings)
