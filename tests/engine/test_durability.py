"""Kills, clashes and full disks lose nothing."""

import os
import shutil
import signal
import subprocess
import time

import psutil
import pytest

from support import TORCHGATE, wait_until

pytestmark = pytest.mark.cold

MODELS = """
    import os, time
    from pathlib import Path
    import torch

    def make(n):
        with open("../built", "a") as built:
            print(n, os.getpid(), file=built)
        while Path(f"../hold-{n}").exists():
            time.sleep(0.05)
        return torch.nn.Tanh(), torch.ones(2)
"""
SPEC = """
    baseline: baseline.csv
    devices: {cpu: {backends: eager}}
    models:
      m: {factory: "models.py:make", params: {n: [0, 1, 2, 3]}, checks: correctness}
"""
SCRIPTS = """
    baseline: baseline.csv
    scripts:
      s: {script: score.py, params: {n: %s}, metrics: {score: {better: higher}}}
"""
RUN = ("run", "work/torchgate.yaml")


@pytest.fixture
def work(project):
    project.write("work/models.py", MODELS)
    project.write("work/torchgate.yaml", SPEC)
    project.write("work/baseline.csv", "id,machine\n")
    project.write("built", "")
    return project


def with_scripts(project, count):
    project.write("work/score.py", "import sys\nprint(f':score,{sys.argv[-1]};')")
    project.write("work/torchgate.yaml", SCRIPTS % list(range(count)))


def journal(project):
    return {
        path: path.read_text() for path in project.folder.glob("torchgate-out/journal/*-*.json")
    }


def strays(project):
    processes = psutil.process_iter(["cwd"])
    return [p for p in processes if str(p.info["cwd"]).startswith(str(project.folder))]


def test_after_a_kill_resume_runs_only_the_rest_and_only_of_the_same_code(work):
    hold = work.write("hold-2", "")
    process = work.start(*RUN, "--jobs=2")
    wait_until(lambda: len(journal(work)) == 3)
    assert "another torchgate is using it" in work.torchgate(*RUN).output
    process.send_signal(signal.SIGKILL)
    assert work.finish(process).results is None
    wait_until(lambda: not strays(work))
    hold.unlink()

    for name, old, new, what in [
        ("models.py", "Tanh", "ReLU", "code"),
        ("torchgate.yaml", "correctness", "performance", "spec"),
    ]:
        work.edit(f"work/{name}", old, new)
        refused = work.torchgate(*RUN, "--resume")
        assert refused.exit_code == 2 and f"the {what} has changed" in refused.output
        work.edit(f"work/{name}", new, old)

    work.write("built", "")
    resumed = work.torchgate(*RUN, "--resume")
    assert (resumed.exit_code, len(resumed.results["cases"])) == (0, 4)
    assert {line.split()[0] for line in work.read("built").splitlines()} == {"2"}


def test_a_kill_at_any_moment_leaves_no_partial_green_lost_case_or_stray_process(work):
    with_scripts(work, 25)
    finished, delay = {}, 0.0
    while True:
        process = work.start(*RUN, "--resume")
        time.sleep(delay := delay * 1.1 + 0.05)  # so that the kills fall all over its life
        process.kill()
        outcome = work.finish(process)
        wait_until(lambda: not strays(work))
        assert finished.items() <= journal(work).items()
        finished = journal(work)
        assert not outcome.results or len(finished) == len(outcome.results["cases"]) == 25
        if outcome.exit_code != -signal.SIGKILL:
            break
    assert outcome.exit_code == 0 and work.read("work/baseline.csv") == "id,machine\n"


def test_the_time_limit_ends_with_a_report_of_what_did_not_run(work):
    work.write("hold-0", "")
    run = work.torchgate(*RUN, "--time-limit=2s", "--jobs=1")
    assert run.exit_code == 3 and "ran out of its time limit with 4 cases to go" in run.output
    assert "m[n=3]" not in work.read("built") and "not_run" in work.read("torchgate-out/summary.md")
    assert not strays(work)


def test_accepts_at_once_all_land(work):
    with_scripts(work, 6)
    assert work.torchgate(*RUN).exit_code == 0
    accepts = [work.start("accept", RUN[1], f"--only=*={n}]*") for n in range(6)]
    assert [work.finish(process).exit_code for process in accepts] == [0] * 6
    assert len(work.rows("work/baseline.csv")) == 6


def can_mount():
    command = ["unshare", "--map-root-user", "--mount", "mount", "-t", "tmpfs", "none", "/mnt"]
    return shutil.which("unshare") and not subprocess.run(command, capture_output=True).returncode


@pytest.mark.skipif(not can_mount(), reason="needs a mount namespace, for a disk to fill")
def test_a_full_disk_is_a_clear_error_that_leaves_the_old_baseline_whole(work):
    with_scripts(work, 2)
    assert work.torchgate(*RUN).exit_code == 0
    script = """
        mkdir disk && mount -t tmpfs -o size=64k none disk && cp work/baseline.csv disk
        cat /dev/zero > disk/filler
        $TORCHGATE accept work/torchgate.yaml --baseline disk/baseline.csv; echo "accept: $?"
        $TORCHGATE run work/torchgate.yaml --out disk/out; echo "run: $?"
        cmp work/baseline.csv disk/baseline.csv && ls -A disk disk/out
    """
    done = subprocess.run(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", script],
        cwd=work.folder,
        env=os.environ | {"TORCHGATE": TORCHGATE},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "accept: 3" in done.stdout and "run: 3" in done.stdout
    assert done.stderr.count("as the disk is full") == 2 and "Traceback" not in done.stderr
    assert ".tmp" not in done.stdout and "results.json" not in done.stdout


def test_a_run_clears_only_its_own_files_from_a_shared_folder(work):
    names = ["logs/train-20240101.log", "outputs/run-20240101/model.pt", "journal/day-20240101.txt"]
    files = [work.write(f"torchgate-out/{name}", "mine") for name in names]
    for count in (2, 1):
        with_scripts(work, count)
        assert work.torchgate(*RUN).exit_code == 0
    assert all(file.exists() for file in files)
    assert len(list(work.folder.glob("torchgate-out/logs/s-*"))) == 1


def test_a_python_that_crashes_is_no_absent_device(work):
    work.write("work/env/python", "#!/bin/sh\nkill -ABRT $$\n").chmod(0o755)
    work.edit("work/torchgate.yaml", "eager}", "eager, optional: true, python: env/python}")
    assert {case["status"] for case in work.torchgate(*RUN).results["cases"]} == {"fail_to_run"}
