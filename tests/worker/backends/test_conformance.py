"""What every backend must do. A new one gets a line in TARGETS."""

from typing import NamedTuple

import pytest

from support import XLA_PYTHON, Project, needs_cuda, needs_xla

MODELS = """
    import dataclasses
    import torch
    from torch import nn

    @dataclasses.dataclass
    class Answer:
        logits: torch.Tensor
        extras: dict

    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Embedding(16, 8), nn.Linear(8, 16)
            self.head.weight = self.embed.weight

        def forward(self, ids, *, masks, gain):
            hidden = self.embed(ids) * masks[0].unsqueeze(-1) * gain
            return Answer(self.head(hidden), {"pooled": [hidden.sum(1)], "none": None})

    def tagger():
        def call(rows):
            ids = torch.randint(16, (rows, 5))
            return {"ids": ids, "masks": [torch.rand(rows, 5)], "gain": 2.0}

        return Tagger(), [call(3), dict(reversed(call(4).items()))]

    IS_CONVERTED = []

    def wrong():
        weight = torch.randn(4)

        def model(x):
            traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
            return x * weight * (1.01 if traced or IS_CONVERTED or x.device.type != "cpu" else 1)

        return model, torch.randn(4)

    def convert(model, samples):
        def converted(*args, **kwargs):
            IS_CONVERTED.append(True)
            output = model(*args, **kwargs)
            IS_CONVERTED.clear()
            return output

        return converted

    @torch._dynamo.register_backend
    def homemade(graph, inputs, mode, options):
        assert (mode, options) == ("max-autotune", {"level": 2})
        return graph.forward
"""

SPEC = """
    devices:
      %s: {%s backends: {it: %s}}
    models:
      tagger:
        factory: models.py:tagger
        timing_budget: 1
        dynamic: {rows: {min: 2, max: 9, axes: {"*": 0}}}
      trained: {factory: "models.py:tagger", mode: [inference, training], checks: correctness}
      wrong: {factory: "models.py:wrong"}
"""


class Target(NamedTuple):
    backend: str
    device: str = "cpu"
    trains: bool = True
    sees_memory: bool = True
    sees_breaks: bool = False
    artifact: str = ""


def onnx(settings="", device="cpu"):
    return Target(f"{{use: onnxruntime, {settings}}}", device, False, False, artifact="model.onnx")


TARGETS = {
    "inductor": Target("{use: inductor, fullgraph: true}", sees_breaks=True),
    "registered": Target(
        "{use: homemade, mode: max-autotune, options: {level: 2}}", sees_breaks=True
    ),
    "export": Target("{use: export}", trains=False, artifact="model.pt2"),
    "aotinductor": Target("{use: aotinductor}", "cpu", False, False, artifact="model.pt2"),
    "onnx": onnx(),
    "onnx-torchscript": onnx("exporter: torchscript, opset: 17"),
    "convert": Target("{use: 'models.py:convert'}"),
    "lazy": Target("{use: lazy}", "xla", sees_memory=False),
    "openxla": Target("{use: openxla}", "xla", sees_memory=False, sees_breaks=True),
    "cuda-eager": Target("{use: eager}", "cuda"),
    "cuda-graphs": Target(
        "{use: inductor, mode: reduce-overhead}", "cuda", True, False, sees_breaks=True
    ),
    "cuda-aotinductor": Target("{use: aotinductor}", "cuda", False, False, artifact="model.pt2"),
}
DEVICES = {"cpu": "", "xla": f"python: {XLA_PYTHON},", "cuda": "base_device: cpu,"}
MARKS = {"cpu": (), "xla": needs_xla, "cuda": needs_cuda}


@pytest.fixture(
    scope="module",
    params=[pytest.param(t, id=name, marks=MARKS[t.device]) for name, t in TARGETS.items()],
)
def target(request):
    return request.param


@pytest.fixture(scope="module")
def place(target, tmp_path_factory):
    return Project(tmp_path_factory.mktemp("conformance"))


@pytest.fixture(scope="module")
def run(target, place):
    place.write("models.py", MODELS)
    place.write("torchgate.yaml", SPEC % (target.device, DEVICES[target.device], target.backend))
    return place.torchgate("run", "--only=tagger", "--only=wrong", "--only=*/training/*")


def test_keywords_nested_outputs_tied_weights_and_varying_shapes_pass(run):
    case = run.case("tagger")
    assert (case["verdict"], case["findings"]) == ("pass", []), run.output
    assert case["metrics"]["error_max"] < 1e-5


def test_it_is_timed_against_eager(run):
    metrics = run.case("tagger")["metrics"]
    assert metrics["speedup_low"] <= metrics["speedup"] <= metrics["speedup_high"]
    assert metrics["abs_latency"] > 0 and metrics["eager_latency"] > 0
    assert 0 <= metrics["p_value"] <= 1


def test_what_it_cannot_measure_is_empty_and_never_zero(run, target):
    metrics = run.case("tagger")["metrics"]
    assert metrics["graph_breaks"] == (0 if target.sees_breaks else None)
    assert metrics["recompiles"] == (0 if target.sees_breaks or target.device == "xla" else None)
    assert (
        metrics["dynamo_peak_mem"] > 0 if target.sees_memory else metrics["dynamo_peak_mem"] is None
    )


def test_a_result_one_percent_off_fails(run):
    assert (run.exit_code, run.case("wrong")["status"]) == (1, "fail_accuracy"), run.output
    assert "`output` in call 1 is off" in run.message("wrong")


def test_an_exported_model_is_kept_on_failure_alone(run, target, place):
    kept = [file.name for file in place.folder.glob("torchgate-out/artifacts/wrong*/*")]
    assert target.artifact in kept if target.artifact else not kept
    assert run.case("tagger")["measurement"]["artifact"] is None


def test_it_trains_or_is_left_out_with_a_note(run, target):
    if target.trains:
        assert run.case("trained")["verdict"] == "pass", run.output
    else:
        assert "Left out for `trained`" in run.output and len(run.results["cases"]) == 2
