"""How much of a change a run checked, from the command to the annotations."""

import re
import shutil
from pathlib import Path

import pytest

from support import make_duel, make_evidence, make_run
from torchgate.commands.action.step import report_run
from torchgate.judge import judge_case
from torchgate.records import Coverage, FailOn, Failure, Invocation, Status, Verdict
from torchgate.report.markdown import render_summary
from torchgate.spec import load_spec
from torchgate.store.results import read_results

LIBRARY = """
    from pathlib import Path
    import torch

    def first(x):
        return x * 2 * float(Path("scale.txt").read_text())

    @torch.compile(backend="eager", fullgraph=True)
    def second(x):
        if torch.compiler.is_compiling():
            return x + x + x
        return x * 3

    def idle(x):
        x = x * 4
        return x * 5
"""
FACTORIES = """
    import torch, lib

    def first():
        return lib.first, torch.ones(4)

    def second():
        return lib.second, lib.second(torch.ones(4))
"""
SPEC = """
    devices: {cpu: {backends: eager}}
    thresholds: {coverage: 50%}
    models:
      first: {factory: "factories.py:first", checks: correctness}
      second: {factory: "factories:second", checks: correctness}
"""


def write(project):
    project.write("lib.py", LIBRARY.replace("return x + x + x", "return x * 3"))
    project.write("factories.py", FACTORIES)
    project.write("scale.txt", "1")
    project.write("torchgate.yaml", SPEC)
    project.write(".gitignore", "s?\ntorchgate-out")
    project.commit()


def first_line(project):
    return project.read("torchgate-out/summary.md").splitlines()[0]


def test_shards_add_up_to_a_share_that_is_gated_listed_and_annotated(project, capsys, monkeypatch):
    write(project)
    project.write("lib.py", LIBRARY)
    for number in "2345":
        project.edit("lib.py", f"x * {number}", f"{number} * x")
    project.edit("factories.py", "torch.ones(4)", "torch.ones(2 + 2)")
    project.write("tests/test_lib.py", "assert 1 + 1 == 2")
    project.write("scale.txt", "1.0")
    project.write("sizes.json", "{}")
    project.edit("torchgate.yaml", "50%", "45%")
    for index in "12":
        arguments = ("run", "--base=HEAD", f"--shard={index}/2", f"--out=s{index}")
        shard = project.torchgate(*arguments)
        assert shard.exit_code == 0 and " changed lines ran in this shard" in shard.output
    shutil.rmtree(project.folder / "s1/logs")
    assert project.torchgate(*arguments[:2], "--shard=1/2", "--out=s1", "--resume").exit_code == 0
    assert not list(project.folder.glob("s1/logs/*"))

    run = project.torchgate("merge", "s1", "s2")
    assert run.results["coverage"] == {"changed": 5, "ran": 2, "missed": {"lib.py": [10, 14, 15]}}
    assert (run.exit_code, run.results["unread"]) == (1, ["sizes.json"])
    assert "coverage: 2 of 5 changed lines ran (40% < 45%)" in run.output
    assert "`coverage` went from 0.5 to 0.45" in run.output
    title = first_line(project)
    assert "results identical" in title and title.endswith("; 2 of 5 changed lines ran")
    comment = project.torchgate("report", "--format=comment").output
    pages = [project.read(f"torchgate-out/{name}") for name in ("summary.md", "report.html")]
    for text in (run.output, comment, *pages):
        assert "; 2 of 5 changed lines ran" in text
        assert "`lib.py`: lines 10, 14-15 did not run" in text
        assert "`sizes.json`: no case was seen to read it" in text

    monkeypatch.chdir(project.folder)
    for name in ("GITHUB_WORKSPACE", "GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"):
        monkeypatch.delenv(name, raising=False)
    report_run(read_results(Path("torchgate-out")))
    notices = re.findall(r"::notice (.*),title=", capsys.readouterr().out)
    assert notices == ["file=lib.py,line=14,endLine=15", "file=lib.py,line=10,endLine=10"]


def test_a_change_that_nothing_ran_is_not_checked(project):
    write(project)
    project.edit("lib.py", "    x = x * 4\n", "")
    run = project.torchgate("run", "--base=HEAD", "--only=first")
    assert (run.exit_code, run.results["verdict"]) == (0, "inconclusive")
    assert "not checked" in first_line(project)
    assert "identical" not in first_line(project) and "passed" not in first_line(project)
    assert "`lib.py`: code was removed at line 14, which did not run" in run.output


def judged(ran, changed=4, failure=None, floor=None, **flags):
    result = judge_case(make_evidence(duel=make_duel(), failure=failure))
    return make_run(
        result,
        coverage=Coverage.of(changed, {"lib.py": set(range(ran, changed))}),
        coverage_floor=floor,
        base_commit="0" * 40,
        invocation=Invocation("torchgate.yaml", "out", **flags),
    )


@pytest.mark.parametrize(
    ("settings", "verdict", "title"),
    [
        ({"ran": 3, "floor": 0.75}, Verdict.PASS, "identical, speed unchanged; 3 of 4 changed"),
        ({"ran": 0, "changed": 0, "floor": 1.0}, Verdict.PASS, "identical, speed unchanged\n"),
        ({"ran": 2, "floor": 0.75}, Verdict.FAIL, "too little of the change ran"),
        ({"ran": 2, "floor": 0.75, "only": ("a",)}, Verdict.INCONCLUSIVE, "too little of the"),
        ({"ran": 0}, Verdict.INCONCLUSIVE, "results not checked, speed unchanged; 0 of 4 changed"),
        ({"ran": 0, "fail_on": (FailOn.INCONCLUSIVE,)}, Verdict.FAIL, "was not checked"),
        ({"ran": 0, "failure": Failure(Status.FAIL_TO_RUN, "")}, Verdict.FAIL, "regressed\n"),
    ],
)
def test_the_share_decides_the_verdict(settings, verdict, title):
    run = judged(**settings)
    assert run.verdict is verdict
    assert title in render_summary(run).splitlines(keepends=True)[0]


def test_a_minimum_that_no_case_can_meet_is_missing_evidence(project):
    project.write("factories.py", FACTORIES)
    spec = project.write("torchgate.yaml", SPEC.replace("correctness", "performance"))
    [gap] = load_spec(spec).gaps
    assert "thresholds.coverage: it applies to no case" in gap.cause
