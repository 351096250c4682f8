"""From red to the cause: `run.py [stages] [buried] [bisect] [page]`."""

import random
import re
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import yaml
from harness import TORCHGATE, heading, row, run_parts, scratch_project

from torchgate.report.html import render_html
from torchgate.store.results import read_results

HERE = Path(__file__).resolve().parent
CORPUS = HERE.parent / "correctness/faults.yaml"
# The first of torch's own `eager`, `aot_eager` and `inductor` backends that goes wrong, or the
# fault's description. All that are not listed are in Inductor.
STAGES = dict.fromkeys(["dropout_mutation_lost", "ema_buffer_grad"], "AOTAutograd") | dict.fromkeys(
    ["onnx_scatter_mean", "onnx_epsilon_dropped", "onnx_baked_branch"], "the exporter"
)
# The wasted work leaves the results alone, since `bisect` would follow a change in those first.
LAYERS = """
import torch
from torch import nn

class Stack(nn.Sequential):
    def forward(self, x):
        for _ in range({wasted}):
            self[0](x)
        return super().forward(x)

def make():  # commit {commit}
    return Stack(*(nn.Linear(128, 128) for _ in range(20))), torch.randn(256, 128)
"""


def output_of(project, *words):
    done = subprocess.run([TORCHGATE, *words], cwd=project.folder, capture_output=True, text=True)
    return done.stdout + done.stderr


def explained(project, *words):
    start, output = time.perf_counter(), output_of(project, "explain", *words)
    answers = dict(re.findall(r"^(Stage|Submodule|Script): +(.*)", output, re.MULTILINE))
    shows = answers.get("Script", "").endswith("shows the fault")
    return (
        answers.get("Stage"),
        answers.get("Submodule"),
        shows,
        f"{time.perf_counter() - start:.0f} s",
    )


def stages():
    heading("Fault", "Stage", "Its script shows it", "Took")
    is_right = True
    with scratch_project() as project:
        for name in yaml.safe_load(CORPUS.read_text())["models"]:
            stage, _, shows, took = explained(project, name, "--spec", CORPUS)
            row(name, stage, shows, took)
            is_right &= shows and stage == STAGES.get(name, "Inductor")
    return is_right


def buried():
    with scratch_project() as project:
        shutil.copy(HERE / "buried.py", project.folder)
        project.write("torchgate.yaml", {"models": {"m": {"factory": "buried.py:make"}}})
        answers = explained(project, "m")
    heading("Stage", "Submodule", "Its script shows it", "Took")
    row(*answers)
    return answers[1].startswith("7.memory ") and answers[2]


def bisect():
    """Three layers more than twenty are 15% more work. Each try plants them somewhere else."""
    heading("Planted in commit", "Found", "Against its parent", "Took")
    hits = 0
    for culprit in random.Random(0).sample(range(1, 33), 10):
        with scratch_project() as project:
            devices, models = {"cpu": {"backends": "eager"}}, {"m": {"factory": "models.py:make"}}
            project.write("torchgate.yaml", {"devices": devices, "models": models})
            commits = []
            for number in range(33):
                wasted = 3 if number >= culprit else 0
                project.write("models.py", LAYERS.format(commit=number, wasted=wasted))
                commits.append(project.commit())
            start, output = (
                time.perf_counter(),
                output_of(project, "bisect", "m", "--good", commits[0]),
            )
        ratio = re.search(r"parent: (\S+x) the base's time|$", output)[1]
        is_found = bool(ratio) and f"The first bad commit is {commits[culprit]}" in output
        hits += is_found
        row(culprit, is_found, ratio, f"{time.perf_counter() - start:.0f} s")
    return hits >= 9


def page():
    """Of 2,000 copies of a real duel's case, until the table has been drawn."""
    from playwright.sync_api import sync_playwright

    with scratch_project() as project, sync_playwright() as playwright:
        devices, models = {"cpu": {"backends": "eager"}}, {"m": {"factory": "models.py:make"}}
        project.write("torchgate.yaml", {"devices": devices, "models": models})
        project.write("models.py", LAYERS.format(commit=0, wasted=0))
        project.torchgate("run", "--base", project.commit())
        run = read_results(project.folder / "torchgate-out")
        ids = ((f"m{n // 4}/cpu/b{n % 4}/inference/default", f"b{n % 4}") for n in range(2000))
        cases = tuple(replace(run.cases[0], id=name, backend=backend) for name, backend in ids)
        (file := project.folder / "report.html").write_text(render_html(replace(run, cases=cases)))
        chromium = Path(sys.executable).with_name("chromium").resolve()
        tab = playwright.chromium.launch(executable_path=chromium).new_page()
        start = time.perf_counter()
        tab.goto(file.as_uri())
        tab.locator("#cases tbody tr").first.wait_for()
        tab.screenshot()
        seconds = time.perf_counter() - start
        heading("Cases", "Size", "Opens in", "Target")
        row(len(cases), f"{file.stat().st_size / 1e6:.1f} MB", f"{seconds:.2f} s", "under 2 s")
    return seconds < 2


if __name__ == "__main__":
    run_parts(stages, buried, bisect, page)
