"""Shards and their merge. The cases are scripts, which start at once."""

import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchgate.judge.shards import split

SPEC = """
    baseline: baseline.csv
    scripts:
      many: &many
        script: score.py
        params: {n: [1, 2, 3, 4]}
        metrics: {score: {better: higher, target: 1}}
      tagged: {<<: *many, params: {n: 5}, tags: [quick, text]}
"""


def write(project):
    project.write("score.py", "import sys\nprint(f':score,{sys.argv[-1]};')")
    project.write("torchgate.yaml", SPEC)
    project.write("baseline.csv", "id,machine\n")
    project.write(".gitignore", "s?\ntorchgate-out")
    project.commit()


def run_shard(project, index, out=None, count=3):
    return project.torchgate("run", f"--shard={index}/{count}", f"--out={out or f's{index}'}")


@pytest.fixture(scope="module")
def finished(shared_project):
    write(shared_project)
    assert [run_shard(shared_project, index).exit_code for index in (1, 2, 3)] == [0] * 3
    return shared_project


@pytest.fixture
def shards(finished, project):
    shutil.copytree(finished.folder, project.folder, dirs_exist_ok=True)
    return project


def test_merged_shards_are_one_run_that_can_be_accepted(shards):
    merged = shards.torchgate("merge", "s3", "s1", "s2")
    assert (merged.exit_code, len(merged.results["cases"])) == (0, 5)
    assert all(
        (shards.folder / "torchgate-out" / c["measurement"]["log"]).exists()
        for c in merged.results["cases"]
    )
    assert shards.torchgate("accept").exit_code == 0
    assert len([row for row in shards.rows("baseline.csv") if float(row["duration"])]) == 5


@pytest.mark.parametrize(
    ("folders", "gap"),
    [
        ("s1 s3", "Missing of 3 shards: 2"),
        ("s1 s2 s3 s4", "`s4` holds no finished shard"),
        ("s1 s2 s2 s3", "Shard 2/3 is repeated"),
        ("s8 s9", "no shard to merge"),
    ],
)
def test_an_incomplete_set_is_no_evidence_and_cannot_be_accepted(shards, folders, gap):
    merged = shards.torchgate("merge", *folders.split())
    assert merged.exit_code == 3 and gap in merged.output
    assert shards.torchgate("accept").exit_code == 2


@pytest.mark.parametrize(
    ("edit", "what"),
    [
        (lambda project: project.commit(), "commit"),
        (lambda project: project.edit("torchgate.yaml", "target: 1", "target: 0"), "spec"),
        (lambda project: project.edit("score.py", "import", "\nimport os,"), "state of the code"),
    ],
)
def test_a_foreign_shard_is_no_evidence(shards, edit, what):
    edit(shards)
    run_shard(shards, 1)
    merged = shards.torchgate("merge", "s1", "s2", "s3")
    assert (
        merged.exit_code == 3 and f"`s1` is a foreign shard: it has another {what}" in merged.output
    )


def test_an_empty_shard_passes_and_an_orphan_fails_once(project):
    write(project)
    project.write("baseline.csv", "id,machine\ngone/cpu/script,any\n")
    codes = [project.torchgate("run", "--tag=none", "--shard=2/2").exit_code]
    codes += [run_shard(project, 9, count=9).exit_code, run_shard(project, 1, count=1).exit_code]
    assert codes == [3, 0, 1]
    assert project.torchgate("merge", "s1").case("gone")["status"] == "removed"


def test_tags_select_and_recorded_durations_balance_the_matrix(project):
    write(project)
    assert project.torchgate("run", "--dry-run", "--tag=qui*").output == "tagged[n=5]/cpu/script\n"
    rows = "".join(
        f"many[n={n}]/cpu/script,m,{s}\n" for n, s in enumerate([600, 200, 200], start=1)
    )
    project.write("baseline.csv", f"id,machine,duration\n{rows}")
    assert project.torchgate("run", "--dry-run", "--shard=1/3").output == "many[n=1]/cpu/script\n"
    matrix = project.torchgate("matrix", "--budget=10m").output.splitlines()[0]
    assert json.loads(matrix) == {"shard": ["1/3", "2/3", "3/3"]}


@given(st.dictionaries(st.text(), st.floats(0, 1e4)), st.integers(1, 9))
def test_a_split_is_whole_balanced_and_blind_to_order(durations, shards):
    plan = split(durations, shards)
    assert sorted(name for part in plan for name in part) == sorted(durations)
    assert plan == split(dict(reversed(durations.items())), shards)
    loads = [sum(map(durations.get, part)) for part in plan]
    assert max(loads) - min(loads) <= max(durations.values(), default=0) + 1e-6
