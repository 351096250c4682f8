"""Runs a script's commands as one commit has them, with the watcher in each of their Pythons."""

import shlex
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from ... import limits
from ...protocol import Sources, Usage
from ...protocol.steps import Stepping
from ...protocol.watching import WATCH_VARIABLE, Pass, Selection, Watch
from ...records import ScriptCase, Status, codec
from ...repo.mirror import Mirror
from ...system.files import write_text
from ..cards import VISIBLE
from ..provenance import Tree
from ..workers.environment import script_variables
from ..workers.memory_guard import overuse
from . import command_line
from .events import Observed
from .failure import RunFailedError, check
from .output import Value
from .process import ScriptRun, command_for, options_for, run_script_async

# The bytes that one run may add to the log, before and after that has reached its limit.
_LOG_BYTES_PER_RUN = limits.LOG_BYTES // 40  # a choice: the first 40 runs may fill it
_LOG_BYTES_PER_LATE_RUN = limits.LOG_BYTES // 600  # a case has up to 300 pairs of runs
# glibc then zeroes new memory, so that what `torch.empty` happens to hold is never blamed.
_BLANK_MEMORY = {"MALLOC_PERTURB_": "255"}
_ALL_TESTS = Selection()
_TO_ITS_END = Stepping()


@dataclass
class ScriptSide:
    case: ScriptCase
    python: str
    tree: Tree
    root: Path  # of the repository, as the commit has it
    card: str | None  # its `CUDA_VISIBLE_DEVICES`
    log: IO[bytes]
    is_base: bool = False
    has_other_python: bool = False  # than the working tree's side
    mirror: Mirror | None = None  # where it runs, if not in the tree itself
    metrics: dict[str, Value] = field(default_factory=dict)  # that its last run printed
    seconds: float = 0.0  # that its last run took
    usage: Usage | None = None  # of all its runs, with paths in the tree itself

    async def observe(
        self,
        kind: Pass,
        selection: Selection = _ALL_TESTS,
        stepping: Stepping = _TO_ITS_END,
    ) -> Observed:
        """Runs the commands once. Raises `RunFailedError` if one fails, other than by a test."""
        [observed] = await self.observe_each([kind], selection, stepping)
        return observed

    async def observe_each(
        self,
        kinds: Sequence[Pass],
        selection: Selection,
        stepping: Stepping = _TO_ITS_END,
    ) -> list[Observed]:
        """Makes several passes, in as few runs as the command allows."""
        cache = Path(self.tree.cache)
        cache.mkdir(parents=True, exist_ok=True)
        pending = {tempfile.mkdtemp(prefix="pass-", dir=cache): kind for kind in kinds}
        found = []
        while pending:
            first, *others = pending
            passes = pending if len(self.commands) == 1 else {first: pending[first]}
            watch = Watch(
                str(self._root),
                self._sources(),
                passes,
                selection,
                self.is_base,
                time.time(),
                stepping,
            )
            found.append(await self._run_commands(watch))
            del pending[first]
            for folder in others:
                if (observed := Observed.read(Path(folder))).has_finished:
                    found.append(observed)
                    del pending[folder]
        return found

    @property
    def commands(self) -> list[list[str]]:
        case = self.case
        if case.script:
            return [command_for("python", case.script, case.params)]
        return [[*words, *options_for(case.params)] for words in case.commands]

    async def _run_commands(self, watch: Watch) -> Observed:
        if self.mirror:
            self.mirror.prepare()
        self.metrics, self.seconds = {}, 0.0
        observed = Observed(Path(next(iter(watch.passes))))
        try:
            for index, words in enumerate(self.commands):
                stepping = observed.continued(replace(watch.stepping, command=index))
                run = await self._run(words, replace(watch, stepping=stepping))
                observed = Observed.read(observed.folder)
                self._note_usage(observed.usages)
                self.metrics |= run.metrics
                self.seconds += run.seconds
                if observed.has_stopped:
                    break
                check(run, observed, watch.tree, is_optional=self.case.is_optional)
        except RunFailedError as error:
            error.is_on_base = self.is_base
            raise
        finally:
            for path in map(Path, observed.created):
                if path.is_dir():
                    shutil.rmtree(path)
                path.unlink(missing_ok=True)
        return observed

    async def _run(self, words: list[str], watch: Watch) -> ScriptRun:
        order = Path(self.tree.cache, "watch.json")
        write_text(order, codec.dumps(watch))
        log = self._log_for_one_run()
        side = "the base" if self.is_base else "this tree"
        log(f"torchgate: on {side}: {shlex.join(words)}\n".encode(errors="backslashreplace"))
        given, words = command_line.split_off_variables(
            command_line.in_own_tree(words, watch.sources)
        )
        variables = self._variables(given) | {WATCH_VARIABLE: str(order)}
        command = command_line.with_python(
            words, self.python, variables["PATH"], is_other=self.has_other_python
        )
        if watch.selection.only is not None:
            variables = _BLANK_MEMORY | variables
        guard = _Guard(self.case, [Path(folder) for folder in watch.passes])
        return await run_script_async(
            command, self.case.timeout, variables, (log, log), self._folder, guard
        )

    def _log_for_one_run(self) -> Callable[[bytes], None]:
        is_full = self.log.tell() > limits.LOG_BYTES
        room = _LOG_BYTES_PER_LATE_RUN if is_full else _LOG_BYTES_PER_RUN

        def log(data: bytes) -> None:
            nonlocal room
            self.log.write(data[: max(room, 0)])
            room -= len(data)

        return log

    def _variables(self, given: dict[str, str]) -> dict[str, str]:
        """Returns the environment of a command that sets the variables `given` itself."""
        case, cache = self.case, self.tree.cache
        variables = script_variables(
            case.device, self._folder, cache, sets_threads=case.sets_threads
        )
        if not self.mirror:  # in the user's own tree
            variables["PYTHONDONTWRITEBYTECODE"] = "1"
        if self.card is not None:
            variables[VISIBLE] = self.card
        variables |= {"PWD": str(self._folder), **given}
        return command_line.with_watcher(variables, self.python, Path(cache))

    @property
    def _root(self) -> Path:
        return self.mirror.root if self.mirror else self.root

    @property
    def _folder(self) -> Path:
        return self._root / Path(self.tree.folder).relative_to(self.root)

    def _sources(self) -> Sources | None:
        if not self.mirror:
            return self.tree.sources
        sources = self.tree.sources or Sources(str(self.root), str(self.root), (), {})
        return replace(sources, tree=str(self.mirror.root))

    def _note_usage(self, usages: Sequence[Usage]) -> None:
        def in_tree(path: str) -> str:
            is_mirrored = Path(path).is_relative_to(self._root)
            return str(self.root / Path(path).relative_to(self._root)) if is_mirrored else path

        for usage in usages:
            known = self.usage or Usage((), sets_variables=False)
            packages = {name: in_tree(path) for name, path in usage.packages.items()}
            self.usage = replace(
                known,
                packages=packages | known.packages,
                files=tuple({*known.files, *map(in_tree, usage.files)}),
                foreign=known.foreign or usage.foreign,
            )


class _Guard:
    """Ends a run that holds too much memory, and has its time limit start again with each test."""

    def __init__(self, case: ScriptCase, folders: Sequence[Path]) -> None:
        self._case = case
        self._folders = folders
        self._written = 0
        self._since = time.monotonic()

    def __call__(self, pid: int) -> float:
        """Returns when the run last made progress."""
        if failure := overuse(pid, self._case.memory_limit):
            raise RunFailedError(Status.OOM, failure.cause)
        if self._case.runs_tests:
            files = [file for folder in self._folders for file in folder.glob("*.events")]
            written = sum(file.stat().st_size for file in files)
            if written != self._written:
                self._written, self._since = written, time.monotonic()
        return self._since
