"""How fast a run is: `run.py [cold] [overhead] [changed] [many] [shards]`. Needs transformers."""

import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from architectures import NAMES
from harness import ONE_THREAD, cost_of, heading, judged, run_parts, scratch_project

HERE = Path(__file__).parent
TRIVIAL = "import torch\ndef make(n):\n    return torch.nn.Tanh(), torch.ones(4)\n"
# Its clock makes each timing instant, yet leaves the controller as much data as a real one does.
INSTANT = """
import itertools, time, torch
ticks = itertools.count()
time.perf_counter = lambda: next(ticks) * 0.005001
def make(n):
    return torch.nn.Tanh(), torch.ones(4)
"""


@contextmanager
def twelve_models():
    with scratch_project() as project:
        shutil.copy(HERE.parent / "correctness/architectures.py", project.folder)
        for name in NAMES:
            project.write(f"{name}_model.py", f"from architectures import {name} as make\n")
        models = {name: {"factory": f"{name}_model.py:make"} for name in NAMES}
        project.write("torchgate.yaml", {"models": models})
        yield project


def eager_cases(project, source, count):
    project.write("models.py", source)
    model = {"factory": "models.py:make", "params": {"n": list(range(count))}}
    spec = {"devices": {"cpu": {"backends": "eager"}}, "models": {"m": model}}
    project.write("torchgate.yaml", spec)


def measuring_seconds(case):
    return sum(timing["seconds"] for timing in case["measurement"]["timings"])


def cold():
    with twelve_models() as project:
        ours = project.torchgate("run")
        assert ours.exit_code == 0
        measuring = {case["name"]: measuring_seconds(case) for case in project.cases()}
        script, variables = [sys.executable, HERE / "plain.py"], ONE_THREAD | {"PYTHONPATH": "."}
        plain = 0
        for name in NAMES:
            with tempfile.TemporaryDirectory() as cache:  # empty for each model, as ours is
                for words in (["accuracy"], ["timing", str(measuring[name])]):
                    command = [*script, words[0], f"{name}_model.py", *words[1:]]
                    cost = cost_of(
                        command, project.folder, TORCHINDUCTOR_CACHE_DIR=cache, **variables
                    )
                    assert cost.exit_code == 0
                    plain += cost.seconds
        command = ["env", *map("=".join, variables.items()), *script, "floor"]
        own = subprocess.check_output(
            [*command, *(f"{n}_model.py" for n in NAMES)], cwd=project.folder
        )
    floor = sum(map(float, own.split())) + sum(measuring.values())
    detail = f"{ours.seconds:.0f} s against"
    return all(
        [
            judged(
                "Plain script / cold run",
                plain / ours.seconds,
                f"{detail} {plain:.0f} s",
                at_least=2.5,
            ),
            judged("Cold run / floor", ours.seconds / floor, f"{detail} {floor:.0f} s", 1.25),
        ]
    )


def overhead():
    """The difference between two runs leaves out the one start of torch."""
    spent = {}
    for count in (2, 42):
        with scratch_project() as project:
            eager_cases(project, TRIVIAL, count)
            seconds = project.torchgate("run").seconds
            spent[count] = seconds - sum(map(measuring_seconds, project.cases()))
    each = (spent[42] - spent[2]) / 40
    return judged(
        "Seconds per trivial case", each, f"after {spent[2] - 2 * each:.1f} s to start", 0.3
    )


def changed():
    with twelve_models() as project:
        project.commit()
        times = []
        for name in (NAMES[0], NAMES[-1]):  # one from transformers, and one from torch.nn
            file = project.folder / f"{name}_model.py"
            file.write_text(file.read_text() + "# edited\n")
            times.append(project.torchgate("run", "--base=HEAD", "--changed").seconds)
            assert [c["name"] for c in project.cases() if c["status"] != "unchanged"] == [name]
            project.commit()
        full = project.torchgate("run", "--base=HEAD~2").seconds
        without = project.torchgate("run").seconds
    is_met = judged(
        "With duels / without", full / without, f"{full:.0f} s against {without:.0f} s", 1.4
    )
    detail = f"{times[0]:.0f} s and {times[1]:.0f} s against {full:.0f} s"
    return is_met & judged("One model changed / full run", max(times) / full, detail, 0.2)


def many():
    costs = {}
    for count in (200, 2000):
        with scratch_project() as project:
            eager_cases(project, INSTANT, count)
            costs[count] = project.torchgate("run")
            assert costs[count].exit_code == 0
    small, large = (costs[count].own_cpu_seconds / count for count in costs)
    detail = f"{large * 1e3:.0f} ms against {small * 1e3:.0f} ms of CPU"
    return all(
        [
            judged("Controller per case, 2,000 / 200", large / small, detail, 1.2),
            judged(
                "Controller's MB",
                costs[2000].own_megabytes,
                f"{costs[200].own_megabytes:.0f} at 200",
                300,
            ),
        ]
    )


def shards():
    """One run records the durations, and eight shards then really run. The cases only wait."""
    generator = random.Random(0)
    waits = [round(generator.lognormvariate(-2.5, 1.2), 6) for _ in range(200)]
    with scratch_project() as project:
        project.write("wait.py", "import sys, time\ntime.sleep(float(sys.argv[2]))\nprint(':x,1;')")
        script = {
            "script": "wait.py",
            "params": {"s": waits},
            "metrics": {"x": {"better": "lower"}},
        }
        project.write("torchgate.yaml", {"baseline": "b.csv", "scripts": {"s": script}})
        project.torchgate("run")
        assert project.torchgate("accept").exit_code == 0
        times = [project.torchgate("run", f"--shard={i}/8").seconds for i in range(1, 9)]
    detail = f"cases of {min(waits):.3f} to {max(waits):.1f} s, shards of {max(times):.1f} s"
    return judged("Longest shard / mean", max(times) / statistics.fmean(times), detail, 1.15)


if __name__ == "__main__":
    heading("Figure", "Measured", "Target", "", "From")
    run_parts(cold, overhead, changed, many, shards)
