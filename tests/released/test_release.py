"""What earlier releases stored still opens. Each folder is that commit's own work: never redo it.

Each holds the run of a change, which its baseline has since accepted: a 50% slowdown, and for
6149f3e also other results and a model that the base couldn't build.
"""

import json
import shutil
from pathlib import Path

import pytest

from support import Project

HERE = Path(__file__).parent
SCORER = "scorer*/cpu/eager/inference/default"
# By release: the edit that it accepted, the one thing that keeps its run from exit code 0, and how
# many cases can be resumed. One whose stored outputs were replaced by `accept` runs again.
RELEASES = {
    "d8c9f8b": ("COST = 1.0", "COST = 1.5", "flops: it applies to no case", 5),
    "6149f3e": ("GAIN = 1.0, 1.0", "GAIN = 1.5, 2.0", "no case has a speedup", 2),
}
# Format 2 keeps these fields' values in other places, or has no use for them.
MOVED = {"format", "spec_digest", "omissions", "obstacle", "remedy", "is_new", "allowance"}
MOVED |= {"signature", "since", "uncompared", "unscored", "failed_to_score"}


@pytest.fixture(params=RELEASES)
def old(request, tmp_path):
    project = Project(shutil.copytree(HERE / request.param, tmp_path / "project"))
    project.write(".gitignore", "run\n")
    project.before, project.after, project.gap, project.resumable = RELEASES[request.param]
    return project


def holds(new, released):
    """Later releases may add fields, but change none."""
    if isinstance(released, dict):
        kept = released.keys() - (MOVED - new.keys()) - {"format", "spec_digest"}
        return all(key in new and holds(new[key], released[key]) for key in kept)
    if isinstance(released, list):
        return len(new) == len(released) and all(map(holds, new, released))
    return new == released


def render(project, kind):
    outcome = project.torchgate("report", "run", "--format", kind)
    assert outcome.exit_code == 0, outcome.output
    return outcome.output


def test_its_results_open_whole_and_render(old):
    now, released = json.loads(render(old, "json")), json.loads(old.read("run/results.json"))
    means = [case for case in released["cases"] if case["id"] == "geomean_speedup"]
    released["cases"] = [case for case in released["cases"] if case not in means]
    assert holds(now, released)
    assert holds(now["findings"], [finding for case in means for finding in case["findings"]])
    for new, case in zip(now["cases"], released["cases"], strict=True):
        if cause := (case["measurement"]["duel"] or {}).get("obstacle"):
            assert new["measurement"]["duel"]["no_base"]["cause"] == cause
        for upgraded, finding in zip(new["findings"], case["findings"], strict=True):
            was_acceptance = finding["allowance"] or finding.get("signature")
            assert bool(upgraded["acceptance"]) == bool(was_acceptance)
    old.write("again.csv", render(old, "csv"))
    assert holds(old.rows("again.csv"), old.rows("run/results.csv"))
    assert "1.500x the base's time" in render(old, "markdown")


def test_its_results_can_be_accepted_and_its_rows_survive(old):
    before = old.rows("baseline.csv")
    assert old.torchgate("accept", "--out=run").exit_code == 0
    assert old.rows("baseline.csv") == before
    files = old.folder.glob("torchgate-accepted/*")
    cases = [case for file in files for case in json.loads(file.read_text())["cases"]]
    for row in before:
        expected = row.get("accepted_change", "").split()[1:]
        if row["accepted_slowdown"]:
            expected.append(f"slowdown:{row['accepted_slowdown']}")
        accepted = {text for case in cases if case["id"] == row["id"] for text in case["accepts"]}
        assert accepted >= set(expected)


def test_its_spec_baseline_and_stored_outputs_still_judge_and_its_journal_resumes(old):
    accepted = old.read("baseline.csv")
    old.write("baseline.csv", "id,machine\n")
    old.edit("models.py", old.after, old.before)
    old.commit()
    old.write("baseline.csv", accepted)
    old.edit("models.py", old.before, old.after)
    run = old.torchgate("run", "--base=HEAD")
    verdicts = {case["verdict"] for case in run.results["cases"]}
    assert verdicts <= {"pass", "known", "skipped"} and "slower, as accepted" in run.output
    assert run.exit_code == 3 and old.gap in run.output
    assert len(run.results["gaps"] + run.results["findings"]) == 1
    scorers = [case for case in run.results["cases"] if case["name"] == "scorer"]
    assert all(case["measurement"]["stored_outputs"]["found"] for case in scorers)

    # The code and the packages are this machine's. The rest of the journal is the release's.
    here = json.loads(old.read("torchgate-out/journal/origin.json"))
    origin = json.loads(old.read("run/journal/origin.json"))
    local = {key: here[key] for key in ("code", "base", "environment")}
    old.write("run/journal/origin.json", json.dumps(origin | local))
    resumed = old.torchgate("run", "--base=HEAD", "--resume", "--out=run")
    assert f"Resuming, with {old.resumable} cases finished" in resumed.output
    assert resumed.exit_code == 3

    old.edit("models.py", ".tanh()", ".sigmoid()")
    [case] = old.torchgate("run", "--only", SCORER).results["cases"]
    assert case["findings"][0]["kind"] == "stored_outputs"
