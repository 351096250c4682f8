"""What of Inductor's cache the two sides share, and what carries over between runs.

A built kernel is named by a hash of its source, so it is always safe. A compiled graph's key misses
the lowerings and passes that a project registers. So graphs are shared only by projects whose code
never mentions the compiler's insides.
"""

import fcntl
import os
import re
import shutil
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...protocol import Job, built_kernels
from ...records import Environment
from ...system.files import digest, write_bytes
from ..process.usage import project_files

_INSIDES = re.compile(
    rb"_inductor|_functorch|_decomp|_dynamo\.(?!config)|allow_in_graph"
    rb"|torch\.library|import library|custom_op"
)
_GRAPHS = ("fxgraph", "aotautograd")
_SHARED = "TORCHGATE_SHARED_CACHE"


class CompileCache:
    def __init__(self, job: Job, environment: Environment) -> None:
        """Once the model is built, so that the project's modules are loaded."""
        self._is_plain = not any(
            _INSIDES.search(Path(file).read_bytes()) for file in project_files()
        )
        self._folder = Path(job.shared_cache if job.shared_cache and self._is_plain else job.cache)
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(self._folder)
        if self._folder != Path(job.cache):
            os.environ[_SHARED] = str(self._folder)
        self.is_warm, self._kept = False, None
        if job.kernels:
            # No key covers torch's headers, the processor, or what a library registers.
            packages = sorted(
                path.name for entry in sys.path for path in Path(entry).glob("*-info")
            )
            self._kept = Path(job.kernels, digest(environment, packages)[:16])
            self.is_warm = any(path.is_file() for path in self._kept.rglob("*"))
            os.environ["TRITON_CACHE_DIR"] = str(self._kept / "triton")
            for name in self._contents(self._kept):
                with suppress(FileNotFoundError):  # the other side has just dropped it
                    _copy(self._kept / name, self._folder / name)

    def keep(self, opened: Collection[str]) -> None:
        """Only what was used: a kernel with its source beside it, and a graph that was opened."""
        for name in self._contents(self._folder) if self._kept else ():
            assert self._kept
            file, kept = self._folder / name, self._kept / name
            is_new = not kept.exists()
            if (
                file.with_suffix(".cpp").exists()
                if file.suffix == ".so"
                else is_new or str(file) in opened
            ):
                write_bytes(kept, file.read_bytes()) if is_new else None
            else:
                kept.unlink(missing_ok=True)

    def _contents(self, cache: Path) -> list[Path]:
        graphs = (
            file for name in _GRAPHS if self._is_plain for file in (cache / name).rglob("[!.]*")
        )
        return built_kernels(cache) + [file.relative_to(cache) for file in graphs if file.is_file()]


@contextmanager
def one_at_a_time(graph: str) -> Iterator[None]:
    """Of two sides with the same graph, the second waits, and then finds it in the cache."""
    if _SHARED not in os.environ:
        yield
        return
    (folder := Path(os.environ[_SHARED])).mkdir(parents=True, exist_ok=True)
    with (folder / f"{digest(graph)[:16]}.lock").open("wb") as lock:
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield
        finally:  # a compiler's process may have inherited the descriptor
            with suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_UN)


def _copy(source: Path, target: Path) -> None:
    """The other side may be doing the same."""
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        Path(shutil.copy(source, target.with_name(f".{os.getpid()}"))).replace(target)
