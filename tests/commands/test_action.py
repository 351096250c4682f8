"""The actions, run as the runner would. The models keep their own clock."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from github_runner import Job
from github_server import TOKEN
from support import TORCHGATE, Project, is_running, wait_until

MODELS = """
    import os, subprocess, time
    from pathlib import Path
    import torch

    COST = 1.0
    now = [0.0]
    time.perf_counter = lambda: now[0]

    def ranker():
        def model(x):
            now[0] += 0.01 * COST
            return x * 2

        return model, torch.ones(4)

    def nosy():
        import psutil
        family = [psutil.Process(), *psutil.Process().parents()[:3]]
        environments = [Path(f"/proc/{process.pid}/environ").read_bytes() for process in family]
        raise ValueError([variables.count(b"ghs_0123") for variables in environments])

    def hanging():
        Path("pids").write_text(f"{os.getpid()} {subprocess.Popen(['sleep', '600']).pid}")
        Path("hanging").touch()
        time.sleep(600)
"""
SPEC = """
    baseline: baseline.csv
    devices: {cpu: {backends: eager}}
    models:
      ranker: {factory: "models.py:ranker"}
"""
AS_PROCESS_1 = ["unshare", "--pid", "--fork", "--mount-proc"]
SLOWER = "1.500x the base's time (> 1.05x; +42.9% from target)"


@pytest.fixture
def origin(tmp_path):
    """Release v1, a commit after it, and a pull request's merge that is 50% slower."""
    origin = Project(tmp_path / "origin")
    origin.write("models.py", MODELS)
    origin.write("torchgate.yaml", SPEC)
    origin.write("baseline.csv", "id,machine\n")
    origin.released = origin.commit()
    origin.git("tag", "v1")
    origin.git("checkout", "--quiet", "-b", "topic")
    origin.edit("models.py", "COST = 1.0", "COST = 1.5")
    origin.topic = origin.commit()
    origin.git("checkout", "--quiet", "main")
    origin.main = origin.commit()
    origin.git("checkout", "--quiet", "-b", "merged")
    origin.git("merge", "--quiet", "--no-ff", "--message=merge", "topic")
    origin.git("tag", "v2")
    return origin


def check_out(origin, branch="merged"):
    url = origin.folder.as_uri()
    origin.git("clone", "--quiet", "--depth=1", "--no-tags", f"--branch={branch}", url, "../work")
    return Project(origin.folder.with_name("work"))


def pull_request(origin, source="team/models"):
    head = {"sha": origin.topic, "repo": {"full_name": source}}
    return {"pull_request": {"number": 7, "head": head, "base": {"sha": origin.released}}}


@pytest.fixture
def work(origin, github):
    github.head = origin.topic
    return check_out(origin)


@pytest.fixture
def job(origin, work, github, tmp_path):
    def job(event="pull_request", payload=None, **variables):
        payload = pull_request(origin) if payload is None else payload
        return Job(work, github, tmp_path / "temp", event, payload, **variables)

    return job


def results(work):
    return json.loads(work.read("torchgate-out/results.json"))


def test_a_pull_request_goes_red_is_accepted_from_a_laptop_and_turns_green(
    job, work, github, origin
):
    step = job().container()
    assert (step.exit_code, results(work)["base_commit"]) == (1, origin.main)
    assert (step.outputs["verdict"], step.outputs["regressed"]) == ("fail", '["ranker"]')
    assert step.summary == work.read(step.outputs["summary"]) and SLOWER in step.summary
    annotation = "::error file=models.py,line=5,title=torchgate%3A ranker::ranker/cpu/eager"
    assert annotation in step.log
    [comment] = github.bodies()
    assert "❌" in comment and SLOWER in comment and "/team/models/actions/runs/100" in comment

    lines = comment.splitlines()
    accept = shlex.split(next(line for line in lines if "torchgate accept" in line), comments=True)
    laptop = Project(shutil.copytree(work.folder, work.folder.with_name("laptop")))
    shutil.rmtree(laptop.folder / step.outputs["out"])
    assert laptop.torchgate(*accept[1:]).exit_code == 0

    shutil.copytree(laptop.folder / "torchgate-accepted", work.folder / "torchgate-accepted")
    assert job(GITHUB_RUN_ID="101").container(comment="on-failure").exit_code == 0
    [comment] = github.bodies()
    assert comment.index("✅") < comment.index("weakens the gate") < comment.index("1 passed")


@pytest.mark.parametrize(
    ("event", "branch", "ref", "payload", "base"),
    [
        ("pull_request", "topic", "refs/pull/7/merge", None, "released"),
        ("push", "merged", "refs/heads/merged", {"before": "MAIN"}, "main"),
        ("push", "topic", "refs/heads/topic", {"before": "0" * 40}, "released"),
        ("push", "merged", "refs/tags/v2", {"before": "0" * 40}, "released"),
        ("push", "merged", "refs/heads/merged", {"before": "1" * 40}, None),
        (
            "merge_group",
            "merged",
            "refs/heads/queue",
            {"merge_group": {"base_sha": "MAIN"}},
            "main",
        ),
        ("release", "merged", "refs/tags/v2", {"release": {"tag_name": "v2"}}, "released"),
        ("schedule", "merged", "refs/heads/main", {}, None),
        ("workflow_dispatch", "merged", "refs/heads/main", {}, None),
    ],
)
def test_each_event_has_its_base(origin, github, tmp_path, event, branch, ref, payload, base):
    work = check_out(origin, branch)
    payload = json.loads(json.dumps(payload or pull_request(origin)).replace("MAIN", origin.main))
    payload["repository"] = {"default_branch": "main"}
    # No case runs, which would only repeat what the other tests show.
    step = Job(work, github, tmp_path / "temp", event, payload, GITHUB_REF=ref).container(only="-")
    assert (step.exit_code, step.outputs["verdict"]) == (3, "error")
    assert results(work)["base_commit"] == (base and getattr(origin, base))
    assert ("No duel was run" in step.summary) == (event == "push" and not base)
    assert bool(github.requests) == (event == "pull_request")


def test_a_release_is_judged_by_the_last_ones_baseline_and_can_refuse_skips(
    origin, github, tmp_path
):
    row = "id,machine,flops\nranker/cpu/eager/inference/default,elsewhere,{}\n"
    origin.edit("models.py", "x * 2", "x @ torch.ones(4, 4)")
    origin.edit("models.py", "torch.ones(4)", "torch.ones(1, 4)")
    origin.write("baseline.csv", row.format(16))
    origin.commit(), origin.git("tag", "v3")
    origin.write("baseline.csv", row.format(32))
    more = "  big: {factory: 'a:b', skip: slow}\nthresholds: {flops: 0%}\n"
    origin.write("torchgate.yaml", origin.read("torchgate.yaml") + more)
    origin.commit(), origin.git("tag", "v4")
    job = Job(check_out(origin), github, tmp_path / "temp", "release", GITHUB_REF="refs/tags/v4")
    step = job.container(base_baseline="true", fail_on="inconclusive, skipped")
    assert (step.exit_code, json.loads(step.outputs["regressed"])) == (1, ["big", "ranker"])
    assert "work 32 FLOP (> 16 FLOP" in step.summary


def test_loosening_can_be_made_a_failure_and_report_only_never_blocks(job, work):
    work.write("torchgate.yaml", work.read("torchgate.yaml") + "thresholds: {slowdown: 60%}\n")
    step = job().container(fail_on="loosened", report_only="true", comment="never")
    assert (step.exit_code, step.outputs["verdict"]) == (0, "fail")
    assert "`ranker`: `slowdown` went from 0.05 to 0.6" in step.summary.split("1 case")[0]
    assert "::warning file=torchgate.yaml" in step.log and "::error" not in step.log


def test_a_fork_gets_its_verdict_and_its_comment_through_a_second_workflow(
    job, work, github, origin
):
    github.source = "visitor/models"
    github.refuse("POST", 403, "Resource not accessible by integration")
    step = job(payload=pull_request(origin, github.source)).container()
    assert step.exit_code == 1 and SLOWER in step.summary
    assert "A fork's token is read-only" in step.log and not github.bodies()

    def relay(sha, title="torchgate"):
        source = {
            "head_sha": sha,
            "head_branch": "topic",
            "head_repository": {"full_name": github.source},
        }
        payload = {"workflow_run": {"id": 100, "run_attempt": 1, "name": title} | source}
        payload["workflow"] = {"name": "torchgate"}
        return job("workflow_run", payload).container(comment_from="torchgate-out")

    work.write("models.py", "raise SystemExit('the fork\\'s code ran')")
    work.edit("torchgate-out/results.json", "https://github.com", "https://elsewhere.example")
    work.edit(
        "torchgate-out/results.json", "1.500x the", "@team <img src=x> www.a.example 1.500x the"
    )
    assert "no open pull request" in relay("another commit").log and not github.bodies()
    assert relay(origin.topic).exit_code == 0
    [comment] = github.bodies()
    assert SLOWER in comment
    assert not [text for text in ("elsewhere", "@team", " <img", "www.") if text in comment]

    for old, new in [
        ('"verdict": "fail",\n  "torchgate', '"verdict": "pass",\n  "torchgate'),
        ('"cases": [', '"cases": [1,'),
    ]:
        work.edit("torchgate-out/results.json", old, new)
        assert relay(origin.topic).exit_code == 2
    (work.folder / "torchgate-out/results.json").unlink()  # as after a broken spec
    relay(origin.topic, title="what `run-name` made of it")
    [comment] = github.bodies()
    assert "could not run" in comment and SLOWER not in comment


def test_the_token_reaches_no_worker_no_install_and_no_report(job, work, github):
    work.edit("torchgate.yaml", "py:ranker", "py:nosy")
    spy = f"""
        #!/bin/sh
        [ "$2" = pip ] && env > install.env && echo "::error::$*" && exit
        exec "{sys.executable}" "$@"
    """
    work.write("python", spy).chmod(0o755)
    github.refuse("GET", 401, f"Bad credentials {TOKEN}")
    step = job(
        TORCHGATE_PYTHON=sys.executable, GH_TOKEN=TOKEN, URL=f"https://x:{TOKEN}@a"
    ).container(python="./python", install="-e '. [a]'")
    assert step.exit_code == 1 and "ValueError: [0, 0, 0, 0]" in step.log
    assert ": :error::-m pip install -e . [a]" in step.log and "401" in step.log
    files = [path for path in work.folder.rglob("*") if path.is_file()]
    assert TOKEN not in step.log + step.summary
    assert [path for path in files if TOKEN.encode() in path.read_bytes()] == []
    assert "GITHUB_OUTPUT" not in work.read("install.env")


@pytest.mark.parametrize(
    ("event", "inputs", "cause"),
    [
        ("pull_request", {"comment": "sometimes"}, "Use one of: always, on-failure, never"),
        ("pull_request", {"report_only": "maybe"}, "`report-only`: `maybe` is not valid"),
        ("pull_request", {"base": "nowhere"}, "is no commit"),
        ("pull_request", {"install": "-r absent.txt"}, "`pip install` failed"),
        ("pull_request_target", {}, "would run a fork's models"),
    ],
)
def test_bad_input_is_explained_in_the_summary(job, event, inputs, cause):
    step = job(event).container(**inputs)
    assert (step.exit_code, step.outputs["verdict"]) == (2, "error") and cause in step.summary


def test_a_broken_spec_is_annotated_and_takes_back_a_green_comment(job, work, github):
    work.edit("torchgate.yaml", "factory", "facotry")
    step = job().container()
    assert step.exit_code == 2 and "::error file=torchgate.yaml,line=4," in step.log
    assert "could not run" in github.bodies()[0]


def test_cancelling_ends_the_workers_and_keeps_the_finished_cases(job, work, github):
    work.write(
        "torchgate.yaml", work.read("torchgate.yaml") + "  stuck: {factory: 'models.py:hanging'}"
    )
    process = (running := job()).start_container(report_only="true", jobs="1")
    wait_until((work.folder / "hanging").exists)
    process.send_signal(signal.SIGINT)
    step = running.finish(process)
    assert not any(is_running(int(pid)) for pid in work.read("pids").split())
    assert step.exit_code == 1 and SLOWER in step.summary and "not_run" in step.summary
    assert not github.bodies()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root has files to hand back")
def test_root_hands_its_files_back_to_the_workspaces_owner(job, work, origin):
    subprocess.run(["chown", "-R", "4242:4242", work.folder], check=True)
    job().container(only="-")
    assert results(work)["base_commit"] == origin.main
    assert {path.lstat().st_uid for path in work.folder.rglob("*")} == {4242}


def test_the_native_action_uses_the_users_python_and_changes_none_of_its_packages(job, github):
    def packages():
        return sorted(Path(sys.prefix).glob("lib/*/site-packages/*"))

    before = packages()
    running = job(PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    step = running.native()
    assert (step.exit_code, step.outputs["regressed"]) == (1, '["ranker"]'), step.log
    assert SLOWER in github.bodies()[0] and packages() == before
    controller = Path(running.context["steps.install.outputs.controller"])
    installed = {path.name for path in controller.glob("lib/*/site-packages/*")}
    assert {"torchgate", "uv"} <= installed and not installed & {"gate", "torch"}


@pytest.mark.skipif(
    not shutil.which("unshare") or subprocess.run([*AS_PROCESS_1, "true"], check=False).returncode,
    reason="needs a process namespace",
)
def test_as_a_containers_first_process_it_passes_signals_and_the_exit_code_on(work):
    work.edit("torchgate.yaml", "py:ranker", "py:hanging")
    container = subprocess.Popen([*AS_PROCESS_1, TORCHGATE, "run"], cwd=work.folder)
    wait_until((work.folder / "hanging").exists)
    [first] = psutil.Process(container.pid).children()
    first.terminate()
    assert container.wait(60) == 3 and results(work)["complete"] is False


def test_shards_are_planned_run_without_comments_and_merged_into_one(job, work, github):
    assert json.loads(job().container(shard_budget="1s").outputs["shards"]) == ["1/1"]
    for index in (1, 2):
        step = job().container(shard=f"{index}/2", out=f"shards/{index}", report_only="true")
        assert step.exit_code == 0 and not github.bodies()
    step = job().container(merge="shards/*")
    [comment] = github.bodies()
    assert step.exit_code == 1 and SLOWER in comment and "(shard" not in comment
    step = job().container(merge="shards/2/*")  # as a lone artifact is downloaded
    assert step.exit_code == 3 and "Missing of 2 shards: 1" in github.bodies()[0]


def test_result_csvs_get_the_same_summary_and_comment_in_place_of_a_spec(job, work, github):
    (work.folder / "torchgate.yaml").unlink()
    work.write("perf.csv", "name,speedup\nslow,0.9\nfast,1.2\n")
    step = job().container(csv="perf.csv", threshold="1")
    assert (step.exit_code, step.outputs["regressed"]) == (1, '["slow"]')
    assert all("-10.0% from target" in text for text in (step.summary, github.bodies()[0]))
    assert job().container(csv="perf.csv", check="accuracy").exit_code == 2


def test_the_remaining_inputs_reach_the_run(job, work):
    work.write("other.yaml", work.read("torchgate.yaml"))
    step = job().container(
        spec="other.yaml",
        baseline="other.csv",
        only="-",
        base="previous-tag",
        release_tags="v*",
        changed="true",
        time_limit="1h",
        compile_cache="cache",
        base_python="old",
        artifact="mine",
        comment_key="k",
        matrix="{}",
    )
    given = results(work)["invocation"]
    assert (
        step.exit_code == 3 and results(work)["base_commit"] and given["ci"]["artifact"] == "mine"
    )
    names = ("spec", "baseline", "changed", "time_limit", "compile_cache", "base_python")
    assert [given[name] for name in names] == [
        "other.yaml",
        "other.csv",
        True,
        3600,
        "cache",
        "old",
    ]

    work.write("perf.csv", "name,speedup\nslow,0.9\nodd,0.1\n")
    work.write("targets.csv", "name,speedup\nslow,1\nodd,1\nelsewhere,1\n")
    inputs = {"csv": "perf.csv", "baseline": "targets.csv", "partial": "true", "flaky": "odd"}
    assert job().container(**inputs).exit_code == 1
    assert job().container(**inputs, threshold_scale="0.9").exit_code == 0
