"""Sketches what goes into and comes out of the calls at any depth, so as to find a culprit.

A *sketch* holds a projection of each tensor, number and text in some values, by its path: a few
numbers that are about as far apart as the values are. Only a pass in float64 makes them.
"""

import inspect
import math
import zlib
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch

from ...protocol.watching import Selection
from ..changes.projections import Projection, project
from ..model.leaves import as_tensor
from .shadows import Shadows
from .tracer import Callee, OnReturn, Tracer
from .values import arguments_of, is_being_transformed, is_portable, is_readable, parts_of

Sketch = dict[str, Projection]

# How many calls are traced in a part: of each edited function, and of all others together. A
# choice: each takes a few milliseconds, and a difference nearly always starts early.
_MAX_CALLS = 100
# In one sketch, the nearest to the top first. Choices: enough for a layer, but not for a model.
_MAX_TENSORS = 24
_MAX_VISITS = 300
_OTHERS = ""  # in place of the name of a function that isn't edited


@dataclass(frozen=True)
class Traced:
    """A call of one of the project's functions, or of a module."""

    name: str
    file: str  # empty for a library's module
    line: int
    inputs: Sketch
    results: Sketch
    effects: Sketch  # what it made or changed in its arguments
    kinds: dict[str, str]  # the classes and functions that its arguments then held, by path


class Traces:
    def __init__(self, tracer: Tracer, selection: Selection, shadows: Shadows) -> None:
        self._tracer = tracer
        self._selection = selection
        self._shadows = shadows
        self._counts: Counter[str] = Counter()
        self._ended: list[Traced] = []

    def begin(self, frame: FrameType, callee: Callee) -> OnReturn | None:
        code = frame.f_code
        if callee not in (Callee.FUNCTION, Callee.MODULE) or code.co_name.startswith("<"):
            return None
        file = self._tracer.name_in_tree(code.co_filename)
        name = getattr(code, "co_qualname", code.co_name)  # which Python 3.10 lacks
        is_edited = self._selection.is_edited(file, name)
        if not (is_edited or self._selection.traces_all) or is_being_transformed():
            return None
        counted_as = name if is_edited else _OTHERS
        self._counts[counted_as] += 1
        if self._counts[counted_as] > _MAX_CALLS:
            return None

        arguments = arguments_of(frame)
        if callee is Callee.MODULE:
            name = type(arguments["self"]).__name__
        if not is_edited:  # then another state of its own is a cause, not an excuse
            arguments.pop("self", None)
        inputs = self._sketch(arguments)

        def end(result: Any) -> None:
            after = self._sketch(arguments) if is_edited else {}
            effects = {path: now for path, now in after.items() if now != inputs.get(path)}
            results = self._sketch({"result": result})
            kinds = _kinds_in(arguments) if is_edited else {}
            line = code.co_firstlineno
            self._ended.append(Traced(name, file, line, inputs, results, effects, kinds))

        return end

    def take(self) -> list[Traced]:
        """Returns the calls that have ended since the last time, in the order of their ends."""
        ended, self._ended = self._ended, []
        return ended

    def _sketch(self, values: dict[str, Any]) -> Sketch:
        # A call after other draws gets other random numbers, so those are among its inputs.
        sketch = {"draws": _of_text(self._shadows.draws)}
        tensors = 0
        for path, value in _breadth_first(values):
            if isinstance(value, torch.Tensor):
                if is_readable(value) and tensors < _MAX_TENSORS:
                    tensors += 1
                    sketch[path] = project(as_tensor(self._shadows.exact(value)))
                    sketch[f"{path}.shape"] = _of_text((value.shape, value.dtype))
            elif isinstance(value, float) and math.isfinite(value):
                sketch[path] = [value, abs(value)]
            elif _is_plain(value):
                sketch[path] = _of_text(value)
            elif isinstance(value, list | tuple):
                sketch[path] = _of_text(f"{len(value)} items")
        return sketch


def _kinds_in(values: dict[str, Any]) -> dict[str, str]:
    """Names the modules and functions in some values, since an activation holds no number."""
    return {
        path: value.__name__ if inspect.isroutine(value) else type(value).__name__
        for path, value in _breadth_first(values)
        if isinstance(value, torch.nn.Module) or inspect.isroutine(value)
    }


def _breadth_first(values: dict[str, Any]) -> Iterable[tuple[str, Any]]:
    found = list(values.items())
    pending = deque(found)
    opened = set()
    while pending and len(found) < _MAX_VISITS:
        path, value = pending.popleft()
        if id(value) not in opened:
            opened.add(id(value))
            parts = [(path + step, part) for step, part in parts_of(value, _MAX_VISITS)]
            found += parts
            pending += parts
    return found[:_MAX_VISITS]


def _is_plain(value: object) -> bool:
    if isinstance(value, str):
        return is_portable(value)
    return isinstance(value, int | float | torch.dtype | None)


def _of_text(value: object) -> Projection:
    """Returns a projection that is near no other, as its norm is zero."""
    return [zlib.crc32(repr(value).encode(errors="replace")), 0]
