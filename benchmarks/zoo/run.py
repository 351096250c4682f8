"""No false alarm on real architectures: `run.py [inference] [harder] [small]`. It takes hours."""

import shutil
from pathlib import Path

from harness import heading, row, run_parts, scratch_project
from zoo.models import DECODERS, ENCODERS, OTHERS, VISION

HERE = Path(__file__).parent
EVERY = [*VISION, *ENCODERS, *DECODERS, *OTHERS]
HARDER = [
    (["resnet18", "mobilenetv3_small_100", "vit_tiny_patch16_224"], {"mode": "training"}),
    (["DistilBert", "GPTNeoX", "graph_net", "upsampler"], {"mode": "training"}),
    (["resnet18", "convnext_atto"], {"mode": "training", "autocast": "bfloat16"}),
    (["resnet50", "efficientnet_b0", "convnext_atto", "Llama"], {"dtype": "bfloat16"}),
]


def gate(groups, device="cpu"):
    entry = {"factory": "models.py:build", "checks": "correctness", "timeout": 1800}
    models = {
        f"group{number}": entry | {"params": {"name": names}} | keys
        for number, (names, keys) in enumerate(groups)
    }
    with scratch_project() as project:
        shutil.copy(HERE / "models.py", project.folder)
        project.write("torchgate.yaml", {"devices": {device: {}}, "models": models})
        project.torchgate("run")
        cases = sorted(project.cases(), key=lambda case: case["id"])
    heading("Under Inductor", "Verdict", "Error", "Seconds", "Findings")
    for case in cases:
        findings = "; ".join(finding["message"][:300] for finding in case["findings"])
        error, seconds = case["metrics"]["error_max"] or 0, case["measurement"]["seconds"]
        name = case["id"].partition("=")[2].replace("]", "")
        row(name, case["verdict"], f"{error:.0e}", round(seconds), findings)
    return all(case["verdict"] == "pass" for case in cases)


def inference():
    return gate([(EVERY, {})])


def harder():
    return gate(HARDER)


def small():
    """A few minutes' worth."""
    return gate([(["resnet18", "GPTNeoX"], {}), (["graph_net", "upsampler"], {"mode": "training"})])


if __name__ == "__main__":
    run_parts(inference, harder, small, usual=2)
