"""What the command does without ever starting a worker."""

import json
import re

import pytest

SPEC = """
    models:
      ranker: {factory: "m:f", params: {n: [1, 2]}, skip: too slow}
"""


@pytest.mark.parametrize(("arguments", "exit_code"), [(["--help"], 0), (["run"], 2)])
def test_help_and_spec_errors_import_nothing_heavy(project, arguments, exit_code):
    project.write("torchgate.yaml", "modles: {}")
    run = project.torchgate(*arguments, PYTHONPROFILEIMPORTTIME="1")
    imported = set(re.findall(r"\| +(\w+)", run.output))
    assert run.exit_code == exit_code
    assert "click" in imported and not imported & {"torch", "pandas", "numpy", "scipy"}


def test_a_dry_run_lists_the_cases_and_writes_nothing(project):
    project.write("torchgate.yaml", SPEC)
    run = project.torchgate("run", "--dry-run", "--only", "*[n=2]*")
    assert run.output == "ranker[n=2]/cpu/inductor/inference/default  (skipped: too slow)\n"
    assert (run.exit_code, run.results) == (0, None)


def test_the_schema_is_json(project):
    schema = json.loads(project.torchgate("schema").output)
    assert {"version", "models"} <= schema["properties"].keys() and not schema["required"]


@pytest.mark.parametrize(
    ("arguments", "exit_code", "cause"),
    [
        (["run"], 3, "Every selected case was skipped"),
        (["run", "--only", "rankr"], 3, "No case was selected"),
        (["run", "--only", "rankr", "--dry-run"], 3, "Did you mean `ranker`?"),
        (["run", "absent.yaml"], 2, "absent.yaml: there is no such spec"),
        (["run", "."], 2, "can't read it"),
        (["run", "--out", "torchgate.yaml"], 2, "can't write it"),
        (["run", "--fast"], 2, "--fast"),
    ],
)
def test_a_run_without_evidence_or_with_bad_input_says_why(project, arguments, exit_code, cause):
    project.write("torchgate.yaml", SPEC)
    run = project.torchgate(*arguments)
    assert run.exit_code == exit_code
    assert cause in run.output and "Traceback" not in run.output


def test_a_spec_error_leaves_no_older_green_behind(project):
    project.write("torchgate-out/results.json", '{"verdict": "pass"}')
    assert project.torchgate("run").results is None


def test_a_damaged_baseline_stops_the_run_before_it_starts(project):
    project.write("torchgate.yaml", SPEC + "    baseline: b.csv")
    project.write("b.csv", "id,machine,speedup\na,b,NaN\n")
    run = project.torchgate("run")
    assert (run.exit_code, run.results) == (2, None)
    assert run.output.startswith("b.csv:2: `speedup` is `NaN`")


def test_an_unwritable_step_summary_leaves_the_verdict(project):
    project.write("torchgate.yaml", SPEC)
    run = project.torchgate("run", GITHUB_STEP_SUMMARY="absent/summary.md")
    assert run.exit_code == 3 and "Warning: GITHUB_STEP_SUMMARY" in run.output
