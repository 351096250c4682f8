"""Runs a user's script on its own tree's code, and notes which files and packages it uses.

Usage: `guarded.py SOURCES [-m] SCRIPT ...`. SOURCES is a JSON file of a `protocol.Sources`, or of
null where there is only one tree. What was used is written beside it, with the suffix `.used`.
A script may use any Python, so this file avoids recent syntax.
"""

import atexit
import importlib
import json
import os
import runpy
import sys
from pathlib import Path


def main(sources_file: str, *command: str) -> None:
    # This file runs as a script, so it reaches the rest of torchgate by path.
    boot = runpy.run_path(str(Path(__file__).with_name("boot.py")))
    if sys.version_info < boot["OLDEST_PYTHON"]:
        os.execv(sys.executable, [sys.executable, *command])  # too old to guard, so it just runs
    boot["import_package"](Path(__file__).resolve().parents[2])

    # The script gets the arguments and the import path that Python itself would give it.
    is_module = command[0] == "-m"
    if is_module:
        sys.argv[:] = command[1:]
        import_root = Path.cwd()
    else:
        sys.argv[:] = command
        import_root = Path(command[0]).resolve().parent
    _guard_and_track(boot["PACKAGE"], Path(sources_file), import_root)

    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")


def _guard_and_track(package: str, sources_file: Path, import_root: Path) -> None:
    """Steers imports to the script's own tree, and has what it used written as Python exits."""
    codec = importlib.import_module(f"{package}.records.codec")
    protocol = importlib.import_module(f"{package}.protocol")
    built = importlib.import_module(f"{package}.worker.process.built")
    sources = importlib.import_module(f"{package}.worker.process.sources")
    usage = importlib.import_module(f"{package}.worker.process.usage")
    sys.path.insert(0, str(import_root))  # after our imports, which its files could shadow

    built.install_built_finders()
    guard = None
    given = json.loads(sources_file.read_text())
    if given:
        guard = sources.SourceGuard.install(codec.decode(protocol.Sources, given))
    tracker = usage.Tracker.install()

    def write_usage() -> None:
        used = tracker.usage()
        if guard:
            used = guard.checked(used)
        sources_file.with_suffix(".used").write_text(codec.dumps(used))

    atexit.register(write_usage)


if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    # Python puts a script's folder on the path, where our files would shadow the user's modules.
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    main(*sys.argv[1:])
