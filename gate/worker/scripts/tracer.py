"""Sees the calls that matter with `sys.settrace`, and the lines that run in changed files.

The *project's code* is any file of the tree but its tests and the script that was started. Those
two *drive* it. Wrapping functions would be faster, but TorchScript and Dynamo read their source.
"""

import os
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from types import FrameType
from typing import Any, NamedTuple, Protocol

from ...suites import is_test_file
from ..process.lines import lines_that_define_functions


class Callee(Enum):
    """What a frame is to a recording."""

    FUNCTION = auto()  # of the project's code
    IMPORT = auto()  # the top level of one of its modules
    MODULE = auto()  # a call of any `nn.Module`
    BACKWARD = auto()
    GRAD = auto()  # `torch.autograd.grad`
    BATCH = auto()  # a `DataLoader` gives its next one
    SINK = auto()  # a tensor is printed, saved or turned into Python's numbers
    MODE = auto()  # `Module.train`, through which `eval` goes too
    LOSS_SCALE = auto()
    AUTOCAST = auto()
    COMPILED = auto()  # a call of what `torch.compile` returned
    COMPILER = auto()  # it reads functions, which then never run as Python


class Interest(Enum):
    """Which calls the observer wants just now. To turn the others away early is much faster."""

    ALL = auto()
    NO_FUNCTIONS = auto()
    NO_FUNCTIONS_OR_MODULES = auto()


_NN_MODULE = "torch.nn.modules.module"
# By the module's name, and then the function's.
_LIBRARY_CALLS = {
    _NN_MODULE: {"_wrapped_call_impl": Callee.MODULE, "train": Callee.MODE},
    "torch.autograd": {"backward": Callee.BACKWARD, "grad": Callee.GRAD},
    "torch.utils.data.dataloader": {"__next__": Callee.BATCH},
    "torch.amp.grad_scaler": {"scale": Callee.LOSS_SCALE},
    "torch.amp.autocast_mode": {"__enter__": Callee.AUTOCAST},
    "torch._dynamo.eval_frame": {"compile_wrapper": Callee.COMPILED},
    "torch._dynamo.convert_frame": {"_compile": Callee.COMPILER},
    "torch.jit.frontend": {"get_jit_def": Callee.COMPILER},
    "torch.jit._script": {"script": Callee.COMPILER},
    "torch._tensor": {"__repr__": Callee.SINK},
    "torch.serialization": {"save": Callee.SINK},
    "numpy.lib._npyio_impl": {"save": Callee.SINK},
    "numpy.lib.npyio": {"save": Callee.SINK},  # before numpy 2
    "torchgate.worker.scripts.sinks": {"read_out": Callee.SINK},
}

OnReturn = Callable[[Any], None]  # it gets the result, or None after an exception
_Trace = Callable[[FrameType, str, Any], Any]


class Observer(Protocol):
    def enter(self, frame: FrameType, callee: Callee) -> OnReturn | None:
        """Is told of a call on the main thread, and may ask to be told of its end."""

    def ran(self, file: str, line: int) -> None:
        """Is told of a line in a changed file, on any thread."""


class _File(NamedTuple):
    name: str  # relative to the tree, or empty for a file that isn't in it
    is_project: bool
    is_changed: bool


_OUTSIDE = _File("", is_project=False, is_changed=False)


class Tracer:
    def __init__(self, tree: str, changed: Collection[str], observer: Observer) -> None:
        self._root = tree + os.sep
        self._changed = set(changed)
        self._observer = observer
        self._files: dict[str, _File] = {}
        self._thread = threading.get_ident()
        self._is_idle = False
        self._interest = Interest.ALL
        # The values of `__file__` whose functions don't matter, for each interest and for this one.
        self._dull_by_interest: dict[Interest, set[object]] = {one: set() for one in Interest}
        self._dull = self._dull_by_interest[Interest.ALL]
        self._trace = self._on_call  # one object, so that it can be recognised

    def start(self) -> None:
        """Traces this thread as the main one, and all that start later."""
        self._thread = threading.get_ident()
        self.narrow_to(Interest.ALL)
        threading.settrace(self._trace)
        sys.settrace(self._trace)

    def stop(self) -> None:
        sys.settrace(None)

    def rest_between_tests(self) -> None:
        """Leaves imports and collection untraced, if they hold no lines to look out for."""
        if not any(name.endswith(".py") for name in self._changed):
            self._is_idle = True
            self.stop()

    def narrow_to(self, interest: Interest) -> Interest:
        """Returns the interest that was in force before."""
        before, self._interest = self._interest, interest
        self._dull = self._dull_by_interest[interest]
        return before

    @property
    def is_tracing(self) -> bool:
        """False if a debugger or a coverage tool has taken Python's one trace function."""
        return sys.gettrace() is self._trace

    @contextmanager
    def loading(self, path: str) -> Iterator[None]:
        """Traces an import only if it is of the tree, since a library's would take much longer."""
        before = sys.gettrace()
        if before in (None, self._trace):
            sys.settrace(self._trace if self._file(path).name and not self._is_idle else None)
        is_on_main_thread = threading.get_ident() == self._thread
        interest = self.narrow_to(Interest.ALL) if is_on_main_thread else None
        try:
            yield
        finally:
            if interest:
                self.narrow_to(interest)
            sys.settrace(before)

    def name_in_tree(self, path: str) -> str:
        """Returns a file's path relative to the tree, or "" if it is not the tree's."""
        return self._file(path).name

    def _on_call(self, frame: FrameType, event: str, value: Any) -> _Trace | None:
        # This runs for every call in the process. It turns most away by their module's globals,
        # since reading a frame's code would also run the audit hooks.
        if frame.f_globals.get("__file__") in self._dull:
            return None
        path, module = frame.f_globals.get("__file__"), frame.f_globals.get("__name__", "")
        if self._is_dull(path, module):
            if threading.get_ident() == self._thread:  # which alone changes the interest
                self._dull.add(path)
            return None
        if library_calls := _LIBRARY_CALLS.get(module):
            callee = library_calls.get(frame.f_code.co_name)
            return self._follow(frame, callee, _OUTSIDE) if callee else None
        return self._on_call_in_tree(frame)

    def _is_dull(self, path: object, module: str) -> bool:
        if module in _LIBRARY_CALLS:
            return module == _NN_MODULE and self._interest is Interest.NO_FUNCTIONS_OR_MODULES
        file = self._file(path) if isinstance(path, str) else _OUTSIDE
        if file.is_changed:
            return False
        return not file.is_project or self._interest is not Interest.ALL

    def _on_call_in_tree(self, frame: FrameType) -> _Trace | None:
        code = frame.f_code
        file = self._file(code.co_filename)
        callee = None
        if file.is_project and frame.f_globals.get("__name__") not in ("__main__", "__mp_main__"):
            callee = Callee.IMPORT if code.co_name == "<module>" else Callee.FUNCTION
        return self._follow(frame, callee, file)

    def _follow(self, frame: FrameType, callee: Callee | None, file: _File) -> _Trace | None:
        """Returns the trace function for a frame's lines and its end, if either is wanted."""
        on_return = None
        if callee and threading.get_ident() == self._thread:
            on_return = self._observer.enter(frame, callee)
        if not on_return and not file.is_changed:
            return None
        frame.f_trace_lines = file.is_changed
        ran = self._observer.ran
        definitions = lines_that_define_functions(frame.f_code) if file.is_changed else ()

        def trace_frame(frame: FrameType, event: str, value: Any) -> _Trace:
            nonlocal on_return
            if event == "line" and frame.f_lineno not in definitions:
                ran(file.name, frame.f_lineno)
            elif event == "return" and on_return:
                # A generator's frame keeps this function when it is resumed.
                finish, on_return = on_return, None
                finish(value)
            return trace_frame

        return trace_frame

    def _file(self, path: str) -> _File:
        if path not in self._files:
            self._files[path] = self._classify(path)
        return self._files[path]

    def _classify(self, path: str) -> _File:
        absolute = os.path.abspath(path)  # noqa: PTH100
        if not absolute.startswith(self._root) or not absolute.endswith(".py"):
            return _OUTSIDE
        name = absolute.removeprefix(self._root)
        if "site-packages" in name.split(os.sep):  # noqa: PTH206
            return _OUTSIDE
        return _File(name, is_project=not is_test_file(name), is_changed=name in self._changed)
