"""JUnit, `torchgate report`, and the history that the reports carry."""

from xml.etree import ElementTree

from support import make_case, make_evidence, make_run
from torchgate.judge import judge_case
from torchgate.records import Failure, Status
from torchgate.report.junit import render_junit

HOSTILE = 'a<b>&"]]>\x00\x1b[31m\uffff'


def test_junit_has_each_verdict_and_each_gap_and_keeps_names_as_text():
    statuses = [Status.FAIL_TO_RUN, Status.UNAVAILABLE, Status.SKIPPED]
    results = [
        judge_case(
            make_evidence(case=make_case(HOSTILE), failure=status and Failure(status, HOSTILE))
        )
        for status in (*statuses, None)
    ]
    root = ElementTree.fromstring(render_junit(make_run(*results, gaps=("no baseline",))).encode())
    assert root.attrib == {
        "tests": "5",
        "failures": "1",
        "errors": "2",
    }  # as Jenkins' schema has it
    assert root.find("testsuite").get("skipped") == "1"
    assert root.find("*/testcase").get("classname") == 'a<b>&"]]>??'
    assert "torchgate run" in root.find("*/*/failure").text


def test_every_format_renders_again_from_the_results_alone_with_the_baselines_history(project):
    script = "{script: score.py, metrics: {score: {better: higher}}}"
    project.write("torchgate.yaml", f"{{baseline: b.csv, scripts: {{s: {script}}}}}")
    commits = []
    for score in (1, 2, 2):
        project.write("score.py", f"print(':score,{score};')")
        run = project.torchgate("run")
        project.torchgate("accept")
        project.write("b.csv", f"{project.read('b.csv')}# a comment, which is no new revision\n")
        commits.append(project.commit())
    run = project.torchgate("run")
    history = [
        (commits.index(project.git("rev-parse", r["commit"])), r["scores"])
        for r in run.case("s")["history"]
    ]
    assert history == [(0, {"score": 1}), (1, {"score": 2})]

    project.write("kept.json", project.read("torchgate-out/results.json"))
    files = {
        "markdown": "summary.md",
        "html": "report.html",
        "junit": "junit.xml",
        "csv": "results.csv",
    }
    for kind, name in files.items():
        assert (
            project.torchgate("report", "kept.json", "--format", kind, "-o", "again").exit_code == 0
        )
        assert project.read("again") == project.read(f"torchgate-out/{name}")
    assert project.torchgate("report").output == project.read("torchgate-out/summary.md")
