"""What only ONNX Runtime has: providers, opsets, and the user's own file."""

import pytest
import torch

from support import REPOSITORY

MODELS = """
    import torch

    class Pair(torch.nn.Module):
        def __init__(self, gain):
            super().__init__()
            self.gain = gain

        def forward(self, x, y):
            return {"sum": x + y * self.gain, "difference": x - y}

    def pair(gain=1.0):
        return Pair(gain), {"y": torch.randn(3), "x": torch.randn(3)}

    def ragged():
        return torch.nn.Tanh(), [(torch.ones(2),), (torch.ones(3),)]

    def branching():
        return (lambda x: x + 1 if x.sum() > 0 else x), torch.ones(2)
"""
SPEC = """
    devices:
      cpu:
        backends:
          onnxruntime: {}
          traced: {use: onnxruntime, exporter: torchscript, keep: true}
          absent: {use: onnxruntime, exporter: torchscript, providers: CUDAExecutionProvider}
          idle: {use: onnxruntime, exporter: torchscript, providers: AzureExecutionProvider}
          ancient: {use: onnxruntime, opset: 7}
    models:
      pair: &pair
        {factory: "models.py:pair", checks: correctness, backends: [traced, absent, idle, ancient]}
      own: {factory: "models.py:pair", backends: onnxruntime, onnx_file: own.onnx}
      stale: {<<: *pair, backends: onnxruntime, onnx_file: own.onnx, params: {gain: 1.1}}
      foreign: {factory: "models.py:branching", backends: onnxruntime, onnx_file: own.onnx}
      ragged: {factory: "models.py:ragged", backends: onnxruntime}
      branching: {factory: "models.py:branching", backends: onnxruntime}
      baked: {factory: "faults.py:onnx_baked_branch", backends: traced}
"""


class Shuffled(torch.nn.Module):
    def forward(self, x, y):
        return x - y, x + y


@pytest.fixture(scope="module")
def run(shared_project):
    shared_project.write("models.py", MODELS)
    shared_project.write("faults.py", (REPOSITORY / "benchmarks/correctness/faults.py").read_text())
    shared_project.write("torchgate.yaml", SPEC)
    names = {"input_names": ["x", "y"], "output_names": ["difference", "sum"]}
    inputs, file = (torch.ones(3), torch.ones(3)), shared_project.folder / "own.onnx"
    torch.onnx.export(Shuffled().eval(), inputs, file, verbose=False, **names)
    return shared_project.torchgate("run")


def pair(backend):
    return f"pair/cpu/{backend}/inference/default"


def test_the_users_file_is_matched_by_names_and_timed(run):
    assert run.case("own")["verdict"] == "pass" and run.case("own")["metrics"]["speedup"]


@pytest.mark.parametrize(
    ("name", "status", "cause"),
    [
        ("stale", "fail_accuracy", "`output.sum` in call 1"),
        ("foreign", "fail_to_run", "takes `x`, `y`, but the sample has `x`"),
        ("baked", "fail_accuracy", "`output` in call 2"),
        ("ragged", "fail_to_run", "(2) in sample 1 and torch.float32 (3) in sample 2"),
        ("branching", "fail_to_run", "data-dependent"),
        (pair("absent"), "not_compiled", "this build lacks `CUDAExecutionProvider`"),
        (pair("idle"), "not_compiled", "no operator ran on `AzureExecutionProvider`"),
        (pair("ancient"), "fail_to_run", "can't convert this to 7"),
    ],
)
def test_a_fault_has_its_status_and_cause(run, name, status, cause):
    assert (run.case(name)["status"], run.case(name)["verdict"]) == (status, "fail")
    assert cause in run.message(name)


def test_the_model_is_kept_on_request_and_exporting_counts_as_compiling(run, shared_project):
    case = run.case(pair("traced"))
    assert case["verdict"] == "pass" and case["metrics"]["compilation_latency"] is not None
    kept = shared_project.folder / "torchgate-out" / case["measurement"]["artifact"]
    assert (kept / "model.onnx").exists()


def test_the_summary_has_a_grid_of_models_against_backends(run, shared_project):
    summary = shared_project.read("torchgate-out/summary.md")
    assert "| Model | `cpu/absent` | `cpu/ancient` | `cpu/idle` | `cpu/onnxruntime` |" in summary
    assert (
        "| `pair inference` | ❌ not_compiled | ❌ fail_to_run | ❌ not_compiled |  | ✅ |"
        in summary
    )
