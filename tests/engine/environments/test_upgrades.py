"""An upgrade and a changed kernel, judged on real models: by pip in one action, uv in the other."""

import json
import sys

import pytest

from github_runner import Job
from wheels import Venv, write_extension, write_wheel

MODELS = """
    import torch

    def make(module):
        library = __import__(module)
        gain = library.gain() if module == "fast" else library.GAIN
        return (lambda x: x * gain), torch.ones(4)
"""
SPEC = """
    devices: {cpu: {backends: eager}}
    models:
      m: {factory: "models.py:make", checks: correctness, params: {module: [lib, calm, fast]}}
    scripts: {s: {script: show.py, metrics: {gain: {better: lower}}}}
"""


@pytest.mark.parametrize("action", ["container", "native"])
def test_an_upgrade_blocks_by_name_or_passes_or_is_missing_evidence(
    project, wheels, github, tmp_path, action
):
    venv = Venv(tmp_path / "venv", borrows=True)
    for version in ("1.0", "2.0"):
        write_wheel(wheels, "calm", version, {"calm.py": "GAIN = 1"})
    write_extension(project)
    project.write("models.py", MODELS)
    project.write("show.py", "print(':gain,1;')")
    project.write("torchgate.yaml", SPEC)
    project.write("requirements.txt", "lib==1.0\ncalm==1.0")
    project.commit()
    project.write("requirements.txt", "lib==2.0\ncalm==2.0")
    project.edit("csrc/kernel.cpp", "1.0", "2.0")

    def gate(only, install=""):
        inputs = {"base": "HEAD", "python": venv.python, "only": only}
        job = Job(project, github, tmp_path / "temp", TORCHGATE_PYTHON=venv.python)
        if action == "native":
            return job.native(controller=sys.prefix, **inputs)
        return job.container(install=install, **inputs)

    if action == "native":
        venv.install("--requirement=requirements.txt", "--editable=.", cwd=project.folder)
    step = gate("m", "--no-build-isolation --requirement requirements.txt .")
    cases = json.loads(project.read("torchgate-out/results.json"))["cases"]
    answers = {case["id"].partition("/")[0]: case["results"] for case in cases}
    assert (step.exit_code, answers) == (
        1,
        {"m[module=lib]": "changed", "m[module=fast]": "changed", "m[module=calm]": "identical"},
    ), step.log
    suspects = "calm 1.0 → 2.0, lib 1.0 → 2.0 or the edit to `csrc/kernel.cpp`"
    assert f"{suspects} changed results by" in step.log and "lib 1.0 → 2.0" in step.summary
    assert "seen to read it" not in step.summary

    project.write("requirements.txt", "lib==0.5\ncalm==2.0")
    project.commit()
    project.write("requirements.txt", "lib==2.0\ncalm==2.0")
    step = gate("s")
    assert step.exit_code == 3 and "the base's `requirements.txt` asks for" in step.summary
