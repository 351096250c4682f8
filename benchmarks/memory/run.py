"""The peak memory of all of a run's processes, as a multiple of the model's weights.

The large model fills 40% of this machine's memory, and the small one is a tenth of that. What the
same run takes with a single layer, for Python, torch and the compiler, is subtracted.
"""

import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
from harness import TORCHGATE, heading, judged, run_parts, scratch_project
from models import LAYER_BYTES

SOURCE = Path(__file__).with_name("models.py").read_text()
LARGE = 10 * round(0.04 * psutil.virtual_memory().total / LAYER_BYTES)


def held_by(root):
    """Proportional sizes count what forks share once."""
    total = 0
    with suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def peak(layers, edit):
    model = {"factory": "models.py:stack", "params": {"layers": layers}}
    with scratch_project() as project:
        project.write("models.py", SOURCE)
        project.write("torchgate.yaml", {"models": {"m": model}})
        base = ["--base", project.commit()] if edit else []
        project.write("models.py", SOURCE.replace("EDIT = None", f"EDIT = {edit!r}"))
        command, most, start = [TORCHGATE, "run", *base], 0, time.monotonic()
        with psutil.Popen(command, cwd=project.folder, stdout=subprocess.DEVNULL) as run:
            while run.poll() is None:
                most = max(most, held_by(run))
                time.sleep(0.2)
        [case] = project.cases()
    assert case["status"] == "pass" and case["verdict"] != "error", case["findings"]
    return most, f"results: {case['results']}; {time.monotonic() - start:.0f} s"


def at_size(layers):
    weights, is_met = layers * LAYER_BYTES, True
    for label, edit in (("alone", None), ("with `--base`", "rounding only")):
        (most, outcome), (least, _) = peak(layers + 1, edit), peak(1, edit)
        detail = f"{most / 1e9:.1f} GB, less {least / 1e9:.1f} GB; {outcome}"
        is_met &= judged(f"{weights / 1e9:.1f} GB, {label}", (most - least) / weights, detail, 2)
    return is_met


def small():
    return at_size(LARGE // 10)


def large():
    return at_size(LARGE)


if __name__ == "__main__":
    heading("Peak / weights", "Measured", "Target", "", "From")
    run_parts(small, large)
