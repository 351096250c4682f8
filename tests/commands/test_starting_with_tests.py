"""From a project's tests to a green gate. They import no torch, which only saves time."""

import pytest
import yaml

pytestmark = pytest.mark.cold


def test_init_without_a_model_gates_the_tests(project):
    project.write("test_model.py", "print('this evaluates a model')")
    assert "no tests in this folder" in project.torchgate("init").output
    project.write("tests/test_nothing.py", "def test_nothing(): pass")
    project.commit()
    outcome = project.torchgate("init")
    assert outcome.exit_code == 0 and "The gate is green" in outcome.output, outcome.output
    assert outcome.output.endswith("  torchgate compare --base main -- pytest tests\n")
    spec = yaml.safe_load(project.read("torchgate.yaml"))
    assert spec["scripts"] == {"tests": {"command": "pytest tests"}}
    assert "install: pytest" in project.read(".github/workflows/torchgate.yml")


def test_init_gates_the_command_that_it_is_given(project):
    project.write("fit.py", "print('no optimizer')")
    command = "python fit.py --name 'a: b' --sizes 1,2"
    outcome = project.torchgate("init", "--command", command, "--steps=8")
    assert outcome.exit_code == 3 and "never stepped" in outcome.output, outcome.output
    spec = yaml.safe_load(project.read("torchgate.yaml"))
    assert spec["scripts"] == {"fit": {"command": command, "steps": 8}}
    assert "pytest" not in project.read(".github/workflows/torchgate.yml")
