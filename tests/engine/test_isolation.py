"""Real crashes, hangs and leaks in real workers."""

import os
import signal
import sys

import pytest

from support import is_running, wait_until

pytestmark = pytest.mark.cold

MODELS = """
    import ctypes, os, signal, subprocess, sys, time
    from pathlib import Path
    import torch

    def fine():
        return (lambda x: x + 1), torch.ones(2)

    def misbehaving(how):
        return (lambda x: globals()[how]() or x + 1), torch.ones(2)

    def raises():
        print("last words")
        raise ValueError("bad shape")

    def segfaults():
        ctypes.string_at(0)

    def aborts():
        os.abort()

    def exits():
        os._exit(0)

    def quits():
        sys.exit(0)

    def kills_parent():
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(600)

    def allocates():
        torch.empty(2**60, dtype=torch.uint8)

    def hoards():
        hoard = [torch.ones(10**7) for _ in range(40)]
        time.sleep(600)

    def leaves_daemon():
        daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
        with open("pids", "a") as pids:
            print(os.getpid(), os.getppid(), daemon.pid, file=pids)

    def hangs():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        leaves_daemon()
        Path("hanging").touch()
        time.sleep(600)

    def chatters():
        os.write(1, b'{"measurement": {}}\\n\\xff' * 1000)
        assert sys.stdin.read() == ""

    def floods():
        while True:
            os.write(1, b"x" * 2**20)

    def inspects():
        assert torch.get_num_threads() == 1 and "gate" not in sys.modules
        assert not {"GITHUB_TOKEN", "GITHUB_STEP_SUMMARY"} & set(os.environ)
        with open("caches", "a") as caches:
            print(os.environ["TORCHINDUCTOR_CACHE_DIR"], file=caches)

    def crash_in_factory():
        os.abort()

    def convert(model, samples):
        return lambda x: os.abort()
"""


def spec(models, device="{backends: eager}"):
    lines = "".join(f"  {name}: {settings}\n" for name, settings in models.items())
    return f"devices: {{cpu: {device}}}\nmodels:\n{lines}"


def misbehaving(how, more=""):
    settings = f"params: {{how: {how}}}, checks: correctness, backends: eager, {more}"
    return f"{{factory: 'models.py:misbehaving', {settings}}}"


FINE = "{factory: 'models.py:fine', backends: eager}"


@pytest.fixture(scope="module")
def run(shared_project):
    kinds = (
        "raises segfaults aborts exits quits kills_parent allocates leaves_daemon chatters floods"
    )
    models = {how: misbehaving(how) for how in kinds.split()} | {
        "inspects": misbehaving("inspects", "dtype: [float32, float16]"),
        "hangs": misbehaving("hangs", "timeout: 5"),
        "hoards": misbehaving("hoards", "memory_limit: 1.2GB"),
        "factory": "{factory: 'models.py:crash_in_factory', backends: eager}",
        "candidate": "{factory: 'models.py:fine', backends: broken}",
        "skipped": "{factory: 'absent.py:make', backends: eager, skip: too large}",
        "fine": FINE,
    }
    device = "{backends: {eager: {}, broken: {use: 'models.py:convert'}}}"
    shared_project.write("models.py", MODELS)
    shared_project.write("torchgate.yaml", spec(models, device))
    summary = str(shared_project.folder / "step.md")
    return shared_project.torchgate("run", GITHUB_TOKEN="secret", GITHUB_STEP_SUMMARY=summary)


@pytest.mark.parametrize(
    ("name", "status", "cause"),
    [
        ("raises", "eager_fail_to_run", "ValueError: bad shape"),
        ("segfaults", "eager_fail_to_run", "SIGSEGV"),
        ("aborts", "eager_fail_to_run", "SIGABRT"),
        ("exits", "eager_fail_to_run", "exited with code 0"),
        ("quits", "eager_fail_to_run", "SystemExit"),
        ("kills_parent", "eager_fail_to_run", "was killed"),
        ("allocates", "OOM", "allocate"),
        ("hoards", "OOM", "over its `memory_limit` of 1.2 GB"),
        ("floods", "fail_to_run", "more than the limit of 256 MiB"),
        ("hangs", "timeout", "`timeout` of 5 s"),
        ("factory", "model_fail_to_load", "while loading the model"),
        ("candidate", "fail_to_run", "while running the candidate"),
        ("skipped", "pass_due_to_skip", "too large"),
    ],
)
def test_each_end_has_its_status(run, name, status, cause):
    assert run.case(name)["status"] == status
    assert cause in run.message(name)


def test_a_failure_costs_only_its_own_case(run):
    passed = {case["name"] for case in run.results["cases"] if case["verdict"] == "pass"}
    assert passed == {"leaves_daemon", "chatters", "inspects", "fine"}
    assert run.case("fine")["metrics"]["abs_latency"] > 0
    assert "12 failed, 5 passed, 1 skipped" in run.output


def test_the_end_of_the_log_shows_where_without_our_own_frames(run, shared_project):
    for text in (run.output, shared_project.read("torchgate-out/summary.md")):
        assert "last words" in text and "in hangs" in text and "in segfaults" in text
        assert "gate/worker" not in text


def test_no_process_is_left_behind(run, shared_project):
    pids = shared_project.read("pids").split()
    assert pids and not any(is_running(int(pid)) for pid in pids)


def test_each_case_has_a_compile_cache_of_its_own_that_is_removed(run, shared_project):
    caches = set(map(os.path.dirname, shared_project.read("caches").split()))
    assert len(caches) == 2 and not any(map(os.path.exists, caches))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_run_cut_short_ends_its_workers_and_is_never_accepted(project, how):
    project.write("models.py", MODELS)
    models = {"fine": FINE, "hangs": misbehaving("hangs")}
    project.write("torchgate.yaml", spec(models) + "baseline: baseline.csv")
    project.write("baseline.csv", "id,machine\n")
    project.write("torchgate-out/results.json", '{"verdict": "pass"}')
    process = project.start("run", "--jobs=1")
    wait_until((project.folder / "hanging").exists)
    process.send_signal(how)
    run = project.finish(process)
    wait_until(lambda: not any(is_running(int(pid)) for pid in project.read("pids").split()))
    if how is signal.SIGKILL:
        assert run.results is None
    else:
        statuses = run.case("fine")["status"], run.case("hangs")["status"]
        assert (run.exit_code, statuses) == (3, ("pass", "not_run"))
    assert project.torchgate("accept").exit_code == 2
    assert project.read("baseline.csv") == "id,machine\n"


@pytest.mark.parametrize(
    ("torch", "cause"),
    [
        ("__version__ = '2.1.2+cpu'", "torch 2.1.2+cpu in"),
        ("import not_installed", "pip install torch"),
    ],
)
def test_an_unusable_torch_gets_a_clear_message(project, torch, cause):
    project.write("models.py", "")
    project.write("old/torch.py", torch)
    project.write("torchgate.yaml", spec({"m": FINE}))
    run = project.torchgate("run", PYTHONPATH="old")
    assert (run.exit_code, run.case("m")["status"]) == (3, "unavailable")
    assert cause in run.output and "Traceback" not in run.output


def test_workers_run_in_the_named_python_and_an_optional_device_is_skipped(project):
    project.write("models.py", MODELS)
    script = f'#!/bin/sh\ntouch "$0.used"\nexec "{sys.executable}" "$@"\n'
    project.write("env/python", script).chmod(0o755)
    devices = "{backends: eager, python: env/python}, cuda: {backends: eager, optional: true}, "
    devices += "xla: {backends: eager, python: absent/python, optional: true}"
    project.write("torchgate.yaml", spec({"m": FINE}, devices))
    run = project.torchgate("run")
    verdicts = {case["dev"]: case["verdict"] for case in run.results["cases"]}
    assert (run.exit_code, verdicts) == (0, {"cpu": "pass", "cuda": "skipped", "xla": "skipped"})
    assert (project.folder / "env/python.used").exists()
