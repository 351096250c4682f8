"""The actions' and workflows' own files."""

import os
import re
import runpy
import subprocess
import sys
from importlib.metadata import requires
from pathlib import Path

import pytest
import yaml

from support import REPOSITORY
from torchgate.github.inputs import INPUTS

TOOLS = Path(sys.executable).parent
WORKFLOWS = [*REPOSITORY.glob(".github/workflows/*"), *REPOSITORY.glob("examples/workflows/*")]


def test_both_actions_and_their_page_follow_the_one_declaration():
    files = runpy.run_path(str(REPOSITORY / "docs/action_reference.py"))["files"]()
    assert [path.name for path, text in files.items() if path.read_text() != text] == [], (
        "run `make docs`"
    )


def test_the_controllers_requirements_are_the_packages_without_torch():
    listed = (REPOSITORY / "native/requirements.txt").read_text().lower().splitlines()[1:]
    needed = [line.lower() for line in requires("torchgate") if "extra ==" not in line]
    assert sorted([*listed, "pandas", "torch"]) == sorted(needed)


def test_the_images_entry_point_has_no_shell_that_could_drop_inputs():
    assert re.search(
        r'^ENTRYPOINT \["\S+/torchgate"\]$', (REPOSITORY / "Dockerfile").read_text(), re.M
    )


def test_the_recipes_use_only_inputs_that_exist():
    jobs = [job for path in WORKFLOWS for job in yaml.safe_load(path.read_text())["jobs"].values()]
    steps = [step for job in jobs for step in job.get("steps", [])]
    used = {
        key for step in steps if "torchgate" in step.get("uses", "") for key in step.get("with", {})
    }
    assert used and used <= INPUTS.keys()


@pytest.mark.skipif(not (TOOLS / "actionlint").exists(), reason="needs actionlint or micromamba")
def test_actionlint_passes_on_every_workflow():
    path = f"{TOOLS}{os.pathsep}{os.environ['PATH']}"  # for shellcheck
    done = subprocess.run(
        ["actionlint", *WORKFLOWS],
        cwd=REPOSITORY,
        env={"PATH": path},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (0, "")
