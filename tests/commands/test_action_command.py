"""The actions' input `command`. `make act` runs it on a test suite too."""

import shlex
import sys

import pytest

from github_runner import Job
from support import Project
from torchgate.errors import ActionError
from torchgate.github.inputs import read_inputs

TRAINING = """
    import torch

    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    while True:
        optimizer.zero_grad()
        model(torch.randn(8, 4)).square().mean().backward()
        optimizer.step()
"""


def read(monkeypatch, **inputs):
    for name, value in inputs.items():
        monkeypatch.setenv(f"INPUT_{name.upper()}", value)
    return read_inputs()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("pytest -k 'a or b' $HOME *", ("pytest", "-k", "a or b", "$HOME", "*")),
        ("pytest \\\n  tests\n", ("pytest", "tests")),
        ("python -c 'a\nb; c'", ("python", "-c", "a\nb; c")),
    ],
)
def test_it_is_split_and_never_expanded(monkeypatch, text, words):
    assert read(monkeypatch, command=text).command == words


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"command": "pytest a && pytest b"}, "needs a shell"),
        ({"command": "pytest a\npytest b"}, "several lines"),
        ({"command": "pytest 'a"}, "Check its quotes"),
        ({"command": "", "steps": "3"}, "`steps` needs `command`"),
        ({"base": "none"}, "Remove `base`"),
        ({"spec": "other.yaml"}, "`command` and `spec`"),
        ({"only": "ranker"}, "`command` and `only`"),
        ({"shard_budget": "10m"}, "List the shards yourself"),
    ],
)
def test_what_would_have_no_effect_is_refused(monkeypatch, inputs, cause):
    with pytest.raises(ActionError, match=cause):
        read(monkeypatch, **{"command": "pytest"} | inputs)


def test_a_pull_request_is_compared_and_a_run_with_no_base_is_no_pass(github, tmp_path):
    work = Project(tmp_path / "work")
    work.write("train.py", TRAINING)
    work.write("torchgate.yaml", "scripts: {train: {command: python other.py}}")
    base = work.commit()
    work.edit("train.py", "lr=0.1", "lr=0.2")
    github.head = work.commit()
    pull = {"pull_request": {"number": 7, "head": {"sha": github.head}, "base": {"sha": base}}}

    def job(event):
        return Job(work, github, tmp_path / "temp", event, pull, TORCHGATE_PYTHON=sys.executable)

    step = job("pull_request").container(command="python train.py --name 'a b'", steps="2")
    assert (step.exit_code, step.outputs["regressed"]) == (1, '["train"]'), step.log
    assert "file=torchgate.yaml" not in step.log
    [comment] = github.bodies()
    [line] = [line for line in comment.splitlines() if line.endswith("# to reproduce")]
    start = ["torchgate", "compare", "--base", base[:12], "--steps", "2", "--"]
    assert shlex.split(line, comments=True) == [*start, "python", "train.py", "--name", "a b"]

    step = job("schedule").container(command="python -c pass")
    assert step.exit_code == 3 and "There is no base to compare" in step.summary
