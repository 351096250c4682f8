"""A user's project in a scratch folder, and records for the tests that need no worker."""

import csv
import json
import os
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

import psutil
import pytest
import warm_command

from torchgate import records
from torchgate.judge import evidence_for
from torchgate.judge.suite import conclude

TORCHGATE = str(Path(sys.executable).with_name("torchgate"))
REPOSITORY = Path(__file__).parent.parent
XLA_PYTHON = REPOSITORY / ".venv-xla/bin/python"
needs_xla = pytest.mark.xla
needs_cuda = pytest.mark.skipif(not Path("/dev/nvidiactl").exists(), reason="no CUDA device")
MACHINE = "Test CPU / 1 thread"


@dataclass
class Outcome:
    exit_code: int
    output: str
    results: dict | None

    def case(self, name):
        [case] = [case for case in self.results["cases"] if name in (case["name"], case["id"])]
        return case

    def message(self, name):
        return self.case(name)["findings"][0]["message"]


class Project:
    python = None  # gives the workers' Python, if not the command's own

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def read(self, name):
        return (self.folder / name).read_text()

    def edit(self, name, old, new):
        assert old in self.read(name)
        self.write(name, self.read(name).replace(old, new))

    def rows(self, name):
        return list(csv.DictReader(self.read(name).splitlines()))

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        command = ["git", *identity, "-c", "protocol.file.allow=always", *arguments]
        return subprocess.check_output(command, cwd=self.folder, text=True).strip()

    def commit(self):
        if not (self.folder / ".git").exists():
            self.git("init", "--quiet", "--initial-branch=main")
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message=change")
        return self.git("rev-parse", "HEAD")

    def _environment(self, arguments):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("GITHUB_")}
        if self.python and {"run", "init", "explain", "bisect", "doctor"} & {*arguments[:1]}:
            inherited["TORCHGATE_PYTHON"] = self.python()
        return inherited

    def start(self, *arguments, **variables):
        return subprocess.Popen(
            [TORCHGATE, *arguments],
            cwd=self.folder,
            env=self._environment(arguments) | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def finish(self, process):
        output, _ = process.communicate(timeout=900)
        assert "torchgate itself crashed" not in output, output
        results = self.folder / "torchgate-out" / "results.json"
        data = json.loads(results.read_text(), parse_constant=_refuse) if results.exists() else None
        return Outcome(process.returncode, output, data)

    def torchgate(self, *arguments, **variables):
        environment = self._environment(arguments) | variables
        if not warm_command.can_run_with(environment):
            return self.finish(self.start(*arguments, **variables))
        command = [TORCHGATE, *map(os.fspath, arguments)]
        return self.finish(warm_command.Run(command, self.folder, environment))


def _refuse(constant):
    raise AssertionError(f"{constant} is not strict JSON")


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def make_case(name="ranker", use="inductor", **changes):
    case = records.ModelCase(
        id=f"{name}/cpu/{use}/inference/default",
        name=name,
        factory="models.py:make",
        params={},
        device=records.Device("cpu", threads=1, python=None, optional=False),
        backend=records.Backend(use, use),
        mode="inference",
        dtype=records.DType.DEFAULT,
        checks=tuple(records.Check),
        thresholds=records.Thresholds(),
        timeout=600.0,
    )
    return replace(case, **changes)


def make_script(*metrics, **device):
    return records.ScriptCase(
        id="bench/cpu/script",
        name="bench",
        device=replace(make_case().device, **device),
        checks=(records.Check.PERFORMANCE,),
        script="bench.py",
        metrics=metrics,
    )


def make_measurement(speedups=(1.5,) * 4, graph_breaks=0, memory=10**7, latency=0.01, **changes):
    """One process for each of `speedups`."""
    measurement = records.Measurement(
        environment=records.Environment(MACHINE, "2.13.0", "3.11.7"),
        batch_size=8,
        discrepancy=records.Discrepancy(2e-6, 1e-7, 1e-7),
        compilation=records.Compilation(4.2, graph_breaks, ("m.py:3: a branch",) * graph_breaks),
        memory=records.PeakMemory(2 * 10**7, memory),
        timings=tuple(records.Timing((latency * ratio,), (latency,)) for ratio in speedups),
    )
    return replace(measurement, **changes)


def make_row(machine=MACHINE, status=records.Status.PASS, **changes):
    metrics = records.Metrics(
        speedup=1.5,
        speedup_low=1.45,
        speedup_high=1.55,
        abs_latency=10.0,
        dynamo_peak_mem=0.01,
        graph_breaks=0,
    )
    return records.Row(make_case().id, "ranker", machine, status, replace(metrics, **changes))


def make_duel(ratios=(1.0,) * 4, **changes):
    """One pair of processes for each of `ratios`, with a base that matches the measurement."""
    base = make_measurement()
    duel = records.Duel(
        environment=base.environment,
        compilation=base.compilation,
        memory=base.memory,
        results=records.ResultsChange(records.Results.IDENTICAL),
        pairs=tuple(records.Timing((0.01,), (0.01 * ratio,)) for ratio in ratios),
    )
    return replace(duel, **changes)


def make_evidence(rows=None, thresholds=None, case=None, fail_on=(), **measured):
    case = case or make_case()
    if thresholds:
        case = replace(case, thresholds=records.Thresholds(**thresholds))
    measurement = make_measurement(**measured)
    return evidence_for(
        case, measurement, rows=rows, today=date(2030, 6, 1), own_rows=rows or (), fail_on=fail_on
    )


def make_run(*results, **changes):
    invocation = records.Invocation("ci/gate.yaml", "torchgate-out")
    run = records.Run(2, records.Verdict.ERROR, "1.0", invocation, "digest", True, (), results)
    return conclude(replace(run, **changes))
