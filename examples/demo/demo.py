"""Shows a passing run and then a caught regression, in a scratch copy of this folder."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

TORCHGATE = Path(sys.executable).with_name("torchgate")

GOOD = "        hidden = self.norm(items)\n"
INNOCENT_LOOKING = (
    GOOD + "        if hidden.isnan().any():\n            raise ValueError('bad items')\n"
)


def step(folder, story, command, expected_exit_code):
    print(f"\n=== {story}\n$ torchgate {command}", flush=True)
    exit_code = subprocess.run([TORCHGATE, command], cwd=folder, check=False).returncode
    print(f"(exit code {exit_code})", flush=True)
    if exit_code != expected_exit_code:
        sys.exit(f"The demo expected exit code {expected_exit_code}.")


def main(folder):
    for name in ("models.py", "torchgate.yaml"):
        shutil.copy(Path(__file__).with_name(name), folder)
    step(folder, "The first run has no baseline to compare with, so it can't pass.", "run", 3)
    step(folder, "Accepting that run writes the baseline.", "accept", 0)
    step(folder, "Unchanged code passes.", "run", 0)

    models = folder / "models.py"
    models.write_text(models.read_text().replace(GOOD, INNOCENT_LOOKING))
    step(folder, "Someone adds a NaN check to the ranker, which splits its graph.", "run", 1)

    cases = json.loads((folder / "torchgate-out" / "results.json").read_text())["cases"]
    caught = {(c["name"], f["kind"]) for c in cases for f in c["findings"] if f["blocking"]}
    if ("ranker", "graph_breaks") not in caught or {name for name, _ in caught} != {"ranker"}:
        sys.exit(f"The demo expected the ranker's graph break alone, and got {sorted(caught)}.")
    print("\nThe gate passed the good code, and caught the regression.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
