"""Records the calls of one part, such as a test: what each returned, and changed in place.

Only the *outermost* calls count, so that the code inside them is free to change. Where such a call
returns no tensor, as `main()` or a function that gives a label, the calls of modules inside it
count too. A call's name is in no hash, so a function may be renamed.
"""

import functools
import hashlib
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch

from ...protocol.watching import Event, Part, Pass, part_folder
from ..model.digests import checksum
from ..process.failures import headline
from .draws import Draws
from .gradients import Gradients
from .shadows import Shadows
from .storing import Call, Store
from .tracer import Callee, Interest, OnReturn
from .traces import Traces
from .values import Found, arguments_of, is_being_transformed, is_readable, stamp, unobserved

if TYPE_CHECKING:
    from .watcher import Watcher

SINK = "a value that the script reads out"
_NAMES = {
    Callee.BACKWARD: "backward",
    Callee.GRAD: "autograd.grad",
    Callee.BATCH: "DataLoader",
    Callee.SINK: SINK,
}
_RECORDED = (Callee.FUNCTION, Callee.MODULE, *_NAMES)
# Python calls these at times of its own choosing, or their results are for people.
_UNRECORDED = {"__del__", "__hash__", "__repr__", "__str__", "extra_repr", "__getattr__"}
_DIGEST_BYTES = 8  # a choice: two recordings then collide once in 10^19 times


@dataclass
class _Running:
    """A call that has begun."""

    name: str
    callee: Callee
    arguments: dict[str, Any]
    stamps: dict[str, str]  # of the state in its arguments, by path
    inner: list[Call] = field(default_factory=list)  # the calls of modules inside it


class Calls:
    def __init__(self, watcher: "Watcher", name: Callable[[], str], *, is_test: bool) -> None:
        self.fault = ""  # why the recording is incomplete
        self._watcher = watcher
        self._name = functools.cache(name)
        self._is_test = is_test
        self._store: Store | None = None
        self._shadows: Shadows | None = None
        self._traces: Traces | None = None
        self._draws: Draws | None = None
        self._stack: list[_Running] = []
        self._is_muted = False  # inside a call that is not recorded
        self._results = hashlib.blake2b(digest_size=_DIGEST_BYTES)
        self._state = hashlib.blake2b(digest_size=_DIGEST_BYTES)
        self._tensors = 0
        self._values = 0
        self._gradients = Gradients()

    @classmethod
    def open(
        cls, watcher: "Watcher", name: Callable[[], str], modes: ExitStack, *, is_test: bool
    ) -> "Calls":
        """Starts a recording. The dispatch modes that its pass needs last as long as `modes`."""
        calls = cls(watcher, name, is_test=is_test)
        kind = watcher.kind
        if kind is Pass.RECIPES:
            calls._draws = modes.enter_context(Draws())
        if kind.is_in_float64:
            calls._shadows = modes.enter_context(Shadows())
            calls._traces = Traces(watcher.tracer, watcher.watch.selection, calls._shadows)
        if kind is not Pass.HASHES:
            folder = watcher.folder
            calls._store = Store(lambda: part_folder(folder, calls._name()), calls._shadows)
        return calls

    def enter(self, frame: FrameType, callee: Callee) -> OnReturn | None:
        if self._is_muted or callee not in _RECORDED or self.fault:
            return None
        if not self._counts(callee):
            return self._guarded(self._traces.begin, frame, callee) if self._traces else None
        if frame.f_code.co_name in _UNRECORDED or is_being_transformed():
            self._is_muted = True
            return self._unmute
        return self._guarded(self._begin, frame, callee)

    def report(self) -> None:
        """Writes the hashes of all calls so far."""
        results, state = self._results.hexdigest(), self._state.hexdigest()
        part = Part(self._name(), results, state, self._tensors, self._values, self.fault)
        self._watcher.write(Event(self._watcher.test, part=part))

    def _counts(self, callee: Callee) -> bool:
        if callee is Callee.SINK and self._is_test:
            return False
        if not self._stack:
            return True
        return callee is not Callee.FUNCTION and self._stack[-1].callee is Callee.FUNCTION

    def _interest_inside(self, callee: Callee) -> Interest:
        if self._traces or not self._is_test:  # a script's calls also go to the watch on training
            return Interest.ALL
        if callee is Callee.FUNCTION:
            return Interest.NO_FUNCTIONS
        return Interest.NO_FUNCTIONS_OR_MODULES

    def _unmute(self, _: object) -> None:
        self._is_muted = False

    def _guarded(
        self, function: Callable[..., OnReturn | None], *arguments: Any
    ) -> OnReturn | None:
        """Calls `function` and later what it returns. An error in either never reaches the test."""
        try:
            with unobserved():
                on_return = function(*arguments)
        except Exception as error:
            self.fault = f"a call could not be recorded: {headline(error)}"
            if not self._is_test:
                self.report()
            return None
        return functools.partial(self._guarded, on_return) if on_return else None  # type: ignore[return-value]

    def _begin(self, frame: FrameType, callee: Callee) -> OnReturn:
        arguments = arguments_of(frame)
        name = _NAMES.get(callee, frame.f_code.co_name)
        if callee is Callee.MODULE:
            name = type(arguments["self"]).__name__
            if self._draws and self._shadows:
                for weight in self._draws.tell_apart(arguments["self"]):
                    self._shadows.forget(weight)
        elif name == "__init__":
            name = f"{type(next(iter(arguments.values()), None)).__name__}()"
        given = _state_in(arguments, callee)
        stamps = {path: stamp(tensor) for path, tensor in given.state.items()}
        inputs = [
            tensor
            for path, tensor in given.state.items()
            if not path.startswith("self") and path not in given.numbers
        ]
        self._gradients.note(arguments.values(), inputs)
        if self._draws and self._is_test and not self._stack:
            self._draws.begin_call()
        running = _Running(name, callee, arguments, stamps)
        self._stack.append(running)
        if self._store:
            self._store.begin(inputs)
        end_trace = self._traces.begin(frame, callee) if self._traces else None

        tracer = self._watcher.tracer
        interest = tracer.narrow_to(self._interest_inside(callee))

        def end(result: Any) -> None:
            tracer.narrow_to(interest)
            self._stack.pop()
            if end_trace:
                end_trace(result)
            self._end(running, result)

        return end

    def _end(self, running: _Running, result: Any) -> None:
        call = self._call(running, result)
        if self._store:
            call = self._store.keep(call)
            self._store.add_traces(self._traces.take() if self._traces else [])
        if self._stack:
            self._stack[-1].inner.append(call)
            return
        for counted in [call] if call.returns_tensors else [*running.inner, call]:
            if counted.values:
                self._add(counted)
        if self._store and not call.values:
            self._store.add_empty(call.name)
        if not self._is_test and (call.values or running.inner):  # a script may end at any time
            self.report()

    def _call(self, running: _Running, result: Any) -> Call:
        found = Found()
        gradients = self._gradients.current() if running.callee is Callee.BACKWARD else None
        if gradients is not None:
            found.state = {name: grad for name, grad in gradients.items() if is_readable(grad)}
        elif running.callee is Callee.SINK:
            found.add_result("value", _read_out(running.arguments))
        elif result is not None:
            found.add_result("result", result)
        for path in found.numbers & found.state.keys():  # a setting, which shows in its effects
            del found.state[path]
        returns_tensors = found.tensors > 0
        written = set(found.state)

        after = _state_in(running.arguments, running.callee)
        for path, tensor in after.state.items():
            if path in running.stamps:
                is_written = stamp(tensor) != running.stamps[path]
            else:
                is_written = path not in after.numbers
            if is_written:
                written.add(path)
        found.state |= after.state
        found.numbers |= after.numbers
        found.arrays |= after.arrays

        tensors = [leaf for leaf in found.results.values() if isinstance(leaf, torch.Tensor)]
        results = [(path, checksum(leaf)) for path, leaf in found.results.items()]
        return Call(
            running.name,
            is_inner=bool(self._stack),
            results_hash=repr((results, [tensor.requires_grad for tensor in tensors])),
            state_hash=repr([(path, checksum(found.state[path])) for path in sorted(written)]),
            returns_tensors=returns_tensors,
            tensors=len(tensors) + len(written) - len(found.numbers & {*found.results, *written}),
            values=found.count_values() + len(written),
            found=found if self._store else None,
            written=written,
            gradients=None if gradients is None else tuple(gradients),
        )

    def _add(self, call: Call) -> None:
        self._results.update(call.results_hash.encode(errors="replace"))
        self._state.update(call.state_hash.encode(errors="replace"))
        self._tensors += call.tensors
        self._values += call.values
        if self._store:
            self._store.add(call)


def _state_in(arguments: dict[str, Any], callee: Callee) -> Found:
    """Finds what a call could change in place. A forward pass leaves the weights alone."""
    found = Found()
    if callee in (Callee.FUNCTION, Callee.MODULE):
        for name, value in arguments.items():
            found.add_state(name, value, weights=callee is Callee.FUNCTION)
    return found


def _read_out(arguments: dict[str, Any]) -> Any:
    """Returns what is printed or saved, from the arguments of the function that does it."""
    for name in ("tensor", "self", "obj", "arr"):
        if name in arguments:
            return arguments[name]
    return None
