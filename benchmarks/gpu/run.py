"""On a CUDA card, in under ten minutes: `run.py [start_up] [verdict] [healthy]`."""

import shutil
from pathlib import Path

import torch
from harness import heading, judged, run_parts, scratch_project
from verdict.run import against_floor
from zoo.run import gate

HERE = Path(__file__).parent
TRIVIAL = "import torch\ndef make(n):\n    return torch.nn.Tanh(), torch.ones(4)\n"
# Without a card, the same steps can be tried on the CPU.
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def start_up():
    seconds = {}
    for count in (1, 6):
        with scratch_project() as project:
            models = {"m": {"factory": "models.py:make", "params": {"n": list(range(count))}}}
            devices = {DEVICE: {"backends": "eager"}}
            project.write("models.py", TRIVIAL)
            project.write("torchgate.yaml", {"devices": devices, "models": models})
            run = project.torchgate("run", "--jobs=1")
            assert run.exit_code == 0
            seconds[count] = run.seconds
    each, detail = (seconds[6] - seconds[1]) / 5, f"after {seconds[1]:.0f} s for the first"
    return judged("Seconds for each further trivial case", each, detail, 3)


def verdict():
    with scratch_project() as project:
        shutil.copy(HERE / "models.py", project.folder)
        floor = against_floor(project, "bert", DEVICE)
        run = project.torchgate("run", "--base=HEAD")
    assert run.exit_code == 0
    return judged("`run --base` / floor", run.seconds / floor, f"the floor is {floor:.0f} s", 2)


def healthy():
    training = ["graph_net", "upsampler", "GPTNeoX"], {"mode": "training"}
    return gate([(["DistilBert"], {"dtype": "bfloat16"}), training], DEVICE)


if __name__ == "__main__":
    print(torch.cuda.get_device_name() if DEVICE == "cuda" else "No card", torch.__version__)
    heading("Figure", "Measured", "Target", "", "From")
    run_parts(start_up, verdict, healthy)
