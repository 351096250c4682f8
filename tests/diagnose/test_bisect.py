"""`bisect`, in real repositories. The model keeps its own clock."""

import pytest

MODELS = """
    import time
    import torch

    now = [0.0]
    time.perf_counter = lambda: now[0]

    def make():
        def model(x):
            now[0] += 0.01 * COST
            return x * GAIN

        return model, torch.ones(4)
"""
MODEL = "{factory: 'models.py:make', timing_budget: 3}"
SPEC = f"{{devices: {{cpu: {{backends: eager}}}}, models: {{m: {MODEL}}}}}"
FINE, SLOW, NAN, BROKEN = "1, 1", "1.15, 1", "1, float('nan')", "1 / 0"


@pytest.fixture
def history(project):
    def history(*states):
        project.write("torchgate.yaml", SPEC)
        commits = []
        for state in states:
            project.write("models.py", f"{MODELS}\n    COST, GAIN = {state}")
            commits.append(project.commit())
        return commits

    return history


def test_it_finds_a_slowdown_past_a_broken_commit_and_leaves_the_tree_alone(history, project):
    commits = history(FINE, FINE, FINE, BROKEN, FINE, SLOW, SLOW, SLOW)
    project.write("models.py", "raise SystemExit('an edit in progress')")
    outcome = project.torchgate("bisect", "m", "--good", commits[0])
    assert outcome.exit_code == 0 and f"The first bad commit is {commits[5]}" in outcome.output
    assert f"skip  {commits[3][:7]}" in outcome.output
    assert "Against its parent: 1.150x the base's time" in outcome.output
    assert project.git("status", "--short") == "M models.py"
    assert project.git("rev-parse", "HEAD") == commits[-1]


def test_it_finds_a_wrong_result(history, project):
    commits = history(FINE, FINE, NAN, NAN, NAN)
    outcome = project.torchgate("bisect", "m", "--good", commits[0])
    assert outcome.exit_code == 0 and f"The first bad commit is {commits[2]}" in outcome.output


@pytest.mark.parametrize(
    ("states", "answer"),
    [
        ((FINE, BROKEN, SLOW), "It is one of these"),
        ((FINE, "1.04, 1", "1.08, 1"), "could not be confirmed"),
        ((FINE, FINE), "is not shown to be worse"),
    ],
)
def test_it_names_no_commit_that_it_cannot_prove(history, project, states, answer):
    outcome = project.torchgate("bisect", "m", "--good", history(*states)[0])
    assert outcome.exit_code == 3 and answer in outcome.output


def test_it_finds_where_stored_outputs_changed_up_to_a_given_commit(history, project):
    commits = history(FINE, FINE, "1, 2", "1, 2", BROKEN)
    project.write("torchgate.yaml", SPEC.replace("{fac", "{stored_outputs: true, fac"))
    project.edit("torchgate.yaml", "{devices", "{baseline: b.csv, devices")
    outcome = project.torchgate("bisect", "m", "--good", commits[0], "--bad", commits[3])
    assert outcome.exit_code == 0 and f"The first bad commit is {commits[2]}" in outcome.output
