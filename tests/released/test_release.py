"""What release d8c9f8b offered and wrote. `project/` is that commit's own work: never redo it.

Its run is of a 50% slowdown, which its baseline has since accepted.
"""

import json
import shutil
from pathlib import Path

import pytest

from support import Project

HERE = Path(__file__).parent
CASE = "scorer[rows=4]/cpu/eager/inference/default"


@pytest.fixture
def old(tmp_path):
    project = Project(shutil.copytree(HERE / "d8c9f8b", tmp_path / "project"))
    project.write(".gitignore", "run\n")
    return project


def holds(new, released):
    """Later releases may add fields, but change none."""
    if isinstance(released, dict):
        return all(key in new and holds(new[key], value) for key, value in released.items())
    if isinstance(released, list):
        return len(new) == len(released) and all(map(holds, new, released))
    return new == released


def test_its_results_open_whole_and_render(old):
    def render(kind):
        outcome = old.torchgate("report", "run", "--format", kind)
        assert outcome.exit_code == 0, outcome.output
        return outcome.output

    assert holds(json.loads(render("json")), json.loads(old.read("run/results.json")))
    old.write("again.csv", render("csv"))
    assert holds(old.rows("again.csv"), old.rows("run/results.csv"))
    assert "1.500x the base's time" in render("markdown")


def test_its_results_can_be_accepted_and_its_rows_survive(old):
    before = old.rows("baseline.csv")
    assert old.torchgate("accept", "--out=run").exit_code == 0
    assert holds(old.rows("baseline.csv"), before)
    (old.folder / "baseline.csv").unlink()
    assert old.torchgate("accept", "--out=run").exit_code == 0
    assert [row["accepted_slowdown"] for row in old.rows("baseline.csv")] == ["", "1.500", "1.500"]


def test_its_spec_baseline_and_stored_outputs_still_judge_and_its_journal_resumes(old):
    accepted = old.read("baseline.csv")
    old.write("baseline.csv", "id,machine\n")
    old.edit("models.py", "COST = 1.5", "COST = 1.0")
    old.commit()
    old.write("baseline.csv", accepted)
    old.edit("models.py", "COST = 1.0", "COST = 1.5")
    run = old.torchgate("run", "--base=HEAD")
    assert run.exit_code == 0 and "slower, as accepted" in run.output, run.output
    assert run.case(CASE)["measurement"]["stored_outputs"]["found"]

    # The code and the packages are this machine's. The rest of the journal is the release's.
    here = json.loads(old.read("torchgate-out/journal/origin.json"))
    origin = json.loads(old.read("run/journal/origin.json"))
    local = {key: here[key] for key in ("code", "base", "environment")}
    old.write("run/journal/origin.json", json.dumps(origin | local))
    resumed = old.torchgate("run", "--base=HEAD", "--resume", "--out=run")
    assert resumed.exit_code == 0 and "Resuming, with 5 cases finished" in resumed.output

    old.edit("models.py", ".tanh()", ".sigmoid()")
    assert (
        old.torchgate("run", "--only", CASE).case(CASE)["findings"][0]["kind"] == "stored_outputs"
    )
