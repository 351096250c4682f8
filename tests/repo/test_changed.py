"""`--changed` runs whatever a change could reach."""

import py_compile

import pytest

FACTORY = """
    import importlib, subprocess
    from pathlib import Path
    import torch

    def make(how):
        if how == "by_name":
            importlib.import_module("parts." + "edited")
        if how == "reads":
            Path("NOTES.md").read_text()
        if how == "globs":
            list(Path("prompts").glob("*.md"))
        if how == "loads":
            spec = importlib.util.spec_from_file_location("settings", "config.py")
            spec.loader.exec_module(importlib.util.module_from_spec(spec))
        if how == "maps":
            return torch.nn.Tanh(), torch.from_file("NOTES.md", size=1, dtype=torch.uint8) / 99
        if how == "spawns":
            subprocess.run(["true"])
        return torch.nn.Tanh(), torch.ones(2)
"""
LAZY = """
    import torch

    def make():
        def model(x):
            if torch.compiler.is_compiling():
                from parts import relay
            return x + 1

        return model, torch.ones(2)
"""
SPEC = """
    baseline: baseline.csv
    devices: {cpu: {backends: eager}}
    models:
      apart: &apart {factory: "models.py:make", params: {how: apart}, checks: correctness}
      by_name: {<<: *apart, params: {how: by_name}}
      reads: {<<: *apart, params: {how: reads}}
      spawns: {<<: *apart, params: {how: spawns}}
      lazy: {<<: *apart, factory: "lazy.py:make", params: {}}
      respecified: {<<: *apart, timeout: 100}
      reaccepted: *apart
      upgraded: *apart
"""
BASELINE = """
    id,machine,torch,graph_breaks
    reaccepted[how=apart]/cpu/eager/inference/default,m,,0
    upgraded[how=apart]/cpu/eager/inference/default,m,1.0,0
"""


@pytest.fixture
def work(project):
    files = {
        "models.py": FACTORY,
        "lazy.py": LAZY,
        "torchgate.yaml": SPEC,
        "baseline.csv": BASELINE,
    }
    files |= {"parts/__init__.py": "", "parts/relay.py": "from . import edited", "NOTES.md": "a"}
    files |= {"parts/edited.py": "", "parts/spare.py": "", "weights.bin": ""}
    for name, text in files.items():
        project.write(name, text)
    project.commit()
    return project


def changed(project, *only):
    return project.torchgate("run", "--base=HEAD", "--changed", *only)


def test_only_a_case_that_nothing_reaches_is_skipped(work):
    work.write("parts/edited.py", "EDITED = True")
    work.write("NOTES.md", "edited")
    work.edit("torchgate.yaml", "timeout: 100", "timeout: 200")
    work.edit("baseline.csv", "m,,0", "m,,1")
    run = changed(work, "--fail-on=skipped")
    statuses = {case["name"]: case["status"] for case in run.results["cases"]}
    assert statuses.pop("apart") == "unchanged" and set(statuses.values()) == {"pass"}
    assert run.exit_code == 0 and "7 passed, 1 unchanged" in run.output


def test_a_change_that_reaches_no_case_passes(work):
    work.write("parts/spare.py", "EDITED = True")
    run = changed(work, "--only=apart", "--only=lazy")
    assert run.exit_code == 0 and "2 cases: 2 unchanged" in run.output


def test_data_and_deletions_cast_doubt_on_everything(work):
    work.write("weights.bin", "native code may read this")
    (work.folder / "parts/spare.py").unlink()
    (work.folder / "NOTES.md").unlink()
    run = changed(work, "--only=apart")
    assert run.case("apart")["status"] == "pass"
    assert "no telling what depends on `NOTES.md`, `parts/spare.py`, `weights.bin`" in run.output


def test_a_file_that_git_ignores_may_have_been_made_by_the_changed_code(work):
    work.git("rm", "--quiet", "--cached", "NOTES.md")
    work.write(".gitignore", "NOTES.md")
    work.commit()
    work.write("parts/spare.py", "EDITED = True")
    run = changed(work, "--only=apart", "--only=reads")
    assert (run.case("apart")["status"], run.case("reads")["status"]) == ("unchanged", "pass")


def test_a_listed_folder_and_a_file_behind_a_fresh_pyc_count(work):
    py_compile.compile(work.write("config.py", "SIZE = 1"))
    work.write("prompts/a.md", "")
    work.write(".gitignore", "__pycache__")
    more = (
        "  globs: {<<: *apart, params: {how: globs}}\n  loads: {<<: *apart, params: {how: loads}}"
    )
    work.write("torchgate.yaml", work.read("torchgate.yaml") + more)
    work.commit()
    py_compile.compile(work.write("config.py", "SIZE = 22"))
    work.write("prompts/b.md", "")
    run = changed(work, "--only=apart", "--only=globs", "--only=loads")
    statuses = {case["name"]: case["status"] for case in run.results["cases"]}
    assert statuses == {"apart": "unchanged", "globs": "pass", "loads": "pass"}


def test_prose_that_native_code_reads_and_the_code_of_a_score_count(work):
    scores = """
        import torch

        def data():
            yield torch.ones(2), None

        def score(output, labels):
            return output * 1
    """
    work.write("scores.py", scores)
    more = "  maps: {<<: *apart, params: {how: maps}}\n"
    more += "  scored: {<<: *apart, quality: {data: 'scores.py:data', score: 'scores.py:score'}}\n"
    work.write("torchgate.yaml", work.read("torchgate.yaml") + more)
    work.commit()
    work.write("NOTES.md", "b")
    work.edit("scores.py", "* 1", "* 2")
    run = changed(work, "--only=apart", "--only=maps", "--only=scored")
    statuses = {case["name"]: case["status"] for case in run.results["cases"]}
    assert statuses == {"apart": "unchanged", "maps": "pass", "scored": "pass"}
