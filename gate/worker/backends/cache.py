"""Decides what of Inductor's cache this tree and the base share, and what outlives the run.

A built kernel is named by a hash of its source, so it is always safe to reuse. A compiled graph's
key misses the lowerings and passes that a project registers. So graphs are reused only for
projects whose code never mentions the compiler's internals.
"""

import fcntl
import os
import re
import shutil
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ...protocol import Job, built_kernels
from ...records import Environment
from ...system.files import digest, write_bytes
from ..process.usage import project_files

# The names through which a project can change what a graph compiles to.
_COMPILER_INTERNALS = re.compile(
    rb"_inductor|_functorch|_decomp|_dynamo\.(?!config)|allow_in_graph"
    rb"|torch\.library|import library|custom_op"
)
# The folders of Inductor's cache in which torch keeps compiled graphs.
_GRAPH_FOLDERS = ("fxgraph", "aotautograd")
# The environment variable that names the cache, while this process shares one with the other side.
_SHARED_CACHE_VARIABLE = "TORCHGATE_SHARED_CACHE"
# A choice: 64 bits are short enough for a file's name, and still won't collide.
_DIGEST_LENGTH = 16


@dataclass(frozen=True)
class CompileCache:
    folder: Path  # the cache that Inductor uses in this run
    store: Path | None  # what outlives the run, with `--compile-cache`
    reuses_graphs: bool  # as well as kernels
    is_warm: bool  # whether an earlier run left anything in the store

    @classmethod
    def activate(cls, job: Job, environment: Environment) -> "CompileCache":
        """Points Inductor at the job's cache, and copies into it what earlier runs stored.

        Call it after the model is built, since only the modules loaded so far are searched for
        the compiler's internals.
        """
        reuses_graphs = not project_mentions_internals()
        folder = Path(job.cache)
        if job.shared_cache and reuses_graphs:
            folder = Path(job.shared_cache)
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)
        if folder != Path(job.cache):
            os.environ[_SHARED_CACHE_VARIABLE] = str(folder)
        if not job.kernels:
            return cls(folder, store=None, reuses_graphs=reuses_graphs, is_warm=False)

        store = Path(job.kernels, _store_name(environment))
        is_warm = any(path.is_file() for path in store.rglob("*"))
        os.environ["TRITON_CACHE_DIR"] = str(store / "triton")
        cache = cls(folder, store, reuses_graphs=reuses_graphs, is_warm=is_warm)
        for name in cache._reusable_files(store):
            with suppress(FileNotFoundError):  # the other side has just dropped it
                _copy_if_absent(store / name, folder / name)
        return cache

    def update_store(self, opened: Collection[str]) -> None:
        """Stores the kernels and graphs that this run used, and drops the others from the store.

        `opened` has the files that this process has read.
        """
        if self.store is None:
            return
        for name in self._reusable_files(self.folder):
            file = self.folder / name
            stored = self.store / name
            is_new = not stored.exists()
            if file.suffix == ".so":
                # Sources aren't stored, so one is there only if this run asked for the kernel.
                was_used = file.with_suffix(".cpp").exists()
            else:
                was_used = is_new or str(file) in opened
            if not was_used:
                stored.unlink(missing_ok=True)
            elif is_new:
                write_bytes(stored, file.read_bytes())

    def _reusable_files(self, cache: Path) -> list[Path]:
        """Lists the kernels in a cache, and its graphs if those are safe, relative to it."""
        names = built_kernels(cache)
        if self.reuses_graphs:
            for graph_folder in _GRAPH_FOLDERS:
                # A name that starts with a dot is a file that is still being written.
                found = (cache / graph_folder).rglob("[!.]*")
                names += [file.relative_to(cache) for file in found if file.is_file()]
        return names


@contextmanager
def one_at_a_time(graph_code: str) -> Iterator[None]:
    """Holds a lock on a graph while it is compiled into a shared cache.

    Of two sides with the same graph, the second waits, and then finds it in the cache. Where the
    file system has no locks, both compile it.
    """
    if _SHARED_CACHE_VARIABLE not in os.environ:
        yield
        return
    folder = Path(os.environ[_SHARED_CACHE_VARIABLE])
    folder.mkdir(parents=True, exist_ok=True)
    lock_file = folder / f"{digest(graph_code)[:_DIGEST_LENGTH]}.lock"
    with lock_file.open("wb") as lock:
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            # Closing isn't enough, as a compiler's process may have inherited the descriptor.
            with suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_UN)


def project_mentions_internals() -> bool:
    """Tells whether the code loaded so far may change what a graph or an operator does."""
    files = [Path(file) for file in project_files()]
    if cache := os.environ.get("TORCHINDUCTOR_CACHE_DIR"):  # which holds Inductor's own modules
        files = [file for file in files if not file.is_relative_to(cache)]
    return any(_COMPILER_INTERNALS.search(file.read_bytes()) for file in files)


def _store_name(environment: Environment) -> str:
    """Returns a digest of the machine and the installed packages.

    Inductor's own keys don't cover torch's headers, the processor, or what a library registers.
    """
    packages: list[str] = []
    for entry in sys.path:
        packages += [path.name for path in Path(entry).glob("*-info")]  # named with versions
    return digest(environment, sorted(packages))[:_DIGEST_LENGTH]


def _copy_if_absent(source: Path, target: Path) -> None:
    """Copies through a temporary file, since the other side may be copying the same one."""
    if target.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{os.getpid()}")
    shutil.copy(source, temporary)
    temporary.replace(target)
