"""Two pull requests that look alike, in a scratch repository. One of them breaks the model."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

TORCHGATE = Path(sys.executable).with_name("torchgate")
HERE = Path(__file__).parent

COMPARE = "compare --base main -- pytest -q"
BY_HAND = "scores.softmax(-1) @ v"
FUSED = "nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=visible)"
WITHOUT_ITS_MASK = "nn.functional.scaled_dot_product_attention(q, k, v)"


def step(folder, story, command, expected_exit_code):
    print(f"\n=== {story}\n$ torchgate {command}", flush=True)
    exit_code = subprocess.run([TORCHGATE, *command.split()], cwd=folder, check=False).returncode
    print(f"(exit code {exit_code})", flush=True)
    if exit_code != expected_exit_code:
        sys.exit(f"The demo expected exit code {expected_exit_code}.")
    return json.loads((folder / "torchgate-out/results.json").read_text())["cases"][0]


def commit(folder):
    git = ["git", "-c", "user.name=demo", "-c", "user.email=demo@example.com"]
    for words in (["init", "--initial-branch=main"], ["add", "--all"], ["commit", "-m", "A GPT"]):
        subprocess.run([*git, *words], cwd=folder, check=True, capture_output=True)


def change(folder, attention):
    lines = (HERE / "../gpt/models.py").read_text().replace(BY_HAND, attention).splitlines(True)
    (folder / "models.py").write_text("".join(line for line in lines if "scores =" not in line))


def main(folder):
    shutil.copy(HERE / "../gpt/models.py", folder)
    shutil.copy(HERE / "test_gpt.py", folder)
    commit(folder)

    change(folder, FUSED)
    case = step(folder, "A pull request fuses the attention.", COMPARE, 0)
    if case["results"] != "rounding only":
        sys.exit(f"The demo expected rounding only, and got {case['results']}.")

    change(folder, WITHOUT_ITS_MASK)
    case = step(folder, "Another loses the mask, and the tests still pass.", COMPARE, 1)
    if "`Attention.forward`" not in case["findings"][0]["message"]:
        sys.exit("The demo expected the attention to be named.")
    print("\nThe gate passed the refactor, and named the function that the other change broke.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
