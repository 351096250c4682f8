"""Each backend's latency against a plain loop over the same artifact. Needs `make setup-xla`."""

import shutil
from pathlib import Path

from harness import heading, row, run_parts, scratch_project
from turns import against_plain

from torchgate.protocol import artifact_folder

HERE = Path(__file__).resolve().parent
DEVICES = {
    "cpu": {"backends": ["eager", "inductor", "export", "aotinductor", "onnxruntime"]},
    "xla": {"backends": ["lazy", "openxla"], "python": str(HERE / "../../.venv-xla/bin/python")},
}
TURNS = 15


def plain(job):
    return [HERE / "plain.py", job.case.backend.use, artifact_folder(job.cache)]


def agreement():
    heading("Backend", "torchgate", "Plain loop", "Ratio")
    agrees = True
    with scratch_project() as project:
        shutil.copy(HERE / "models.py", project.folder)
        models = {"m": {"factory": "models.py:make"}}
        project.write("torchgate.yaml", {"devices": DEVICES, "models": models})
        for case, ours, theirs, ratio in against_plain(project.folder, plain, TURNS):
            row(case.backend.name, f"{ours:.2f} ms", f"{theirs:.2f} ms", f"{ratio:.3f}")
            agrees &= abs(ratio - 1) <= 0.1
    return agrees


if __name__ == "__main__":
    run_parts(agreement)
