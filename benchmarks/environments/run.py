"""The cost of the base's own environment, on a pretrained model across two real releases."""

import os
import shutil
import statistics
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from harness import heading, judged, row, run_parts, scratch_project
from uv import find_uv_bin

OLDER_TRANSFORMERS = "4.57.6"
MODEL = {
    "factory": "releases.py:build",
    "params": {"name": "sentence-transformers/all-MiniLM-L6-v2"},
    "checks": "correctness",  # a duel would add the same time to both, and hide the difference
}
ROUNDS = 3


def ready_python(folder, upgrades):
    """What a user would make by hand: the older packages, ahead of the installed ones."""
    pins = [f"{one['name']}=={one['before']}" for one in upgrades if one["before"]]
    install = [find_uv_bin(), "pip", "install", "--quiet", "--no-deps", "--compile-bytecode"]
    subprocess.run([*install, "--python", sys.executable, "--target", folder, *pins], check=True)
    python = folder / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH={folder} exec {sys.executable} "$@"\n')
    python.chmod(0o755)
    return python


def upgrade():
    with scratch_project() as project, scratch_project() as aside:
        os.environ["XDG_CACHE_HOME"] = str(aside.folder / "cache")
        os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
        shutil.copy(Path(__file__).parent.parent / "changes/releases.py", project.folder)
        spec = {"devices": {"cpu": {"backends": "eager"}}, "models": {"minilm": MODEL}}
        project.write("torchgate.yaml", spec)
        project.write("requirements.txt", f"transformers=={OLDER_TRANSFORMERS}")
        base = project.commit()
        project.write("requirements.txt", f"transformers=={version('transformers')}")

        def gate(*flags):
            cost = project.torchgate("run", "--base", base, *flags)
            [case] = project.cases()
            assert case["results"], case["findings"]
            return cost.seconds, case

        cold, case = gate()
        python = ready_python(aside.folder / "ready", case["measurement"]["duel"]["upgrades"])
        warm, ready = [], []
        for _ in range(ROUNDS):
            warm.append(gate()[0])
            seconds, by_hand = gate("--base-python", python)
            ready.append(seconds)
            assert by_hand["results"] == case["results"]

    heading("Results", "Findings")
    row(case["results"], "; ".join(finding["message"] for finding in case["findings"]))
    heading("Figure", "Measured", "Target", "", "From")
    ratio = statistics.median(one / other for one, other in zip(warm, ready, strict=True))
    times = f"{statistics.median(warm):.1f} s and {statistics.median(ready):.1f} s"
    return judged("Warm cache / ready Python", ratio, f"{times}; cold {cold:.1f} s", at_most=1.2)


if __name__ == "__main__":
    run_parts(upgrade)
