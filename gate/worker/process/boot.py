"""Starts a fork server or a lone worker, in a Python that may be too old or lack torch."""

import gc
import importlib
import importlib.util
import re
import sys
from pathlib import Path

PACKAGE = "torchgate"
OLDEST_PYTHON = (3, 10)
OLDEST_TORCH = (2, 9)


def check_versions() -> None:
    python = sys.executable
    if sys.version_info < OLDEST_PYTHON:
        needed = ".".join(map(str, OLDEST_PYTHON))
        sys.exit(f"{python} is Python {sys.version.split()[0]}. Use Python {needed} or newer.")
    try:
        import numpy  # noqa: F401
        import torch
    except ImportError as error:
        sys.exit(f"{error}. Install it with `{python} -m pip install torch numpy`.")
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < OLDEST_TORCH:
        needed = ".".join(map(str, OLDEST_TORCH))
        sys.exit(
            f"torch {torch.__version__} in {python} is too old: torchgate needs {needed} or newer. "
            "Upgrade it, or point the device's `python` key at another environment."
        )


def import_package(folder: Path) -> None:
    """Imports torchgate by its path, since the workers' Python need not have it installed."""
    spec = importlib.util.spec_from_file_location(PACKAGE, folder / "__init__.py")
    assert spec and spec.loader
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[PACKAGE])


if __name__ == "__main__":
    gc.disable()  # until a worker starts: collections take a fifth of torch's import
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    check_versions()
    import_package(here.parents[1])
    server = importlib.import_module(f"{PACKAGE}.worker.process.server")
    descriptor = int(sys.argv.pop())
    if len(sys.argv) > 1:
        server.work_afresh(sys.argv.pop(), descriptor)
    server.serve(descriptor)
