"""Run, accept and run again. The models keep their own clock, so that no timing is left to luck."""

import shutil

import pytest

from support import Project

MODELS = """
    import time
    import torch

    COST = {"ranker": 0.5, "encoder": 0.5}
    SCRATCH = 1000
    ERROR = 0
    now = [0.0]
    time.perf_counter = lambda: now[0]

    def make(name):
        def model(x):
            now[0] += 0.01
            return x * 2

        model.name = name
        return model, torch.ones(100)

    def convert(model, samples):
        def candidate(x):
            now[0] += 0.01 * COST[model.name]
            return x * 2 + torch.zeros(SCRATCH).sum() + (ERROR if model.name == "ranker" else 0)

        return candidate
"""

SPEC = """
    baseline: baseline.csv
    devices:
      cpu:
        backends: {mine: {use: "models.py:convert"}}
    models:
      ranker: {factory: "models.py:make", params: {name: ranker}}
      encoder: {factory: "models.py:make", params: {name: encoder}}
"""
WITHOUT_ENCODER = ("  encoder: {", "  # encoder: {")


@pytest.fixture(scope="module")
def first_run(shared_project):
    shared_project.write("models.py", MODELS)
    shared_project.write("torchgate.yaml", SPEC)
    return shared_project.torchgate("run"), shared_project.torchgate("accept")


@pytest.fixture
def accepted(first_run, shared_project, tmp_path):
    return Project(shutil.copytree(shared_project.folder, tmp_path / "copy"))


def test_without_its_baseline_every_case_runs_and_accept_takes_that_run(first_run, accepted):
    run, accept = first_run
    assert (run.exit_code, run.results["verdict"], accept.exit_code) == (3, "error", 0)
    assert "isn't there yet" in run.output
    rows = accepted.rows("baseline.csv")
    assert [(r["name"], r["speedup"], r["abs_latency"]) for r in rows] == [
        ("encoder", "2", "5"),
        ("ranker", "2", "5"),
    ]
    assert accepted.rows("torchgate-out/results.csv") == rows


def test_a_move_within_noise_passes_and_leaves_the_baseline_alone(accepted):
    before = accepted.read("baseline.csv")
    accepted.edit("models.py", '"ranker": 0.5', '"ranker": 0.51')
    summary = accepted.write("step.md", "An earlier step.\n")
    assert accepted.torchgate("run", GITHUB_STEP_SUMMARY=str(summary)).exit_code == 0
    assert summary.read_text() == "An earlier step.\n\n" + accepted.read("torchgate-out/summary.md")
    assert accepted.torchgate("accept").exit_code == 0
    assert accepted.read("baseline.csv") == before


def test_regressions_are_listed_worst_first_and_accepted_one_by_one(accepted):
    accepted.edit("models.py", '"ranker": 0.5, "encoder": 0.5', '"ranker": 0.6, "encoder": 1')
    run = accepted.torchgate("run")
    assert run.exit_code == 1
    assert (
        "  - encoder: 1.000x (< 1.90x; -47.5% from target)\n"
        "  - ranker: 1.667x (< 1.90x; -12.5% from target)\n"
    ) in run.output
    assert accepted.torchgate("accept", "--only", "rank*").exit_code == 0
    assert [row["speedup"] for row in accepted.rows("baseline.csv")] == ["2", "1.667"]
    assert accepted.torchgate("run", "--only", run.case("ranker")["id"]).exit_code == 0


def test_a_wrong_result_is_never_recorded_but_more_memory_can_be(accepted):
    encoder, ranker = accepted.rows("baseline.csv")
    accepted.edit("models.py", "1000\nERROR = 0", "5000\nERROR = 1")
    run = accepted.torchgate("run")
    assert run.case("encoder")["findings"][0]["kind"] == "memory"
    accept = accepted.torchgate("accept")
    assert accept.exit_code == 1 and "fail_accuracy" in accept.output
    new_encoder, new_ranker = accepted.rows("baseline.csv")
    assert new_ranker == ranker
    growth = float(new_encoder["dynamo_peak_mem"]) - float(encoder["dynamo_peak_mem"])
    assert growth == pytest.approx(4000 * 4e-9, rel=0.01)


def test_a_removed_model_fails_an_unfiltered_run_until_accepted(accepted):
    baseline = accepted.read("baseline.csv")
    machine = accepted.rows("baseline.csv")[0]["machine"]
    elsewhere = baseline.partition("\n")[2].replace(machine, "Another CPU")
    accepted.write("baseline.csv", baseline + elsewhere)
    accepted.edit("torchgate.yaml", *WITHOUT_ENCODER)
    assert accepted.torchgate("run", "--only", "ranker").exit_code == 0
    run = accepted.torchgate("run")
    assert run.exit_code == 1 and "encoder: in the baseline, but no longer" in run.output
    accepted.torchgate("accept", "--only", "ranker")
    assert len(accepted.rows("baseline.csv")) == 4
    assert accepted.torchgate("accept").exit_code == 0
    left = {(row["name"], row["machine"]) for row in accepted.rows("baseline.csv")}
    assert left == {("ranker", machine), ("ranker", "Another CPU")}


def test_a_nan_measurement_fails_with_its_cause(accepted):
    accepted.edit("models.py", '"ranker": 0.5', '"ranker": float("nan")')
    run = accepted.torchgate("run", "--only", "ranker")
    assert run.exit_code == 1 and "time is NaN" in run.output
    assert accepted.torchgate("accept").exit_code == 1


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("torchgate.yaml", *WITHOUT_ENCODER, "another spec"),
        ("torchgate-out/results.json", '"format": 2', '"format": 3', "a newer torchgate"),
        ("torchgate-out/results.json", '"complete": true', '"complete": 1', "damaged"),
        ("torchgate-out/results.json", '"cases": [', "", "damaged"),
    ],
)
def test_accept_refuses_what_it_cannot_trust(accepted, file, old, new, cause):
    before = accepted.read("baseline.csv")
    accepted.edit(file, old, new)
    accept = accepted.start("accept")
    assert cause in accept.communicate()[0]
    assert (accept.returncode, accepted.read("baseline.csv")) == (2, before)
