"""Runs a script's commands as one commit has them, with the watcher in each of their Pythons."""

import os
import re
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
from ...protocol.watching import WATCH_VARIABLE, Outcome, Pass, Selection, Watch
from ...records import Failure, ScriptCase, Status, codec
from ...repo.mirror import Mirror
from ...system.files import write_text
from ...units import some
from ..cards import VISIBLE
from ..provenance import Tree
from ..workers.environment import script_variables
from ..workers.memory_guard import overuse
from .events import Observed
from .output import Value
from .process import ScriptRun, command_for, options_for, run_script_async

STARTUP = Path(__file__).resolve().parents[2] / "worker/scripts/startup.py"
_PYTEST_PLUGIN = "torchgate.worker.scripts.pytest_hooks"
_MODULES = {"pytest": "pytest", "py.test": "pytest", "torchrun": "torch.distributed.run"}
_PYTHON = re.compile(r"python[0-9.]*")
# The exit codes of pytest and unittest when tests have failed, and when there were none.
_TESTS_FAILED = 1
_NO_TESTS = 5
# The bytes that one run may add to the log, before and after that has reached its limit.
_LOG_BYTES_PER_RUN = limits.LOG_BYTES // 40  # a choice: the first 40 runs may fill it
_LOG_BYTES_PER_LATE_RUN = limits.LOG_BYTES // 600  # a case has up to 300 pairs of runs
_TAIL_LINES = 20  # of a failed command's output. A choice: room for a traceback
_REMEDY = "Run the command by hand, as the top of its log has it."


class RunFailedError(Exception):
    def __init__(self, status: Status, cause: str, remedy: str = _REMEDY) -> None:
        self.failure = Failure(status, cause, remedy=remedy)
        self.output = ""  # its last lines
        self.is_on_base = False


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
    is_used: bool = False  # so that its mirror has to be reset

    async def observe(
        self,
        kind: Pass,
        selection: Selection = Selection(),  # noqa: B008, as it is frozen
        stepping: Stepping = Stepping(),  # noqa: B008
    ) -> Observed:
        """Runs the commands once. Raises `RunFailedError` if one fails, other than by a test."""
        [observed] = await self.observe_each([kind], selection, stepping)
        return observed

    async def observe_each(
        self,
        kinds: Sequence[Pass],
        selection: Selection,
        stepping: Stepping = Stepping(),  # noqa: B008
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
        if self.mirror and self.is_used:
            self.mirror.reset()
        self.is_used = True
        self.metrics, self.seconds = {}, 0.0
        observed = Observed(Path(next(iter(watch.passes))))
        try:
            for words in self.commands:
                calls = {step.position for step in observed.steps if step.optimizer}
                stepping = replace(
                    watch.stepping, steps_before=observed.last_step, calls_before=len(calls)
                )
                run = await self._run(words, replace(watch, stepping=stepping))
                observed = Observed.read(observed.folder)
                self._note_usage(observed.usages)
                self.metrics |= run.metrics
                self.seconds += run.seconds
                if observed.has_stopped:
                    break
                self._check(run, observed)
        except RunFailedError as error:
            error.is_on_base = self.is_base
            raise
        finally:
            for file in observed.created:
                Path(file).unlink(missing_ok=True)
        return observed

    async def _run(self, words: list[str], watch: Watch) -> ScriptRun:
        order = Path(self.tree.cache, "watch.json")
        write_text(order, codec.dumps(watch))
        log = self._log_for_one_run()
        side = "the base" if self.is_base else "this tree"
        log(f"torchgate: on {side}: {shlex.join(words)}\n".encode(errors="backslashreplace"))
        variables = self._variables() | {WATCH_VARIABLE: str(order)}
        guard = _Guard(self.case, [Path(folder) for folder in watch.passes])
        command = self._resolved(words, variables["PATH"])
        return await run_script_async(
            command, self.case.timeout, variables, (log, log), self._folder, guard
        )

    def _check(self, run: ScriptRun, observed: Observed) -> None:
        """Raises unless a run succeeded, or failed only by what its tests' reports say."""
        has_failed_tests = Outcome.FAILED in map(observed.outcome, observed.reports)
        is_explained = run.exit_code == _NO_TESTS or (
            run.exit_code == _TESTS_FAILED and has_failed_tests
        )
        is_explained &= observed.has_finished and not observed.uncollected and not run.timed_out
        if not run.failure or is_explained:
            return
        cause = run.failure
        if observed.uncollected:
            file, error_text = next(iter(observed.uncollected.items()))
            cause = f"pytest can't collect `{file}`: {error_text}"
        elif not run.stderr.strip() and not run.timed_out:  # pytest tells all on its standard output
            last_line = run.stdout.strip().rpartition("\n")[2].strip("= ")
            cause = f"{cause}: {last_line}".removesuffix(": ")
        if observed.running:
            cause += f", in {some(observed.running)}"
        if run.timed_out:
            error = RunFailedError(
                Status.TIMEOUT, cause, "If it is slow, not stuck, raise its `timeout`."
            )
        elif run.stderr.startswith("can't start") and not self.case.is_optional:
            remedy = "Check the command, and that its program is installed."
            error = RunFailedError(Status.UNAVAILABLE, run.stderr.strip(), remedy)
        else:
            error = RunFailedError(Status.FAIL_TO_RUN, self._without_root(cause))
        output = f"{run.stdout.strip()}\n{run.stderr.strip()}".strip().split("\n")
        error.output = self._without_root("\n".join(output[-_TAIL_LINES:]))
        raise error

    def _log_for_one_run(self) -> Callable[[bytes], None]:
        is_full = self.log.tell() > limits.LOG_BYTES
        room = _LOG_BYTES_PER_LATE_RUN if is_full else _LOG_BYTES_PER_RUN

        def log(data: bytes) -> None:
            nonlocal room
            self.log.write(data[: max(room, 0)])
            room -= len(data)

        return log

    def _variables(self) -> dict[str, str]:
        site = Path(self.tree.cache, "site")
        call = f"runpy.run_path({str(STARTUP)!r})['watch']({str(site)!r})"
        write_text(site / "sitecustomize.py", f"import runpy\n\n{call}\n")
        case = self.case
        variables = script_variables(
            case.device, self._folder, self.tree.cache, sets_threads=case.sets_threads
        )
        if not self.mirror:  # in the user's own tree
            variables["PYTHONDONTWRITEBYTECODE"] = "1"
        if self.card is not None:
            variables[VISIBLE] = self.card
        own_programs = str(Path(self.python).parent) if os.sep in self.python else ""
        first_by_name = {"PYTHONPATH": str(site), "PATH": own_programs}
        for name, first in first_by_name.items():
            entries = [first, *variables.get(name, "").split(os.pathsep)]
            variables[name] = os.pathsep.join(filter(None, entries))
        plugins = [variables.get("PYTEST_PLUGINS"), _PYTEST_PLUGIN]
        return variables | {
            "PYTEST_PLUGINS": ",".join(filter(None, plugins)),
            "PWD": str(self._folder),
        }

    def _resolved(self, words: list[str], search_path: str) -> list[str]:
        """Returns a command with this side's Python, and with paths in this side's tree."""
        program, *arguments = words
        if sources := self._sources():
            inside_head = re.compile(rf"(?<![^=]){re.escape(sources.head)}(?=/|$)")
            arguments = [inside_head.sub(lambda _: sources.tree, word) for word in arguments]
        name = Path(program).name if self.has_other_python else program
        if _PYTHON.fullmatch(name):
            return [self.python, *arguments]
        if name in _MODULES:
            return [self.python, "-m", _MODULES[name], *arguments]
        found = shutil.which(program, path=search_path)
        if found and self.has_other_python and _is_python_script(Path(found)):
            return [self.python, found, *arguments]
        return [program, *arguments]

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

    def _without_root(self, text: str) -> str:
        return text.replace(f"{self._root}/", "")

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


def _is_python_script(file: Path) -> bool:
    with file.open("rb") as stream:
        first_line = stream.readline(1000)
    return first_line.startswith(b"#!") and b"python" in first_line
