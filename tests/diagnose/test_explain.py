"""`explain`, with faults planted at each stage."""

import json
import re
import subprocess
import sys

import pytest

from support import REPOSITORY

MODELS = """
    import torch
    from torch import nn

    class Faulty(nn.Module):
        def forward(self, x, *, gain):
            return x * gain * (1.01 if torch.compiler.is_compiling() else 1)

    class Block(nn.Module):
        def __init__(self, is_faulty):
            super().__init__()
            self.linear = nn.Linear(4, 4)
            self.scale = Faulty() if is_faulty else None

        def forward(self, x):
            x = self.linear(x)
            return self.scale(x, gain=3.0) if self.scale else x

    def buried():
        return nn.Sequential(Block(False), Block(True), Block(False)), torch.randn(2, 4)

    class Glued(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(4, 4)

        def forward(self, x):
            return torch.ops.planted.double(self.linear(x))

    # Only AOTAutograd looks inside a composite operator, where it finds other arithmetic.
    library = torch.library.Library("planted", "DEF")
    library.define("double(Tensor x) -> Tensor")
    twice = lambda x: x * (2.1 if "Functional" in type(x).__name__ else 2)
    library.impl("double", twice, "CompositeImplicitAutograd")

    def glued():
        return Glued(), torch.randn(2, 4)

    @torch._dynamo.register_backend
    def sloppy(graph, inputs):
        return lambda *args: [output * 1.01 for output in graph(*args)]

    def healthy():
        return nn.Sequential(nn.Linear(4, 4), nn.Tanh()), torch.randn(2, 4)
"""
SPEC = """
    devices:
      cpu:
        backends:
          eager: {}
          aot_eager: {}
          sloppy: {use: sloppy}
          traced: {use: onnxruntime, exporter: torchscript}
    models:
      buried: {factory: "models.py:buried", backends: aot_eager}
      glued: {factory: "models.py:glued", backends: aot_eager}
      innocent: {factory: "models.py:healthy", backends: sloppy}
      baked: {factory: "faults.py:onnx_baked_branch", backends: traced}
      healthy: {factory: "models.py:healthy", backends: eager}
"""


@pytest.fixture(scope="module")
def work(shared_project):
    shared_project.write("models.py", MODELS)
    shared_project.write("faults.py", (REPOSITORY / "benchmarks/correctness/faults.py").read_text())
    shared_project.write("torchgate.yaml", SPEC)
    shared_project.commit()
    return shared_project


def test_a_run_names_each_faults_stage(work):
    run = work.torchgate("run", "--only=*/aot_eager/*", "--only=innocent", "--only=baked")
    assert {case["name"]: case["measurement"]["culprit"] for case in run.results["cases"]} == {
        "buried": "Dynamo's capture",
        "glued": "AOTAutograd",
        "innocent": "`sloppy`",
        "baked": "the exporter",
    }
    summary = work.read("torchgate-out/summary.md")
    assert "The stage that introduces it: AOTAutograd." in summary
    assert "torchgate explain glued/cpu/aot_eager/inference/default" in summary


def test_the_smallest_submodule_is_named_and_its_script_stands_alone(work, tmp_path):
    outcome = work.torchgate("explain", "buried")
    assert outcome.exit_code == 1
    assert "Submodule:  1.scale (Faulty), at models.py:5" in outcome.output
    script = work.folder / re.search(r"Script: +(\S+) shows the fault", outcome.output)[1]
    assert "gate" not in re.findall(r"import (\w+)", script.read_text())
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "MISMATCH: call 1, output 0 is off" in done.stdout


def test_a_fault_between_the_submodules_needs_the_whole_graph(work):
    output = work.torchgate("explain", "glued").output
    assert "the fault needs the whole graph" in output and "repro.py shows the fault" in output


def test_a_slowdown_gets_both_profiles_and_their_traces(work):
    work.edit("models.py", "nn.Tanh())", "nn.Tanh(), nn.Softmax(-1))")
    outcome = work.torchgate("explain", "healthy", "--base=HEAD")
    assert outcome.exit_code == 1 and "results changed" in outcome.output
    assert re.search(r"aten::softmax +0.000 +1 ", outcome.output), outcome.output
    for side, has_softmax in (("base", False), ("candidate", True)):
        [trace] = work.folder.glob(f"torchgate-out/explain/healthy*/{side}.trace.json")
        names = {event.get("name") for event in json.loads(trace.read_text())["traceEvents"]}
        assert "aten::tanh" in names and ("aten::softmax" in names) == has_softmax


def test_a_pattern_must_name_one_case(work):
    outcome = work.torchgate("explain", "b*")
    assert outcome.exit_code == 2 and "matches 2 cases" in outcome.output
