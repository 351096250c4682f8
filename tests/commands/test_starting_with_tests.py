"""From a project's tests to a green gate, and to an accepted change."""

import shlex
import shutil

import pytest
import yaml

pytestmark = pytest.mark.cold

TEST = """
    import torch
    from scaling import scale

    def test_scale():
        assert scale(torch.ones(3)).shape == (3,)
"""


def test_init_gates_the_tests_and_a_comparison_of_them_is_accepted_from_its_comment(project):
    project.write("test_model.py", "print('this evaluates a model')")
    assert "no tests in this folder" in project.torchgate("init").output
    project.write("tests/test_scaling.py", TEST)
    project.write("conftest.py", "")
    project.write("scaling.py", "def scale(x):\n    return x * 2\n")
    project.commit()
    outcome = project.torchgate("init")
    assert outcome.exit_code == 0 and "The gate is green" in outcome.output, outcome.output
    spec = yaml.safe_load(project.read("torchgate.yaml"))
    assert spec["scripts"] == {"tests": {"command": "pytest tests"}}
    assert "install: pytest" in project.read(".github/workflows/torchgate.yml")

    (project.folder / "torchgate.yaml").unlink()
    project.edit("scaling.py", "2", "3")
    compare = shlex.split(outcome.output.splitlines()[-1])[1:]
    assert project.torchgate(*compare).exit_code == 1
    assert project.torchgate("accept").exit_code == 0
    [from_run] = [file.read_text() for file in project.folder.glob("torchgate-accepted/*")]
    comment = project.torchgate("report", "--format=comment").output
    [accept] = [line for line in comment.splitlines() if line.startswith("torchgate accept")]
    for folder in ("torchgate-out", "torchgate-accepted"):
        shutil.rmtree(project.folder / folder)
    assert project.torchgate(*shlex.split(accept)[1:]).exit_code == 0
    [file] = project.folder.glob("torchgate-accepted/*")
    assert file.read_text().partition("filler")[0] == from_run.partition("filler")[0]
    run = project.torchgate(*compare)
    assert run.exit_code == 0 and "accepted: results changed" in run.output, run.output
