"""The backends of `torch.compile`: Inductor, and any other that is registered with it.

Dynamo falls back to eager without raising, and such a candidate would pass every check. So the
real compiler is wrapped, to count the graphs that it compiles and each time that one of them runs.
"""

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

# Our `eager` compiles nothing, so Dynamo's backend of that name is `dynamo` in a spec.
_TORCH_NAMES = {"dynamo": "eager"}


class Compiled(Candidate):
    def __init__(self, copy: Copy, case: ModelCase, folder: Path) -> None:
        super().__init__(copy, case, folder)
        self._on_cuda = copy.hardware.device.type == "cuda"
        self._calls = 0
        self._graph_runs = 0
        self._first_eager_call: int | None = None  # the first that ran no graph, counted from 1
        self._captured_operators: Counter[str] = Counter()

    @staticmethod
    def require(case: ModelCase) -> None:
        name = _torch_name(case)
        if _is_registered(name):
            return
        find_factory(case)  # its imports may register the backend
        if not _is_registered(name):
            known = ", ".join(torch._dynamo.list_backends())
            cause = (
                f"no backend `{name}` is registered with `torch.compile`, which has {known}. "
                "Install its package, and import that in the factory's file"
            )
            raise CaseFailed(Status.UNAVAILABLE, cause)

    def convert(self) -> Model:
        settings = self.case.backend.options
        dynamic = settings.get("dynamic")
        self._compiler = self._make_compiler(settings.get("mode"), settings.get("options"), dynamic)
        for axis in dynamic_axes(self.copy, self.case.dynamic):
            torch._dynamo.mark_dynamic(axis.tensor, axis.number)
        for module in find_state(self.copy.model).modules.values():
            module._compiled_call_impl = None  # undoes `.compile()`, whose graphs we can't count
        dynamo.start_counting()
        self._compiled = torch.compile(
            self.copy.model,
            backend=self._compile_graph,
            fullgraph=settings.get("fullgraph", False),
            dynamic=dynamic,
        )
        if uses_cuda_graphs(self.case):
            # A replayed CUDA graph allocates nothing, which would read as no memory at all.
            self.weights = None
        return self._call

    def compilation(self, seconds: float) -> Compilation:
        breaks = dynamo.graph_breaks()
        operators = sorted(self._captured_operators.items())
        return Compilation(
            seconds,
            graph_breaks=len(breaks),
            break_reasons=tuple(dict.fromkeys(breaks)),
            captured=tuple(Operator(name, calls) for name, calls in operators),
        )

    def failed_guards(self) -> tuple[str, ...]:
        return dynamo.failed_guards()

    def verify(self) -> None:
        dynamo.raise_if_gave_up()
        if not self.graphs:
            cause = f"nothing was compiled: {dynamo.why_nothing_compiled()}"
            raise CaseFailed(Status.NOT_COMPILED, cause)
        if self._first_eager_call is not None:
            cause = f"call {self._first_eager_call} ran no compiled code, though others did"
            raise CaseFailed(Status.NOT_COMPILED, cause)

    def _make_compiler(self, mode: Any, options: Any, dynamic: Any) -> Model:
        """Returns the graph compiler that `torch.compile` would make from these arguments."""
        return torch._TorchCompileWrapper(_torch_name(self.case), mode, options, dynamic)

    def _call(self, *args: Any, **kwargs: Any) -> Any:
        """Calls the compiled model, and notes the first call in which no graph ran."""
        graph_runs_before = self._graph_runs
        if self._on_cuda:  # lets a CUDA graph overwrite the last outputs, which we have copied
            torch.compiler.cudagraph_mark_step_begin()
        output = self._compiled(*args, **kwargs)
        self._calls += 1
        if self._graph_runs == graph_runs_before and self._first_eager_call is None:
            self._first_eager_call = self._calls
        return output

    def _compile_graph(self, graph: torch.fx.GraphModule, inputs: list[Any]) -> Model:
        """Compiles a graph that Dynamo has captured, into a function that counts its runs."""
        self._captured_operators.update(dynamo.operators_in(graph))
        with one_at_a_time(graph.code):
            compiled = self._compiler(graph, inputs)
        self.graphs += 1

        def run(*args: Any) -> Any:
            self._graph_runs += 1
            return compiled(*args)

        return run


class Inductor(Compiled):
    preload = staticmethod(toolchain.preload)
    require = staticmethod(toolchain.require)

    def _make_compiler(self, mode: Any, options: Any, dynamic: Any) -> Model:
        return torch._TorchCompileInductorWrapper(mode, options, dynamic)


def uses_cuda_graphs(case: ModelCase) -> bool:
    """Returns whether the case's backend records CUDA graphs, and replays them."""
    if case.device.name != "cuda":
        return False
    if case.backend.use != "inductor":
        return case.backend.use == "cudagraphs"
    settings = case.backend.options
    of_mode = torch._inductor.list_mode_options(settings.get("mode") or "default")
    options = of_mode | (settings.get("options") or {})
    return bool(options.get("triton.cudagraphs", torch._inductor.config.triton.cudagraphs))


def _torch_name(case: ModelCase) -> str:
    return _TORCH_NAMES.get(case.backend.use, case.backend.use)


def _is_registered(name: str) -> bool:
    # By default, the list leaves out the backends for debugging and the experimental ones.
    return name in torch._dynamo.list_backends(exclude_tags=())
