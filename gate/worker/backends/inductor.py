"""`torch.compile` with Inductor, counted so that a fall-back to eager can't hide."""

import functools
from collections import Counter
from typing import Any

import torch

from ...records import Case, Compilation, Operator, Status
from ..copies import Copy, Model
from ..failures import CaseFailed
from ..shapes import dynamic_axes
from ..state import find_state
from . import dynamo
from .base import Candidate


class Inductor(Candidate):
    def __init__(self, copy: Copy, case: Case) -> None:
        self._graph_runs = self._calls = 0
        self._first_eager_call: int | None = None
        self._captured: Counter[str] = Counter()
        self._settings = dict(
            torch._inductor.list_mode_options(case.backend.options.get("mode", "default"))
        )
        for tensor, axis in dynamic_axes(copy, case.dynamic):
            torch._dynamo.mark_dynamic(tensor, axis)
        for module in find_state(copy.model).modules.values():
            module._compiled_call_impl = None  # undoes `.compile()`, whose graphs we can't count
        dynamo.start_counting()
        self._compiled = torch.compile(copy.model, backend=self._compile_graph)
        self.call = self._call
        self.weights = copy.model

    @staticmethod
    @functools.cache
    def preload() -> None:
        from torch._inductor import codecache, compile_fx, cpu_vec_isa  # noqa: F401

        codecache.torch_key()
        cpu_vec_isa.pick_vec_isa()  # builds and runs a probe per instruction set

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
        output = self._compiled(*args, **kwargs)
        self._calls += 1
        if self._graph_runs == graph_runs:
            self._first_eager_call = self._first_eager_call or self._calls
        return output

    def _compile_graph(self, graph: torch.fx.GraphModule, inputs: list[Any]) -> Model:
        self._captured.update(dynamo.operators_in(graph))
        inductor: Any = torch._dynamo.lookup_backend("inductor")
        compiled = inductor(graph, inputs, config_patches=self._settings)
        self.graphs += 1

        def run(*args: Any) -> Any:
            self._graph_runs += 1
            return compiled(*args)

        return run
