"""Runs a script on its own tree's code, and notes which files and packages it uses.

Usage: `guarded.py SOURCES [-m] SCRIPT ...`. SOURCES is a JSON file, which holds null where there is
only one tree. What was used is written beside it.
"""

import atexit
import importlib
import json
import os
import runpy
import sys
from pathlib import Path


def main(sources_file: str, *command: str) -> None:
    boot = runpy.run_path(str(Path(__file__).with_name("boot.py")))
    if sys.version_info < boot["OLDEST_PYTHON"]:  # a script may use any Python
        os.execv(sys.executable, [sys.executable, *command])
    boot["import_package"](Path(__file__).resolve().parents[2])
    codec, protocol, sources, usage = (
        importlib.import_module(f"{boot['PACKAGE']}.{name}")
        for name in ("records.codec", "protocol", "worker.process.sources", "worker.process.usage")
    )
    is_module = command[0] == "-m"
    sys.argv[:] = command[is_module:]
    sys.path.insert(0, str(Path.cwd() if is_module else Path(command[0]).resolve().parent))
    given = json.loads(Path(sources_file).read_text())
    guard = sources.SourceGuard.install(codec.decode(protocol.Sources, given)) if given else None
    tracker = usage.Tracker.install()

    @atexit.register
    def report() -> None:
        used = guard.checked(tracker.usage()) if guard else tracker.usage()
        Path(sources_file).with_suffix(".used").write_text(codec.dumps(used))

    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    main(*sys.argv[1:])
