"""Both actions on a pull request with `command`, under `act`. Run by `make act`, not `make test`.

`act` can't start a container without an engine. So it only checks the container action's own file,
and then runs a copy whose one step has buildah start the image of `make image`.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from github_server import TOKEN
from support import REPOSITORY, Project

IMAGE = "localhost/torchgate"
LIBRARY = """
    import torch

    def normalise(x):
        return (x - x.mean()) / (x.std() + 1e-5)
"""
TESTS = """
    import torch
    from scaling import normalise

    def test_shape_is_kept():
        assert normalise(torch.randn(4, 8)).shape == (4, 8)

    def test_left_out():
        raise AssertionError("the command's quotes were lost")
"""
COMMAND = "pytest test_scaling.py -k 'not left_out'"
EDITS = {"fail": ("x.std()", "x.var()"), "pass": ("(x - x.mean())", "x.sub(x.mean())")}

# Stands in for the runner's `docker run`. It is Python, as a shell may drop `INPUT_GITHUB-TOKEN`.
START_CONTAINER = """
import os, subprocess, sys
words = ["buildah", "run", "--isolation=chroot", "--workingdir=/github/workspace"]
words += ["--volume", os.environ["GITHUB_WORKSPACE"] + ":/github/workspace"]
words += ["--volume", "{0}:{0}".format(os.environ["SCRATCH"])]
for name, value in (os.environ | {"GITHUB_WORKSPACE": "/github/workspace"}).items():
    if name.startswith(("INPUT_", "GITHUB_")):
        words += ["--env", f"{name}={value}"]
sys.exit(subprocess.call([*words, os.environ["CONTAINER"], "--", *os.environ["ENTRY"].split()]))
"""


@pytest.fixture
def actions(tmp_path):
    """A copy of this repository, as a runner would download it."""
    copy = tmp_path / "actions"
    for name in Project(REPOSITORY).git("ls-files").splitlines():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPOSITORY / name, copy / name)
    return copy


@pytest.fixture
def container():
    if not shutil.which("buildah") or subprocess.call(["buildah", "images", "--quiet", IMAGE]):
        pytest.skip("no image: `make image`")
    name = subprocess.check_output(["buildah", "from", "--pull-never", IMAGE], text=True).strip()
    yield name
    subprocess.check_call(["buildah", "rm", name])


def open_pull_request(folder, github, edit):
    """Leaves the merge as a shallow clone in `work`, and the event in `event.json`."""
    origin = Project(folder / "origin")
    origin.write("scaling.py", LIBRARY)
    origin.write("test_scaling.py", TESTS)
    base = origin.commit()
    origin.git("checkout", "--quiet", "-b", "topic")
    origin.edit("scaling.py", *edit)
    github.head = origin.commit()
    origin.git("checkout", "--quiet", "-b", "merged", "main")
    origin.git("merge", "--quiet", "--no-ff", "--message=merge", "topic")
    origin.git("clone", "--quiet", "--depth=1", origin.folder.as_uri(), "../work")
    head = {"sha": github.head, "ref": "topic", "repo": {"full_name": "team/models"}}
    pull = {"number": 7, "head": head, "base": {"sha": base, "ref": "main"}}
    (folder / "event.json").write_text(json.dumps({"number": 7, "pull_request": pull}))


def act(folder, github, uses, inputs, *options):
    """Runs a workflow with one of the actions, and returns the finished process."""
    steps = [
        {"uses": "actions/checkout@v5"},  # `act` copies the clone instead
        {"id": "gate", "uses": uses, "with": inputs},
        {"if": "always()", "run": "echo verdict is ${{ steps.gate.outputs.verdict }}"},
    ]
    workflow = {
        "name": "torchgate",
        "on": "pull_request",
        "jobs": {"gate": {"runs-on": "ubuntu-latest", "steps": steps}},
    }
    (folder / "workflow.yml").write_text(yaml.safe_dump(workflow))
    command = ["act", "pull_request", "-P", "ubuntu-latest=-self-hosted", "--no-cache-server"]
    command += ["--workflows", "../workflow.yml", "--eventpath", "../event.json"]
    command += ["--local-repository", f"OWNER/torchgate@v0={folder / 'actions'}"]
    command += ["--env", f"GITHUB_API_URL={github.url}", "--env", "GITHUB_REPOSITORY=team/models"]
    command += ["--secret", f"GITHUB_TOKEN={TOKEN}", *options]
    variables = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "ACT_DISABLE_VERSION_CHECK": "1",
        "DOCKER_HOST": f"unix://{folder}/no-engine",
        "XDG_CACHE_HOME": str(folder / "cache"),
        "XDG_CONFIG_HOME": str(folder / "config"),
    }
    done = subprocess.run(
        command,
        cwd=folder / "work",
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    print(done.stdout)
    return done


def check(done, github, verdict):
    assert f"| verdict is {verdict}" in done.stdout
    assert (done.returncode == 0) is (verdict == "pass")
    [comment] = github.bodies()
    if verdict == "pass":
        assert "1 test compared" in comment and "results identical" in comment
    else:
        assert "normalise" in comment and f"-- {COMMAND}" in comment


@pytest.mark.parametrize("verdict", EDITS)
def test_the_native_action(tmp_path, github, actions, verdict):
    open_pull_request(tmp_path, github, EDITS[verdict])
    done = act(tmp_path, github, "OWNER/torchgate/native@v0", {"command": COMMAND})
    check(done, github, verdict)


def test_the_container_action_as_far_as_its_build(tmp_path, github, actions):
    open_pull_request(tmp_path, github, EDITS["pass"])
    done = act(tmp_path, github, "OWNER/torchgate@v0", {"command": COMMAND})
    assert (
        "Main OWNER/torchgate@v0" in done.stdout
        and "failed to connect to the docker" in done.stdout
    )


@pytest.mark.parametrize("verdict", EDITS)
def test_the_container_action_through_buildah(tmp_path, github, actions, container, verdict):
    action = yaml.safe_load((actions / "action.yml").read_text())
    image = json.loads(subprocess.check_output(["buildah", "inspect", container]))
    entry = [*image["OCIv1"]["config"]["Entrypoint"], *action["runs"]["args"]]
    variables = {f"INPUT_{name.upper()}": f"${{{{ inputs.{name} }}}}" for name in action["inputs"]}
    variables |= {"SCRATCH": str(tmp_path), "CONTAINER": container, "ENTRY": " ".join(entry)}
    step = {"id": "run", "shell": "python", "env": variables, "run": START_CONTAINER}
    action["runs"] = {"using": "composite", "steps": [step]}
    for name, output in action["outputs"].items():
        output["value"] = f"${{{{ steps.run.outputs.{name} }}}}"
    (actions / "action.yml").write_text(yaml.safe_dump(action))

    open_pull_request(tmp_path, github, EDITS[verdict])
    done = act(tmp_path, github, "OWNER/torchgate@v0", {"command": COMMAND, "install": "pytest"})
    check(done, github, verdict)
