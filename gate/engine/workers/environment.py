"""The Python and the environment variables that a device's workers get."""

import os
import subprocess
import sys
from pathlib import Path

from ...records import Device
from ...system.modules import import_roots

# A model has no business with the job's tokens, or with the files that steer later steps.
_WITHHELD = {
    "GITHUB_TOKEN",
    "GITHUB_ENV",
    "GITHUB_OUTPUT",
    "GITHUB_PATH",
    "GITHUB_STATE",
    "GITHUB_STEP_SUMMARY",
}
_WITHHELD_PREFIXES = ("ACTIONS_", "INPUT_GITHUB")
_THREAD_COUNTS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PJRT_NPROC")

ANSWER_SECONDS = 60  # a choice: far more than a Python needs to start, so only a hang reaches it

# Some miscompiles only show with caches on, and a remote one would not be empty.
_COMPILE_CACHES = {
    "TORCHINDUCTOR_FORCE_DISABLE_CACHES": "0",
    "TORCH_COMPILE_FORCE_DISABLE_CACHES": "0",
    "TORCHINDUCTOR_FX_GRAPH_CACHE": "1",
    "TORCHINDUCTOR_AUTOGRAD_CACHE": "1",
    "TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE": "0",
    "TORCHINDUCTOR_AUTOGRAD_REMOTE_CACHE": "0",
}

# By the luck of its heap's layout, glibc may hand a model's temporaries back to the kernel after
# each call, which can make the same code five times slower.
_STEADY_HEAP = {
    "MALLOC_MMAP_THRESHOLD_": str(2**25),  # blocks under 32 MiB, glibc's limit, use the heap
    "MALLOC_TRIM_THRESHOLD_": str(2**40),  # in effect, the heap never shrinks
}

# The user's environment may override these.
_DEFAULTS = {
    "PYTHONHASHSEED": "0",
    "KINETO_LOG_LEVEL": "6",  # keeps the profiler out of the logs
    **_STEADY_HEAP,
}
# A log must be complete after a kill, and take any text.
_OUTPUT = {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8:backslashreplace"}


def locate_python(name: str, folder: Path) -> str:
    """Makes a Python's path relative to the folder. A bare name is left for `PATH` to find."""
    if "/" not in name:
        return name
    # Not resolved: a virtual environment's Python is a link, and only works as that link.
    return str(folder / Path(name).expanduser())


def default_python(device: str, on_command_line: str | None) -> str:
    """Returns the Python of a device that names none. The container image sets the variables."""
    name = (
        os.environ.get(f"TORCHGATE_{device.upper()}_PYTHON")
        or on_command_line
        or os.environ.get("TORCHGATE_PYTHON")
        or sys.executable
    )
    return locate_python(name, Path.cwd())


def python_for(device: Device, folder: Path, on_command_line: str | None) -> str:
    if device.python:
        return locate_python(device.python, folder)
    return default_python(device.name, on_command_line)


def base_python_for(
    device: Device, folder: Path, python: str | None, base_python: str | None
) -> str:
    """Returns the base's Python. `--base-python` replaces any but one that the spec names."""
    if device.base_python:
        return locate_python(device.base_python, folder)
    if base_python and not device.python:
        return locate_python(base_python, Path.cwd())
    return python_for(device, folder, python)


def installed_packages(python: str) -> str:
    """Returns a text that changes with a Python's version or packages, without importing any."""
    code = (
        "import glob, os, sys; print(sys.version, sorted(os.path.basename(found) for entry in "
        "sys.path for found in glob.glob(glob.escape(entry) + '/*-info')))"
    )
    try:
        done = subprocess.run(
            [python, "-c", code],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
            cwd="/",
            timeout=ANSWER_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return os.fsdecode(done.stdout)


def inherited_variables() -> dict[str, str]:
    """Returns this process's environment, without what the user's code must not see."""
    return {
        name: value
        for name, value in os.environ.items()
        if name not in _WITHHELD and not name.startswith(_WITHHELD_PREFIXES)
    }


def variables_for(threads: int) -> dict[str, str]:
    """Returns the environment of a fork server whose workers use so many threads."""
    inherited = inherited_variables()
    if search_path := inherited.get("PYTHONPATH"):  # workers run in another folder
        entries = (str(Path(entry).absolute()) for entry in search_path.split(os.pathsep))
        inherited["PYTHONPATH"] = os.pathsep.join(entries)
    thread_counts = dict.fromkeys(_THREAD_COUNTS, str(threads))
    return _DEFAULTS | inherited | thread_counts | _COMPILE_CACHES | _OUTPUT


def script_variables(
    device: Device, folder: Path, cache: str, *, sets_threads: bool = True
) -> dict[str, str]:
    """Returns a script's environment: a fork server's, and what a worker sets for itself."""
    variables = variables_for(device.threads)
    if not sets_threads:
        inherited = inherited_variables()
        variables = {name: value for name, value in variables.items() if name not in _THREAD_COUNTS}
        variables |= {name: inherited[name] for name in _THREAD_COUNTS if name in inherited}
    search_path = [str(root) for root in import_roots(folder) if root.is_dir()]
    if variables.get("PYTHONPATH"):
        search_path.append(variables["PYTHONPATH"])
    variables["PYTHONPATH"] = os.pathsep.join(search_path)
    if device.pjrt_device:
        variables["PJRT_DEVICE"] = device.pjrt_device
    return variables | {"TORCHINDUCTOR_CACHE_DIR": cache}
