"""The script that starts a fork server or a lone worker: `boot.py [JOB_FILE] DESCRIPTOR`.

DESCRIPTOR is an open socket to the controller. The user's Python may be too old or have no torch,
so this file avoids recent syntax, and checks both before it imports the rest.
"""

import gc
import importlib
import importlib.util
import re
import sys
from pathlib import Path

PACKAGE = "torchgate"
# The oldest versions that a worker supports.
OLDEST_PYTHON = (3, 10)
OLDEST_TORCH = (2, 9)


def check_versions() -> None:
    """Exits with advice if Python or torch is too old, or if torch or numpy is missing."""
    python = sys.executable
    if sys.version_info < OLDEST_PYTHON:
        needed = ".".join(map(str, OLDEST_PYTHON))
        sys.exit(f"{python} is Python {sys.version.split()[0]}. Use Python {needed} or newer.")
    try:
        import numpy  # noqa: F401
        import torch
    except ImportError as error:
        sys.exit(f"{error}. Install it with `{python} -m pip install torch numpy`.")
    major_and_minor = re.findall(r"\d+", torch.__version__)[:2]
    torch_version = tuple(int(number) for number in major_and_minor)
    if torch_version < OLDEST_TORCH:
        needed = ".".join(map(str, OLDEST_TORCH))
        sys.exit(
            f"torch {torch.__version__} in {python} is too old: torchgate needs {needed} or newer. "
            "Upgrade it, or point the device's `python` key at another environment."
        )


def import_package(folder: Path) -> None:
    """Imports torchgate by its path, since the workers' Python need not have it installed."""
    spec = importlib.util.spec_from_file_location(PACKAGE, folder / "__init__.py")
    assert spec and spec.loader
    package = importlib.util.module_from_spec(spec)
    sys.modules[PACKAGE] = package
    spec.loader.exec_module(package)


if __name__ == "__main__":
    gc.disable()  # until a worker starts: collections take a fifth of torch's import
    here = Path(__file__).resolve().parent
    # Python puts a script's folder on the path, where our files would shadow the user's modules.
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    check_versions()
    import_package(here.parents[1])
    server = importlib.import_module(f"{PACKAGE}.worker.process.server")
    # The arguments are removed, so that the user's code finds none in `sys.argv`.
    descriptor = int(sys.argv.pop())
    if len(sys.argv) > 1:
        job_file = sys.argv.pop()
        server.work_afresh(job_file, descriptor)
    else:
        server.serve(descriptor)
