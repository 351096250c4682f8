"""Accepting on branches, with real git. The case is a script that prints a cost.

Most runs here skip the script itself: `judge` works its cost out, and writes the same results.
"""

import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from support import make_run
from torchgate.commands.accept import Request, accept
from torchgate.errors import InvalidFileError, NotAcceptableError
from torchgate.judge import judge_case
from torchgate.records import DEFAULT_OUT, DEFAULT_SPEC, Environment, Invocation, Measurement
from torchgate.repo.base import check_out
from torchgate.report.console import Console
from torchgate.report.markdown import render_comment
from torchgate.store.project import Criteria, Project
from torchgate.store.reports import publish
from torchgate.system.files import make_ignored_folder

SCRIPT = "print(':cost,', sum(map(int, open('costs.txt').read().split())), ';', sep='')"
SPEC = "scripts: {bench: {script: bench.py, metrics: {cost: {better: lower, change: 1%}}}}"


@pytest.fixture
def work(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.write("bench.py", SCRIPT)
    project.write("costs.txt", "10\n0\n0\n0\n20\n")
    project.write(DEFAULT_SPEC, SPEC)
    project.commit()
    return project


def printed(folder):
    return ({"cost": float(sum(map(int, (folder / "costs.txt").read_text().split())))},) * 4


def judge(base=None):
    own = Project.load(DEFAULT_SPEC)
    [case] = own.spec.cases
    found = Measurement(printed=printed(Path()), environment=Environment("a CPU", "", ""))
    if base:
        with check_out(base, own, []) as bases:
            side, duel = bases.usual.side(case)
            found = replace(found, duel=replace(duel, printed=printed(side.folder)))
    result = judge_case(Criteria(own, own, 1).evidence(case, found))
    invocation = Invocation(DEFAULT_SPEC, DEFAULT_OUT)
    run = make_run(result, invocation=invocation, spec_digest=own.spec.digest)
    make_ignored_folder(Path(DEFAULT_OUT))
    publish(run, Path(DEFAULT_OUT))
    return run


def accept_run(*causes):
    assert accept(Request(DEFAULT_SPEC, Path(DEFAULT_OUT), causes=causes), Console()) == []


def files():
    return sorted(Path().glob("torchgate-accepted/*"))


def accept_command(run):
    [line] = [line for line in render_comment(run).splitlines() if "torchgate accept" in line]
    return shlex.split(line)[1:]


def accepted_branch(work, name, old, new):
    work.git("checkout", "--quiet", "-b", name, "main")
    work.edit("costs.txt", old, new)
    assert judge("main").verdict == "fail"
    accept_run()
    work.commit()


def merge(work, name):
    work.git("checkout", "--quiet", "main")
    work.git("merge", "--quiet", "--no-edit", name)  # which fails on a conflict


def test_two_branches_merge_and_lapsed_changes_go_but_still_count_for_a_release(work):
    work.git("tag", "v1")
    accepted_branch(work, "earlier", "10", "11")
    merge(work, "earlier")
    [lapsed] = files()

    accepted_branch(work, "one", "11", "15")
    accepted_branch(work, "other", "20", "24")  # the same cost, so nearly the same file
    merge(work, "one")
    before_other = work.git("rev-parse", "HEAD")
    merge(work, "other")
    assert len(files()) == 2 and not lapsed.exists()
    assert judge(before_other).verdict == "fail"  # neither covers the two together
    assert judge("main").verdict == "pass"

    work.write("costs.txt", "11 20")
    for file in files():  # they now accept nothing, but name the file that went before them
        file.write_text(file.read_text().replace("figure:", "unknown:"))
    assert work.torchgate("run", "--base=v1").exit_code == 0


def test_a_change_of_this_very_branch_is_kept_though_the_base_has_it(work):
    accepted_branch(work, "topic", "10", "15")
    work.edit("costs.txt", "20", "25")
    judge("HEAD")
    accept_run()
    assert len(files()) == 2


def test_the_baseline_follows_an_accepted_figure_without_being_rewritten(work):
    work.write(DEFAULT_SPEC, f"baseline: baseline.csv\n{SPEC}")
    assert work.torchgate("run", "--base=main").exit_code == 0  # the base is evidence enough
    judge()
    accept_run()
    baseline = work.read("baseline.csv")
    work.commit()
    accepted_branch(work, "dearer", "10", "15")
    merge(work, "dearer")
    assert work.read("baseline.csv") == baseline and judge().verdict == "pass"
    accept_run()
    assert [row["metric_cost"] for row in work.rows("baseline.csv")] == ["35.0"]

    Path("baseline.csv").unlink()
    assert work.torchgate("run", "--base=main").exit_code == 3  # but the base has one


@pytest.mark.parametrize("command", [(), ("pytest",)])
def test_the_comments_command_needs_no_run_and_for_a_command_no_spec(work, command):
    work.edit("costs.txt", "10", "15")
    run = judge("main")
    words = accept_command(replace(run, invocation=replace(run.invocation, command=command)))
    shutil.rmtree(DEFAULT_OUT)
    if command:
        Path(DEFAULT_SPEC).unlink()
    with pytest.raises(NotAcceptableError, match="cut off"):
        accept_run(words[-1][:-8])
    assert work.torchgate(*words).exit_code == 0
    work.write(DEFAULT_SPEC, SPEC)
    assert judge("main").verdict == "pass"


def test_a_later_version_replaces_its_file_and_a_damaged_one_is_refused(work):
    accepted_branch(work, "topic", "10", "15")
    [first] = files()
    accept_run()
    assert files() == [first]
    work.edit("costs.txt", "15", "19")
    assert judge("main").verdict == "fail"
    with pytest.raises(NotAcceptableError, match="has no cause `abc`"):
        accept_run("abc")
    accept_run()
    [second] = files()
    assert second != first

    second.write_text(second.read_text()[:100])
    with pytest.raises(InvalidFileError, match=rf"{second.name}:\d+: it is damaged"):
        judge()
