"""What was asked for, but can't be done, never passes. The models keep their own clock."""

import json
import os
import sys

import pytest

from support import Project

MODELS = """
    import time
    from pathlib import Path
    import torch

    COST = 1
    now = [0.0]
    time.perf_counter = lambda: now[0]

    def make(file=None, rows=4, wide=False):
        size = len(Path(file).read_text()) if file else 1

        def model(x):
            now[0] += 0.01 * COST * size
            return x * 2

        return model, torch.ones(rows)

    def cut():
        return make()
"""
HEADER = "baseline: baseline.csv\ndevices: {cpu: {backends: eager}}\n"


def spec(**models):
    entries = {name: {"factory": "models.py:make"} | keys for name, keys in models.items()}
    return f"{HEADER}models: {json.dumps(entries)}\n"


def start(project, **models):
    project.write("models.py", MODELS)
    project.write("torchgate.yaml", spec(**models))
    project.write("baseline.csv", "id,machine\n")
    return project.commit()


def messages(run, name):
    return "\n".join(f"{f['message']} {f['remedy']}" for f in run.case(name)["findings"])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Everything gets four times as slow, behind one obstacle each."""
    project = Project(tmp_path_factory.mktemp("work") / "project")
    project.write("../outside.txt", "x")
    project.write(".gitignore", "data/\n*.onnx\n*.npz\n")
    for name in ("data/deep/weights.bin", "built.onnx"):
        project.write(name, "x")
    (project.folder / "link.txt").symlink_to("../outside.txt")
    models = {
        "ignored": {"params": {"file": "data/deep/weights.bin"}},
        "built": {"params": {"file": "built.onnx"}},
        "linked": {"params": {"file": "link.txt"}},
        "parameter": {},
        "before": {"params": {"rows": 5}},
        "stored": {"stored_outputs": True, "checks": "correctness"},
        "samples": {"factory": "models.py:cut"},
    }
    start(project, **models)
    project.edit("models.py", "COST = 1", "COST = 4")
    project.edit("models.py", "return make()", "return make(rows=1)")
    project.write("tests/torch/__init__.py", "")
    models |= {"parameter": {"params": {"wide": False}}, "after": models.pop("before")}
    (project.folder / "torchgate.yaml").unlink()
    project.write("gate.yaml", spec(**models))
    outcome = project.torchgate("run", "gate.yaml", "--base=HEAD")
    outcome.project = project
    return outcome


@pytest.mark.parametrize("name", ["ignored", "linked", "parameter", "after"])
def test_the_slowdown_is_seen_past_ignored_data_links_renames_and_a_namesake(run, name):
    assert (run.exit_code, run.case(name)["duel"]) == (1, "slower"), run.output


def test_a_changed_id_is_said(run):
    assert "compared with `before[rows=5]/cpu/eager" in messages(run, "after")


def test_a_file_that_is_made_from_code_is_not_shared_and_the_line_to_add_is_given(run):
    assert run.case("built")["verdict"] == "error"
    assert "`untracked: [built.onnx]`" in messages(run, "built")


def test_outputs_that_are_not_stored_lack_evidence_and_accept_warns_of_gitignore(run):
    assert run.case("stored")["verdict"] == "error"
    accepted = run.project.torchgate("accept", "gate.yaml", "--only=stored", "--only=ignored")
    assert "git ignores `baseline-outputs/stored-" in accepted.output
    assert "up to 4.00x the base's time is now allowed" in accepted.output


def test_edited_samples_are_a_loosening(run):
    assert "`samples`: its samples were edited: `args[0]`" in run.output


def test_a_base_that_cannot_run_blocks_in_version_2_until_that_is_accepted(project):
    start(project, m={})
    project.edit("models.py", "COST = 1", "COST = 1 / 0")
    project.commit()
    project.edit("models.py", "1 / 0", "1")
    assert project.torchgate("run", "--base=HEAD").exit_code == 3
    assert project.torchgate("accept").exit_code == 0
    run = project.torchgate("run", "--base=HEAD")
    assert run.exit_code == 0 and "accepted: no duel" in run.output


@pytest.mark.parametrize("flags", [[], ["--base=HEAD"]])
def test_an_installed_copy_never_stands_in_for_the_working_tree(project, flags):
    factory = "import torch, mylib\nmake = lambda: (mylib.double, torch.ones(2))"
    code = "double = lambda x: x * 2"
    project.write("models.py", factory)
    project.write("score.py", "import mylib, helper\nprint(':score,1;')")
    project.write("src/helper.py", "")
    project.write("python/mylib/__init__.py", code)
    project.write(".gitignore", "env")
    project.write("env/site-packages/mylib/__init__.py", code)
    project.write(
        "torchgate.yaml",
        """
        devices: {cpu: {backends: eager}}
        models: {m: {factory: "models.py:make", checks: correctness}}
        scripts: {s: {script: score.py, metrics: {score: {better: higher}}}}
        """,
    )
    project.commit()
    project.edit("python/mylib/__init__.py", "2", "float('nan')")
    run = project.torchgate("run", *flags, PYTHONPATH="env/site-packages")
    assert run.exit_code == 3
    for name in ("m", "s"):
        assert "not from `python/mylib/__init__.py`" in messages(run, name)


SCRIPT = "baseline: baseline.csv\nscripts:\n" + "".join(
    f"  {name}: {{script: {name}.py, metrics: {{cost: {{better: lower}}}}}}\n" for name in "ab"
)


@pytest.fixture
def scripts(project):
    project.write("torchgate.yaml", SCRIPT)
    project.write("baseline.csv", "id,machine,metric_cost\na/cpu/script,m,1\nb/cpu/script,m,1\n")
    for name in "ab":
        project.write(f"{name}.py", "print(':cost,1;')")
    project.first = project.commit()
    return project


def test_with_base_baseline_each_case_meets_the_commit_of_its_own_row(scripts):
    for name in "ab":
        scripts.write(f"{name}.py", "print(':cost,1.4;')")
    scripts.commit()
    scripts.edit("baseline.csv", "b/cpu/script,m,1", "b/cpu/script,m,1.4\na/cpu/script,other,1")
    accepted = scripts.commit()
    run = scripts.torchgate("run", "--base=baseline")
    assert [run.case(name)["verdict"] for name in "ab"] == ["fail", "pass"]
    assert run.results["base_commit"] == accepted and f"--base {scripts.first[:12]}" in run.output


def test_the_previous_tag_is_a_base_on_the_command_line_and_a_glob_must_match(scripts):
    assert scripts.torchgate("run", "--base=previous-tag").exit_code == 0  # the first release
    scripts.git("tag", "v1")
    scripts.write("a.py", "print(':cost,2;')")
    scripts.commit()
    assert scripts.torchgate("run", "--base=previous-tag").exit_code == 1
    run = scripts.torchgate("run", "--base=previous-tag", "--release-tags=r*")
    assert run.exit_code == 3 and "no earlier release tag that matches `r*`" in run.output


def test_what_the_whole_run_cannot_do_is_missing_evidence(scripts):
    run = scripts.torchgate("run", "--only=a", "--only=typo")
    assert run.exit_code == 3 and run.results["gaps"] == ["`--only typo` matches no case."]


def test_dropping_the_selected_tag_is_a_loosening(scripts):
    scripts.edit("torchgate.yaml", "{script", "{tags: quick, script")
    scripts.commit()
    scripts.edit("torchgate.yaml", "b: {tags: quick, ", "b: {")
    run = scripts.torchgate("run", "--base=HEAD", "--tag=quick", "--fail-on=loosened")
    assert run.exit_code == 1 and "`b`: this run no longer selects it" in run.output


def test_each_way_to_name_a_python_counts(scripts):
    def python(cost):
        text = f'#!/bin/sh\nCOST={cost} exec "{sys.executable}" "$@"\n'
        scripts.write(f".venv/python{cost}", text).chmod(0o755)
        return f".venv/python{cost}"

    def costs(*flags, **variables):
        found = scripts.torchgate("run", "--base=HEAD", "--only=a", *flags, **variables)
        measured = found.case("a")["measurement"]
        return measured["printed"][0]["cost"], measured["duel"]["printed"][0]["cost"]

    scripts.write("a.py", "import os\nprint(f':cost,{os.environ[\"COST\"]};')")
    scripts.commit()
    assert costs("--python", python(2)) == (2, 2)
    assert costs("--base-python", python(3), TORCHGATE_CPU_PYTHON=python(4)) == (4, 3)
    scripts.write("torchgate.yaml", f"{SCRIPT}devices: {{cpu: {{base_python: {python(5)}}}}}")
    assert costs("--python", python(2), "--base-python", python(3)) == (2, 5)


@pytest.mark.parametrize("edited", ["config.json", "../sibling/helper.py", "weights.safetensors"])
def test_resume_runs_a_case_again_when_a_file_outside_git_has_changed(tmp_path, edited):
    project = Project(tmp_path / "project")
    project.write("torchgate.yaml", SCRIPT)
    project.write("baseline.csv", "id,machine\n")
    project.write("a.py", "import helper\nopen('config.json').read()\nprint(':cost,1;')")
    project.write("b.py", "print(':cost,1;')")
    project.write(".gitignore", "*.safetensors")
    project.commit()
    project.write("config.json", " ")
    project.write("../sibling/helper.py", " ")
    os.truncate(project.write("weights.safetensors", ""), 160_000_000)

    def resume():
        return project.torchgate("run", "--resume", PYTHONPATH="../sibling").output

    resume()
    assert "with 2 cases finished" in resume()
    with (project.folder / edited).open("r+b") as file:
        file.seek(1_500_000 * edited.endswith("safetensors"))
        file.write(b"#")
    assert "] a/cpu/script ..." in resume()


def test_a_floor_for_the_geometric_mean_fails_the_run(project):
    start(project, m={})
    project.write("same.py", "convert = lambda model, samples: lambda x: model(x)")
    project.edit("torchgate.yaml", "backends: eager", "backends: {same: {use: 'same.py:convert'}}")
    project.write("torchgate.yaml", project.read("torchgate.yaml") + "geomean_speedup: 2")
    run = project.torchgate("run")
    assert run.exit_code == 1 and "the mean speedup is too low" in run.output
    assert run.results["findings"][0]["message"].startswith("1.000x (< 2.00x")
    assert "geomean_speedup" not in [case["id"] for case in run.results["cases"]]
