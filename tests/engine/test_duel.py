"""Real duels in real repositories. The models keep their own clock, so nothing is left to luck."""

import json
import os
import sys
from contextlib import nullcontext

import pytest

from support import Project, is_running
from torchgate.commands.run import run_gate
from torchgate.engine.cards import Card, Cards
from torchgate.engine.models import sampler
from torchgate.engine.runner import Runner
from torchgate.engine.workers import memory_guard
from torchgate.records import Invocation
from torchgate.report.console import Console

MODELS = """
    import importlib, json, os, time
    from pathlib import Path
    import torch

    COST = 1.0
    now = [0.0]
    time.perf_counter = lambda: now[0]

    def costing(cost):
        def model(x):
            now[0] += 0.01 * cost
            return x * 2

        return model, torch.ones(4)

    def own():
        return costing(COST)

    def imported(module):
        return costing(importlib.import_module(module).COST)

    def read(file):
        return costing(float(Path(os.path.expandvars(file)).read_text()))

    def crashing_in_duels():
        model, x = own()
        return (lambda x, first=os.getpid(): model(x) if works(first) else os.abort()), x

    def works(builder):
        # Only in the first process that built it, unless this is the base.
        first = Path(os.environ["SCRATCH"], f"first{COST}")
        if not first.exists():
            first.write_text(str(builder))
        return COST == 1 or first.read_text() == str(os.getpid())
"""
HEADER = "baseline: baseline.csv\ndevices: {cpu: {backends: eager}}\n"
OWN = "  own: {factory: 'models.py:own'}\n"

# What setuptools leaves in site-packages for `pip install -e .` of a package in another folder.
EDITABLE_FINDER = """
    import importlib.util, os, sys

    class Finder:
        @staticmethod
        def find_spec(name, path=None, target=None):
            if name == "mapped":
                file = os.environ["HEAD"] + "/lib/elsewhere/__init__.py"
                return importlib.util.spec_from_file_location(name, file)

    sys.meta_path.append(Finder)
"""


def entry(name, factory, **params):
    return f"  {name}: {json.dumps({'factory': f'models.py:{factory}', 'params': params})}\n"


def duel_finding(run, name):
    return next(f["message"] for f in run.case(name)["findings"] if f["kind"] == "duel")


def start(project, models=OWN):
    project.write("models.py", MODELS)
    project.write("torchgate.yaml", f"{HEADER}models:\n{models}")
    project.write("baseline.csv", "id,machine\n")
    project.write(".gitignore", "torchgate-out\n*.bin\n*.onnx\n")
    return project.commit()


@pytest.fixture(scope="module")
def run(shared_project, tmp_path_factory):
    """Everything gets 50% slower, each through another way of being installed."""
    project, site = shared_project, ".venv/lib/site-packages"
    sources = {
        "on_path": "python/on_path.py",
        "mapped": "lib/elsewhere/__init__.py",
        "copied.layers": "packages/copied/layers.py",
        "stale": "packages/stale/__init__.py",
    }
    models = OWN + "".join(entry(n.split(".")[0], "imported", module=n) for n in sources)
    models += entry("untracked", "read", file="weights.onnx")
    models += entry("shared", "read", file="data/shared.bin")
    models += entry("absolute", "read", file="$HEAD/cost.txt")
    models += entry("built", "imported", module="generated") + entry("crash", "crashing_in_duels")
    for file in sources.values():
        project.write(file, "COST = 1.0\n")
    for file in ("weights.onnx", "data/shared.bin", "data/tracked.txt", "cost.txt"):
        project.write(file, "1.0")
    project.write("packages/copied/__init__.py", "")
    start(project, models)

    for file in (*sources.values(), "models.py", "cost.txt"):
        project.edit(
            file, "COST = 1.0" if ".py" in file else "1.0", "COST = 1.5" if ".py" in file else "1.5"
        )
    project.write("python/generated.py", "COST = 1.0\n")
    project.write(f"{site}/sitecustomize.py", EDITABLE_FINDER)
    project.write(f"{site}/copied/__init__.py", "")
    project.write(f"{site}/copied/layers.py", "COST = 1.5\n")
    project.write(f"{site}/stale/__init__.py", "COST = 1.0\n")
    spec = project.read("torchgate.yaml") + entry("new", "own") + "untracked: data\n"
    project.write("torchgate.yaml", spec)
    project.before = project.git("status", "--porcelain"), project.git("worktree", "list")
    return project.torchgate(
        *("run", "--base", "HEAD"),
        HEAD=str(project.folder),
        PYTHONPATH=f"python{os.pathsep}{site}",
        SCRATCH=str(tmp_path_factory.mktemp("scratch")),
    )


@pytest.mark.parametrize("name", ["own", "on_path", "mapped", "copied"])
def test_the_base_runs_its_own_code_however_the_project_is_installed(run, name):
    assert run.case(name)["duel"] == "slower"
    assert duel_finding(run, name) == "1.500x the base's time (> 1.05x; +42.9% from target)"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("new", "the case is new since the base"),
        ("untracked", "model_fail_to_load: FileNotFoundError"),
        ("built", "No module named 'generated'"),
        ("absolute", "it read `cost.txt` from the working tree"),
    ],
)
def test_a_duel_that_would_prove_nothing_says_so(run, name, cause):
    assert run.case(name)["duel"] is None
    assert cause in duel_finding(run, name) and "no duel" in duel_finding(run, name)


def test_a_stale_installed_copy_is_missing_evidence(run):
    assert run.case("stale")["verdict"] == "error"
    assert "not from `packages/stale/__init__.py`" in run.message("stale")


def test_untracked_files_can_be_shared(run):
    assert run.case("shared")["duel"] == "unchanged"


def test_this_sides_crash_in_a_duel_fails_the_case(run):
    assert run.case("crash")["verdict"] == "fail" and "SIGABRT" in run.message("crash")


def test_the_raw_times_are_kept_and_the_users_tree_is_untouched(run, shared_project):
    pairs = run.case("own")["measurement"]["duel"]["pairs"]
    assert len(pairs) == 4 and pairs[0]["candidate"][0] == pytest.approx(0.015)
    project = shared_project
    assert project.before == (project.git("status", "--porcelain"), project.git("worktree", "list"))
    assert f"--base {project.git('rev-parse', 'HEAD')[:12]}  # to reproduce" in run.output


def test_an_accepted_slowdown_passes_on_any_machine_until_it_is_merged(project):
    base = start(project)
    project.edit("models.py", "COST = 1.0", "COST = 1.2")
    assert project.torchgate("run", "--base", base).exit_code == 1
    assert project.torchgate("accept").exit_code == 0
    [file] = project.folder.glob("torchgate-accepted/*")
    [case] = json.loads(file.read_text())["cases"]
    assert 1.2 <= float(case["accepts"][0].removeprefix("slowdown:")) <= 1.201
    project.edit(file, case["machine"], "Another CPU")
    merged = project.commit()
    run = project.torchgate("run", "--base", base)
    assert run.exit_code == 0 and "slower, as accepted" in run.output
    assert "a slowdown of up to 1.20x was accepted" in run.output

    project.edit("models.py", "COST = 1.2", "COST = 1.3")
    project.commit()
    run = project.torchgate("run", "--base", "baseline")
    assert (run.exit_code, run.results["base_commit"]) == (1, merged)


def test_a_python_that_is_named_for_the_base_overrides_its_requirements(project):
    start(project)
    project.write("requirements.txt", "torch==3")
    project.write(".venv/python", f'#!/bin/sh\nOLD=0.5 exec "{sys.executable}" "$@"\n').chmod(0o755)
    project.edit("models.py", "COST = 1.0", "COST = float(os.environ.get('OLD', 1))")
    project.git("commit", "--all", "--message=read the environment")
    run = project.torchgate("run", "--base", "HEAD", "--base-python", ".venv/python")
    assert "2.000x the base's time" in run.output
    assert project.torchgate("run", "--base", "HEAD", "--base-python", "a/typo").exit_code == 3


def run_with_few_workers(project, monkeypatch, most, *edit):
    """The factory raises if more than `most` processes hold its model."""
    start(project)
    count = "    with open(os.environ['PIDS'], 'a') as pids:\n"
    count += "        holders = {os.getpid(), *map(int, open(os.environ['PIDS']))}\n"
    count += f"        assert sum(os.path.exists('/proc/%d' % p) for p in holders) <= {most}\n"
    count += "        print(os.getpid(), file=pids)\n"
    project.edit("models.py", "def own():\n", f"def own():\n{count}")
    project.commit()
    project.edit("models.py", *edit)
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("PIDS", str(project.folder / "pids.bin"))
    [case] = run_gate(Invocation("torchgate.yaml", "torchgate-out", base="HEAD"), Console()).cases
    assert not any(is_running(int(pid)) for pid in project.read("pids.bin").split())
    return case


def test_without_room_for_both_the_sides_take_turns(project, monkeypatch):
    monkeypatch.setattr(memory_guard, "has_room_for", lambda size: False)
    case = run_with_few_workers(project, monkeypatch, 1, "COST = 1.0", "COST = 2.0")
    assert case.metrics.duel_ratio == pytest.approx(2) and "took turns" in case.findings[0].detail


@pytest.mark.parametrize(("is_exclusive", "most"), [(True, 1), (False, 2)])
def test_an_exclusive_card_holds_one_side_at_a_time_and_no_profiled_one_is_timed(
    project, monkeypatch, is_exclusive, most
):
    """The case runs on the CPU, with a lease for a card. A profile slows its process for good."""
    monkeypatch.setattr(Cards, "find", lambda: Cards([Card(is_exclusive=is_exclusive)], None))
    monkeypatch.setattr(Runner, "_lease_card", lambda *_: nullcontext("0"))
    slowed = "        globals().setdefault('drag', [1])\n"
    slowed += "        drag[0] = 5 if torch.autograd._profiler_enabled() else drag[0]\n"
    slowed += "        now[0] += 0.01 * cost * drag[0]"
    case = run_with_few_workers(project, monkeypatch, most, "        now[0] += 0.01 * cost", slowed)
    duel = case.measurement.duel
    assert case.verdict == "pass" and duel.took_turns is is_exclusive
    assert max(max(pair.candidate) for pair in duel.pairs) == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("worker", "available", "has_room"), [(30, 65, True), (40, 55, False), (5, 20, True)]
)
def test_two_sides_leave_a_quarter_of_the_memory(monkeypatch, worker, available, has_room):
    monkeypatch.setattr(memory_guard, "_memory", lambda: (100, available))
    assert memory_guard.has_room_for_second(worker) is has_room


def test_a_large_model_is_never_held_three_times(project, monkeypatch):
    monkeypatch.setattr(sampler, "_LARGE_WORKER_BYTES", 0)
    duel = run_with_few_workers(project, monkeypatch, 2, "x * 2", "x * 3").measurement.duel
    assert duel.results.answer == "changed" and not duel.took_turns


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--base", "nowhere"], "the base `nowhere` is no commit"),
        (["--base=--upload-pack=x"], "is no commit"),
        (["--base", ""], "it is empty"),
        (["--base", "baseline", "--baseline", "other.csv"], "needs a baseline in git"),
        (["--base-baseline"], "needs a `--base`"),
    ],
)
def test_a_base_that_is_not_there_is_refused(project, arguments, cause):
    start(project)
    run = project.torchgate("run", *arguments)
    assert run.exit_code == 2 and cause in run.output


COMPILED = """
    import itertools
    import torch

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.calls = torch.nn.Linear(16, 16), 0

        def forward(self, x):
            x = self.linear(x)
            # more
            return x

    def net():
        return Net(), torch.randn(8, 16)

    def counting():
        net, calls = Net(), itertools.count()
        count = torch.compiler.disable(lambda: setattr(net, "calls", next(calls) > 4))
        return (lambda x: count() or net(x)), torch.randn(8, 16)
"""


def test_under_inductor_counts_repeat_and_changes_are_explained(tmp_path):
    project = Project(tmp_path)
    project.write("models.py", COMPILED)
    settings = "thresholds: {slowdown: 10000%}, timing_budget: 0.1"
    models = "".join(
        f"  {n}: {{factory: 'models.py:{n}', {settings}}}\n" for n in ("net", "counting")
    )
    project.write("torchgate.yaml", f"models:\n{models}")
    project.commit()
    project.edit("models.py", "# more", "if self.calls: x = self.linear(x)")
    run = project.torchgate("run", "--base", "HEAD")

    same = run.case("net")["measurement"]
    assert same["flops"] == same["duel"]["flops"] == 2 * 8 * 16 * 16
    assert same["memory"] == same["duel"]["memory"]
    assert same["compilation"]["captured"] == same["duel"]["compilation"]["captured"] != []
    assert "aten::addmm" in [operator["name"] for operator in same["profile"]]
    [finding] = [f for f in run.case("counting")["findings"] if f["kind"] == "recompiles"]
    assert finding["message"] == "1 recompile (> 0; +1 from target)"
    assert "models.py:" in finding["detail"] and ".calls" in finding["detail"]
