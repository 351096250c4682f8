"""Starts the watcher. A `sitecustomize.py` on `PYTHONPATH` runs this in each Python of a command.

With arguments, it examines recordings instead: `startup.py EXAMINATION ANSWERS`. A command may use
any Python, so this file avoids recent syntax.
"""

import importlib
import importlib.util
import runpy
import sys
from pathlib import Path

_HERE = Path(__file__).resolve().parent


def watch(site_folder: str) -> None:
    """Starts the watcher, and then any `sitecustomize` that the one in `site_folder` hides."""
    sys.path[:] = [entry for entry in sys.path if entry != site_folder]
    if _import_torchgate():
        importlib.import_module("torchgate.worker.scripts.watcher").start()
    ours = sys.modules.pop("sitecustomize")
    if importlib.util.find_spec("sitecustomize"):
        importlib.import_module("sitecustomize")
    else:
        sys.modules["sitecustomize"] = ours


def _import_torchgate() -> bool:
    """Imports torchgate by its path. Returns False if this Python is too old for it."""
    boot = runpy.run_path(str(_HERE.parent / "process" / "boot.py"))
    if sys.version_info < boot["OLDEST_PYTHON"]:
        return False
    boot["import_package"](_HERE.parents[1])
    # Or pytest warns that it can't rewrite a plugin, which a project may have made an error.
    sys.modules[boot["PACKAGE"]].__doc__ = "PYTEST_DONT_REWRITE"
    return True


if __name__ == "__main__":
    # Python puts a script's folder on the path, where our files would shadow other modules.
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != _HERE]
    _import_torchgate()
    importlib.import_module("torchgate.worker.scripts.examine").main(*sys.argv[1:])
