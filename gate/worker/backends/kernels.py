"""Built kernels that carry over between runs.

They are named by a hash of their source and compiler flags, so a stale one is never picked. The
cached graphs are not kept: their keys miss the lowerings and passes that a project registers.
"""

import os
import shutil
from pathlib import Path

from ...protocol import Job, built_kernels
from ...records import Environment
from ...system.files import digest, write_bytes


class KeptKernels:
    def __init__(self, job: Job, environment: Environment) -> None:
        """Puts them into the case's cache."""
        assert job.kernels
        # That hash covers neither torch's headers nor the processor.
        self._folder = Path(job.kernels, digest(environment)[:16])
        self._cache = Path(job.cache)
        self.is_warm = any(path.is_file() for path in self._folder.rglob("*"))
        os.environ["TRITON_CACHE_DIR"] = str(self._folder / "triton")
        for name in built_kernels(self._folder):
            (self._cache / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(self._folder / name, self._cache / name)

    def update(self) -> None:
        """Keeps only those that were asked for, whose source has been written beside them."""
        for name in built_kernels(self._cache):
            if not (self._cache / name).with_suffix(".cpp").exists():
                (self._folder / name).unlink(missing_ok=True)
            elif not (self._folder / name).exists():
                write_bytes(self._folder / name, (self._cache / name).read_bytes())
