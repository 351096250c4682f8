"""What the benchmarks share: tables, scratch repositories, and commands with their cost."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

from torchgate.engine.plan import Plan
from torchgate.records import Measurement
from torchgate.repo.base import Side
from torchgate.repo.installed import SourceTree
from torchgate.store.project import Criteria

TORCHGATE = Path(sys.executable).with_name("torchgate")
ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def judged(label, figure, detail, at_most=math.inf, at_least=0):
    is_met = at_least <= figure <= at_most
    target = f"≥ {at_least}" if at_least else f"≤ {at_most}"
    row(label, f"{figure:.3g}", target, "met" if is_met else "MISSED", detail)
    return is_met


def run_parts(*parts, usual=None):
    """Those that the command line names, or the first few. Exits 1 if one misses its target."""
    by_name = {part.__name__: part for part in parts}
    outcomes = [by_name[name]() for name in sys.argv[1:] or list(by_name)[:usual]]
    sys.exit(not all(outcomes))


class Cost(NamedTuple):
    seconds: float
    own_cpu_seconds: float  # without its children
    own_megabytes: float
    exit_code: int


def cost_of(command, folder, **variables):
    start, peak, cpu = time.perf_counter(), 0, 0.0
    process = subprocess.Popen(
        command, cwd=folder, env=os.environ | variables, stdout=subprocess.DEVNULL
    )
    watched = psutil.Process(process.pid)
    while True:
        status = Path(f"/proc/{process.pid}/status").read_text()
        cpu = sum(watched.cpu_times()[:2])
        if "VmHWM" not in status:  # it has ended, and waits to be reaped
            return Cost(time.perf_counter() - start, cpu, peak / 1e3, process.wait())
        peak = int(status.partition("VmHWM:")[2].split()[0])
        time.sleep(min(0.1, 0.002 + (time.perf_counter() - start) / 200))


class Project:
    def __init__(self, folder):
        self.folder = Path(folder)

    def write(self, name, content):
        (self.folder / name).write_text(
            content if isinstance(content, str) else json.dumps(content)
        )

    def commit(self):
        identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com"]
        for words in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "a change"]):
            subprocess.run(["git", *words], cwd=self.folder, check=True)
        return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=self.folder, text=True)[
            :-1
        ]

    def torchgate(self, *words):
        return cost_of([TORCHGATE, *words], self.folder)

    def cases(self):
        return json.loads((self.folder / "torchgate-out/results.json").read_text())["cases"]


@contextmanager
def scratch_project():
    with tempfile.TemporaryDirectory() as folder:
        yield Project(folder)


def plan_of(own, case, base=None, duel=None, **fields):
    """For a benchmark that drives the runner itself."""
    evidence = Criteria(own, own, timed_cases=1).evidence(case, Measurement())
    head = Side(case, own.spec.folder, SourceTree.around(own.spec.folder))
    return Plan(evidence, head, base, duel, **fields)
