"""`import torchgate`, whole specs from Python and from pytest, and the recorder."""

import subprocess
import sys

import pytest
import torch
from torch import nn

import torchgate
from torchgate.worker.model.sample_files import load_samples

MODELS = """
    import torch

    def good():
        return torch.nn.Tanh(), torch.ones(2)

    def bad():
        return torch.log, -torch.ones(2)
"""
SPEC = """
    devices: {cpu: {backends: eager}}
    models:
      good: {factory: "models.py:good", checks: correctness}
      bad: {factory: "models.py:bad", checks: correctness}
      later: {factory: "models.py:bad", skip: not yet}
"""


@pytest.fixture
def work(project):
    project.write("models.py", MODELS)
    project.write("spec.yaml", SPEC)
    return project


def python(project, *words):
    done = subprocess.run(
        [sys.executable, *words], cwd=project.folder, capture_output=True, text=True
    )
    return done.returncode, done.stdout + done.stderr


def test_it_leaves_a_users_own_gate_alone(project):
    project.write("gate.py", "MINE = 1")
    code = "from torchgate import make_configs; import gate; print(gate.MINE)"
    assert python(project, "-c", code) == (0, "1\n")


def test_a_spec_runs_from_python_and_gives_a_dataframe(work, monkeypatch):
    monkeypatch.chdir(work.folder)
    result = torchgate.run_spec("spec.yaml")
    frame = result.to_dataframe().set_index("name")
    assert not result and frame.verdict.to_dict() == {
        "bad": "fail",
        "good": "pass",
        "later": "skipped",
    }
    assert "NaN" in frame.findings["bad"] and frame.error_max["good"] == 0
    with pytest.raises(torchgate.GateError, match=r"absent\.yaml"):
        torchgate.run_spec("absent.yaml")


def test_pytest_has_a_test_per_case_with_our_findings(work):
    code, output = python(work, "-m", "pytest", "--torchgate", "spec.yaml")
    assert code == 1 and "1 failed, 1 passed, 1 skipped" in output, output
    assert "fail_accuracy: `output` in call 1 has 2 NaN" in output and "# to reproduce" in output


def test_pytest_runs_only_the_chosen_cases_and_fails_on_what_the_whole_run_lacks(work):
    work.write("spec.yaml", SPEC + "    baseline: absent.csv")
    code, output = python(work, "-m", "pytest", "--torchgate", "spec.yaml", "-k", "good")
    assert code == 1 and "1 passed, 2 deselected" in output and "isn't there yet" in output, output
    assert len(work.rows("torchgate-out/results.csv")) == 1


def test_the_plugin_costs_other_runs_nothing(project):
    test = "import sys\ndef test(): assert not {'gate', 'torch', 'yaml'} & sys.modules.keys()"
    project.write("test_light.py", test)
    code, output = python(project, "-m", "pytest")
    assert code == 0 and "torchgate" in output, output


def test_check_tolerance_keeps_the_commands_warnings():
    with pytest.warns(UserWarning, match="zero"):
        result = torchgate.check_tolerance(
            "m", lambda x: x * 0, torch.ones(2), lambda m: lambda x: m(x)
        )
    assert result and "all zero, which proves little" in result.warnings[0]


class Mutating(nn.Module):
    def forward(self, x, scale=1):
        return x.add_(1)


def test_recorded_calls_load_as_samples_as_they_were_given(tmp_path):
    module, file = Mutating(), tmp_path / "calls.pt"
    with torchgate.record_samples(module, file, calls=2):
        module(module(module(torch.zeros(1)), scale=3))
    first, second = load_samples(file)
    assert first == ((torch.zeros(1),), {}) and second.kwargs == {"x": torch.ones(1), "scale": 3}
    assert not module._forward_pre_hooks


def test_what_cannot_be_recorded_is_named(tmp_path):
    module, file = Mutating(), tmp_path / "calls.pt"
    with (
        pytest.raises(TypeError, match="`scale` is a range"),
        torchgate.record_samples(module, file),
    ):
        module(torch.zeros(1), scale=range(2))
    with (
        pytest.raises(ValueError, match="nothing was recorded"),
        torchgate.record_samples(module, file),
    ):
        module.forward(torch.zeros(1))
    assert not file.exists()
