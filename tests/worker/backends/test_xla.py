"""The real torch_xla, on PJRT's CPU device."""

import pytest

from support import XLA_PYTHON, needs_xla

pytestmark = needs_xla

MODELS = """
    import torch
    from torch import nn

    def convnet():
        layers = nn.Conv2d(3, 4, 3), nn.GroupNorm(2, 4), nn.GELU(), nn.Dropout(0.5)
        return nn.Sequential(*layers), torch.randn(2, 3, 8, 8)

    class Growing(nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return x.repeat(self.calls).sum()

    def growing():
        return Growing(), torch.randn(4)

    def unlowered():
        return (lambda x: torch.unique(x) * 2), torch.arange(4.0)

    def noisy():
        return (lambda x: x + torch.randn_like(x)), torch.ones(4)
"""
SPEC = """
    baseline: baseline.csv
    devices: {xla: {}}
    models:
      convnet: {factory: "models.py:convnet", mode: training, timing_budget: 1}
      growing: {factory: "models.py:growing", timing_budget: 1}
      unlowered: {factory: "models.py:unlowered", thresholds: {fallbacks: 0}, timing_budget: 1}
      noisy: {factory: "models.py:noisy", timing_budget: 1}
"""
AS_IN_THE_IMAGE = {"TORCHGATE_XLA_PYTHON": str(XLA_PYTHON), "PJRT_DEVICE": "CPU"}


@pytest.fixture(scope="module")
def run(shared_project):
    shared_project.write("models.py", MODELS)
    shared_project.write("torchgate.yaml", SPEC)
    return shared_project.torchgate("run", **AS_IN_THE_IMAGE)


def test_steady_training_compiles_nothing_after_warm_up_and_names_its_device(run):
    case = run.case("convnet")
    assert case["verdict"] == "pass", run.output
    assert (case["metrics"]["recompiles"], case["metrics"]["fallbacks"]) == (0, 0)
    assert case["measurement"]["environment"]["device"] == "XLA CPU"
    assert case["measurement"]["environment"]["machine"].startswith("XLA CPU on ")


def test_a_model_that_recompiles_on_every_step_is_caught_by_its_count(run):
    case = run.case("growing")
    assert (case["status"], case["verdict"]) == ("pass", "fail")
    assert case["metrics"]["recompiles"] >= 10 and "recompiles (> 0" in run.message("growing")


def test_an_operator_that_fell_back_is_counted_and_named(run):
    finding = run.case("unlowered")["findings"][0]
    assert (finding["kind"], finding["blocking"]) == ("fallbacks", True)
    assert "aten::_unique2" in finding["detail"]


def test_random_numbers_from_another_generator_are_explained(run):
    assert "Pass them in as inputs" in run.case("noisy")["findings"][0]["remedy"]


def test_the_xla_csv_has_both_medians_in_seconds(run, shared_project):
    rows = {row["name"]: row for row in shared_project.rows("torchgate-out/xla.csv")}
    row, metrics = rows["convnet"], run.case("convnet")["metrics"]
    assert list(row)[:6] == ["dev", "name", "batch_size", "speedup", "time_baseline", "time_xla"]
    assert float(row["time_xla"]) == pytest.approx(metrics["abs_latency"] / 1e3, rel=1e-4)
    assert float(row["time_baseline"]) == pytest.approx(metrics["eager_latency"] / 1e3, rel=1e-4)
    assert rows["noisy"]["speedup"] == ""


def test_a_spec_that_asks_for_a_tpu_never_passes_on_the_cpu(project):
    project.write("models.py", MODELS)
    project.write("torchgate.yaml", SPEC.replace("xla: {}", "xla: {pjrt_device: tpu}"))
    project.write("baseline.csv", "id,machine\n")
    run = project.torchgate("run", "--only=convnet", **AS_IN_THE_IMAGE)
    assert (run.exit_code, run.case("convnet")["status"]) == (3, "unavailable")
    assert "can't open a TPU" in run.output and "torch_xla[tpu]" in run.output
