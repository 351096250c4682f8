"""Accepting on branches. The cases are scripts that print a cost, so no worker imports torch."""

import shlex
import shutil

import pytest

from support import Project

SCRIPT = "import sys, costs\nprint(f':cost,{costs.A + costs.B};')\n"
COSTS = "A = 10\n\n\n\nB = 10\n"
SPEC = """
    scripts:
      bench:
        script: bench.py
        params: {size: [1, 2]}
        metrics: {cost: {better: lower, change: 1%}}
"""


def start(project, spec=SPEC):
    project.write("bench.py", SCRIPT)
    project.write("costs.py", COSTS)
    project.write("torchgate.yaml", spec)
    project.write(".gitignore", "__pycache__")
    project.commit()


def files(project):
    return sorted(project.folder.glob("torchgate-accepted/*"))


def accept_command(text):
    [line] = [line for line in text.splitlines() if "torchgate accept" in line]
    return shlex.split(line.lstrip(" $"), comments=True)[1:]


def accepted_branch(project, name, old, new):
    project.git("checkout", "--quiet", "-b", name, "main")
    project.edit("costs.py", old, new)
    run = project.torchgate("run", "--base=main")
    assert run.exit_code == 1
    assert project.torchgate(*accept_command(run.output)).exit_code == 0
    project.commit()


def merge(project, name):
    project.git("checkout", "--quiet", "main")
    project.git("merge", "--quiet", "--no-edit", name)  # which fails on a conflict


def test_two_branches_merge_and_lapsed_changes_go_but_still_count_for_a_release(project):
    start(project)
    project.git("tag", "v1")
    accepted_branch(project, "earlier", "A = 10", "A = 11")
    merge(project, "earlier")
    [lapsed] = files(project)

    accepted_branch(project, "one", "A = 11", "A = 15")
    accepted_branch(project, "other", "B = 10", "B = 14")  # the same cost, so the same file
    merge(project, "one")
    before_other = project.git("rev-parse", "HEAD")
    merge(project, "other")
    assert len(files(project)) == 2 and not lapsed.exists()
    assert project.torchgate("run", "--base", before_other).exit_code == 1  # neither covers both
    assert project.torchgate("run", "--base=main").exit_code == 0

    project.edit("costs.py", "A = 15\n\n\n\nB = 14", "A = 11\n\n\n\nB = 10")
    for file in files(project):  # they now accept nothing, but name the file that went before them
        project.write(file, file.read_text().replace("figure:", "unknown:"))
    assert project.torchgate("run", "--base=v1").exit_code == 0


def test_the_baseline_follows_an_accepted_figure_without_being_rewritten(project):
    start(project, f"    baseline: baseline.csv{SPEC}")
    assert project.torchgate("run", "--base=main").exit_code == 0  # the base is evidence enough
    assert project.torchgate("accept").exit_code == 0
    baseline = project.read("baseline.csv")
    project.commit()
    accepted_branch(project, "dearer", "A = 10", "A = 15")
    merge(project, "dearer")
    assert project.read("baseline.csv") == baseline
    assert project.torchgate("run").exit_code == project.torchgate("accept").exit_code == 0
    assert [row["metric_cost"] for row in project.rows("baseline.csv")] == ["25.0"] * 2

    (project.folder / "baseline.csv").unlink()
    assert project.torchgate("run", "--base=main").exit_code == 3  # but the base has one


@pytest.fixture(scope="module")
def red(shared_project):
    start(shared_project)
    shared_project.git("checkout", "--quiet", "-b", "topic")
    shared_project.edit("costs.py", "A = 10", "A = 15")
    assert shared_project.torchgate("run", "--base=main").exit_code == 1
    return accept_command(shared_project.torchgate("report", "--format=comment").output)


@pytest.fixture
def laptop(red, shared_project, tmp_path):
    without_run = shutil.ignore_patterns("torchgate-out")
    return Project(shutil.copytree(shared_project.folder, tmp_path / "laptop", ignore=without_run))


def test_the_comments_command_needs_no_run_and_a_later_version_replaces_its_file(red, laptop):
    assert laptop.torchgate(*red).exit_code == laptop.torchgate(*red).exit_code == 0
    [first] = files(laptop)
    run = laptop.torchgate("run", "--base=main")
    assert run.exit_code == 0 and "a worse `metric_cost` was accepted" in run.output

    laptop.edit("costs.py", "A = 15", "A = 20")
    assert laptop.torchgate("run", "--base=main").exit_code == 1
    assert "has no cause `abc`" in laptop.torchgate("accept", "--cause=abc").output
    assert laptop.torchgate("accept").exit_code == 0
    [second] = files(laptop)
    assert second != first

    second.write_text(second.read_text()[:100])
    run = laptop.torchgate("run")
    assert run.exit_code == 2 and second.name in run.output and "it is damaged" in run.output


def test_a_code_that_is_cut_off_is_refused(red, laptop):
    accept = laptop.torchgate(*red[:-1], red[-1][:-8])
    assert accept.exit_code == 2 and "cut off" in accept.output and not files(laptop)
