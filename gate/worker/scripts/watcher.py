"""The state of one watched Python: its pass, its running test and part, and its file of events."""

import atexit
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import FrameType, ModuleType
from typing import TYPE_CHECKING

from ...protocol.watching import NO_TEST, WATCH_VARIABLE, Event, Pass, Watch, part_folder
from ...records import codec
from ..process.boot import check_versions
from ..process.built import install_built_finders
from ..process.sources import SourceGuard
from ..process.usage import Tracker
from . import imports, sinks, timing, unittest_hooks
from .seeding import Seeds
from .tracer import Callee, OnReturn, Tracer

if TYPE_CHECKING:
    from .calls import Calls
    from .training.steps import Steps

# What a child Python inherits.
_TEST_VARIABLE = "TORCHGATE_TEST"
_PASS_VARIABLE = "TORCHGATE_PASS"
_GROUP_VARIABLE = "TORCHGATE_GROUP"  # the process group of the command's first Python

_current: "Watcher | None" = None


def start() -> None:
    """Watches this process as the controller has ordered."""
    global _current
    if order := os.environ.get(WATCH_VARIABLE):
        _current = Watcher(codec.loads(Watch, Path(order).read_bytes()))
        _current.install()


def current() -> "Watcher":
    assert _current
    return _current


class Watcher:
    def __init__(self, watch: Watch) -> None:
        self.watch = watch
        self.seeds = Seeds()
        changed = watch.sources.changed if watch.sources and not watch.is_base else ()
        self.tracer = Tracer(watch.tree, changed, self)
        self.folder = os.environ.get(_PASS_VARIABLE) or next(iter(watch.passes))
        self.test = os.environ.get(_TEST_VARIABLE, NO_TEST)
        self.lines: set[tuple[str, int]] = set()  # that have run in this test
        self._is_child = _GROUP_VARIABLE in os.environ
        self._runs_tests = False
        self._part: str | None = None  # of a test. A script's name is worked out when needed
        self._calls: Calls | None = None
        self._steps: Steps | None = None
        self._has_torch = False
        self._imports = 0  # how many of the project's modules are being imported
        self._written_lines: set[tuple[str, str, int]] = set()
        self._modes = ExitStack()  # the dispatch modes of the running part
        self._guard: SourceGuard | None = None
        self._tracker: Tracker | None = None

    @property
    def kind(self) -> Pass:
        return self.watch.passes[self.folder]

    @property
    def process_group(self) -> int:
        return int(os.environ[_GROUP_VARIABLE])

    def install(self) -> None:
        os.environ.setdefault(_GROUP_VARIABLE, str(os.getpgid(0)))
        install_built_finders()
        if self.watch.sources:
            self._guard = SourceGuard.install(self.watch.sources)
        self._tracker = Tracker.install()
        atexit.register(self.write_usage)
        if self.kind is Pass.NOTHING:
            return
        if self.kind is Pass.TIMES:
            timing.install(self)
            return
        imports.install(self.tracer.loading)
        self.seeds.install()
        sinks.install()
        imports.after_import("torch", self._on_torch)
        imports.after_import("unittest", lambda unittest: unittest_hooks.install(self, unittest))
        os.register_at_fork(after_in_child=self._on_fork)
        self.tracer.start()

    def write(self, event: Event) -> None:
        with Path(self.folder, f"{os.getpid()}.events").open("a", encoding="utf-8") as file:
            file.write(codec.dumps(event) + "\n")

    def write_usage(self) -> None:
        """Writes which files and packages this process has used."""
        assert self._tracker
        used = self._tracker.usage()
        with suppress(OSError):  # a daemon may outlive the run's folder
            self.write(Event(usage=self._guard.checked(used) if self._guard else used))

    # For the test runners' hooks.

    def become_test_runner(self) -> bool:
        """Records nothing but tests from here on. Returns False inside another runner's test."""
        if self.test != NO_TEST or not self.kind.records_calls:
            return False
        self._runs_tests = True
        self._close_calls()
        sinks.uninstall()
        self.tracer.rest_between_tests()
        return True

    def begin_pass(self, folder: str) -> None:
        self.folder = os.environ[_PASS_VARIABLE] = folder

    @contextmanager
    def testing(self, test: str) -> Iterator[None]:
        """Records a test. The lines that it ran are written at its end."""
        self.test = os.environ[_TEST_VARIABLE] = test
        self.lines = set()
        self.seeds.seed_for(test)
        try:
            with self.recording(test):
                yield
        finally:
            self._write_lines(test, self.lines)
            self.test = NO_TEST
            os.environ.pop(_TEST_VARIABLE, None)

    @contextmanager
    def recording(self, part: str) -> Iterator[None]:
        """Records a part of its own, such as a shared fixture inside the first test to need it."""
        outer = self._part, self._calls, self._modes
        self._part, self._calls, self._modes = part, None, ExitStack()
        if self._has_torch:
            self._open_calls()
        try:
            yield
        finally:
            self._close_calls()
            self._part, self._calls, self._modes = outer

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """Traces the block, and notes if something else took over the tracing meanwhile."""
        was_tracing = self.tracer.is_tracing
        self.tracer.start()
        try:
            yield
        finally:
            if self._calls and not self.tracer.is_tracing:
                self._calls.fault = "another tool took over Python's tracing"
            if not was_tracing:
                self.tracer.stop()

    # For the tracer.

    def enter(self, frame: FrameType, callee: Callee) -> OnReturn | None:
        if callee is Callee.IMPORT:
            self._imports += 1
            return self._end_import
        if callee is Callee.COMPILER:
            self.write(Event(self.test, compiles=True))
            return None
        # What an import runs would go to whichever test happens to need that module first.
        if not self._has_torch or (
            self._imports and (self._runs_tests or callee is Callee.FUNCTION)
        ):
            return None
        if self._runs_tests:
            return self._calls.enter(frame, callee) if self._calls else None
        return self._enter_in_script(frame, callee)

    def ran(self, file: str, line: int) -> None:
        if self._runs_tests and self.test != NO_TEST and not self._imports:
            self.lines.add((file, line))
            return
        # Written at once, since a forked child may end without any warning.
        test = NO_TEST if self._runs_tests else self.test
        if (test, file, line) not in self._written_lines:
            self._written_lines.add((test, file, line))
            self.lines.add((file, line))
            self._write_lines(test, {(file, line)})

    def _enter_in_script(self, frame: FrameType, callee: Callee) -> OnReturn | None:
        if _is_loader_worker():  # its batches are recorded where they arrive
            return None
        callbacks = []
        if self._steps:
            callbacks.append(self._steps.enter(frame, callee))
        is_training = self._steps and self._steps.is_training
        if not is_training:
            callbacks.append((self._calls or self._open_calls()).enter(frame, callee))
        return _all_of([callback for callback in callbacks if callback])

    def _end_import(self, _: object) -> None:
        self._imports -= 1

    def _on_torch(self, torch: ModuleType) -> None:
        check_versions()
        from . import calls  # noqa: F401, so that no trace function has to import it

        self._has_torch = True
        if self._runs_tests:
            if self._part:
                self._open_calls()
        elif not _is_test_runner():
            self._watch_script()

    def _watch_script(self) -> None:
        from .training import checkpoints
        from .training.steps import Steps

        checkpoints.protect(self)
        if self.test == NO_TEST and self.kind is Pass.HASHES:
            self._steps = Steps.install(self, is_wanted=lambda: not self._runs_tests)
        if self.kind.is_in_float64:  # which has to begin before the script makes any tensor
            self._open_calls()

    def _open_calls(self) -> "Calls":
        from .calls import Calls

        self._calls = Calls.open(self, self._part_namer(), self._modes, is_test=self._runs_tests)
        return self._calls

    def _close_calls(self) -> None:
        self._modes.close()
        if self._calls and self._part:
            self._calls.report()
        self._calls = None

    def _part_namer(self) -> Callable[[], str]:
        if part := self._part:
            return lambda: part
        return self._name_of_process

    def _name_of_process(self) -> str:
        """Names a script or a child alike on both sides. Its rank may only be set once it runs."""
        name = Path(sys.argv[0]).name if self._is_child else "the script"
        if rank := os.environ.get("RANK"):
            name += f", rank {rank}"
        elif "multiprocessing" in sys.modules:
            process = sys.modules["multiprocessing"].current_process().name
            # Its number counts the children of earlier tests too.
            name += "" if process == "MainProcess" else f", {process.partition('-')[0]}"
        name = f"{self.test} > {name}" if self.test else name
        return _numbered(Path(self.folder), name)

    def _on_fork(self) -> None:
        """Makes a forked child a part of its own."""
        self._is_child = True
        self._runs_tests = False
        self._part = self._calls = None
        self._imports = 0
        self.tracer.start()

    def _write_lines(self, test: str, lines: set[tuple[str, int]]) -> None:
        by_file: dict[str, tuple[int, ...]] = {}
        for file in {file for file, _ in lines}:
            by_file[file] = tuple(line for its_file, line in lines if its_file == file)
        if by_file:
            self.write(Event(test, lines=by_file))


def _is_test_runner() -> bool:
    """Tells whether this Python is about to run tests, although none has begun."""
    main = getattr(sys.modules["__main__"], "__spec__", None)
    return "_pytest.config" in sys.modules or (
        main is not None and main.name == "unittest.__main__"
    )


def _is_loader_worker() -> bool:
    return sys.modules["torch"].utils.data.get_worker_info() is not None


def _all_of(callbacks: list[OnReturn]) -> OnReturn | None:
    def call_each(result: object) -> None:
        for callback in callbacks:
            callback(result)

    return call_each if callbacks else None


def _numbered(folder: Path, name: str) -> str:
    """Claims a name within a pass. If another process has it, a number is added."""
    number = 1
    while True:
        numbered = name if number == 1 else f"{name} ({number})"
        with suppress(FileExistsError):
            part_folder(folder, numbered).mkdir()
            return numbered
        number += 1
