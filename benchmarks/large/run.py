"""Models whose call takes seconds: `run.py [unchanged] [in_eager] [slower]`.

`REPEATS` in the environment sets how often `slower` tries each edit, and `EDITS` which.
"""

import os
import statistics
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from harness import ONE_THREAD, cost_of, heading, judged, plan_of, run_parts, scratch_project
from verdict.run import against_floor

from torchgate.engine.plan import Options
from torchgate.engine.runner import open_runner
from torchgate.judge import judge_case
from torchgate.records import Change
from torchgate.repo.base import check_out
from torchgate.store.project import Project

HERE = Path(__file__).parent
SOURCE = (HERE / "models.py").read_text()
EDITS = os.environ.get("EDITS", "operators,a sleep,a loop,a loop until a deadline").split(",")
REPEATS = int(os.environ.get("REPEATS", "10"))


def time_to_verdict(backend):
    """The floor is one process that loads the model, compiles it, and runs it for 2 s."""
    with scratch_project() as project:
        project.write("models.py", SOURCE)
        cost_of(
            [sys.executable, "-c", "import models; models.minilm()"], project.folder
        )  # a download
        floor = against_floor(project, "minilm", backend=backend)
        run = project.torchgate("run", "--base=HEAD")
        [case] = project.cases()
    duel, call = case["measurement"]["duel"], case["metrics"]["base_latency"] / 1e3
    assert run.exit_code == 0 and case["duel"] == "unchanged" and call >= 2, (
        call,
        case["findings"],
    )
    detail = f"{run.seconds:.0f} s against {floor:.0f} s; a call takes {call:.1f} s; "
    detail += f"{len(duel['pairs'])} pairs in {duel['seconds']:.0f} s"
    return judged(f"Unchanged, {backend} / floor", run.seconds / floor, detail, 2.5)


def unchanged():
    return time_to_verdict("inductor")


def in_eager():
    return time_to_verdict("eager")


def slower():
    """Under `eager`, and with no check of results. The extra work is a tenth of the base's call."""
    with scratch_project() as project:
        models = {"stack": {"factory": "models.py:stack", "checks": ["performance"]}}
        project.write(
            "torchgate.yaml", {"devices": {"cpu": {"backends": "eager"}}, "models": models}
        )
        project.write("models.py", SOURCE)
        commit = project.commit()
        own = Project.load(str(project.folder / "torchgate.yaml"), None)
        options = Options(project.folder / "torchgate-out")
        [case] = own.spec.cases
        sizes = tenth_of_a_call(project)
        with (
            check_out(commit, own, options.written) as bases,
            open_runner(own.spec, options) as runner,
        ):

            def duel(edit):
                project.write("models.py", SOURCE.replace("BY = None", f"BY = {edit!r}") + sizes)
                plan = plan_of(own, case, *bases.of(case).side(case))
                return judge_case(replace(plan.evidence, measurement=runner.measure(plan)))

            are_met = [summarise(edit, [duel(edit) for _ in range(REPEATS)]) for edit in EDITS]
    return all(are_met)


def tenth_of_a_call(project):
    """Returns the lines that size the extra Python work for this machine."""
    command = [sys.executable, "-c", "import models; models.print_sizes()"]
    return subprocess.check_output(
        command, cwd=project.folder, env=os.environ | ONE_THREAD, text=True
    )


def summarise(edit, results):
    blocked = statistics.fmean(result.duel is Change.SLOWER for result in results)
    ratios = " ".join(f"{result.metrics.duel_ratio:.3f}" for result in results)
    pairs = " ".join(str(len(result.measurement.duel.pairs)) for result in results)
    seconds = statistics.median(result.measurement.seconds for result in results)
    detail = f"ratios {ratios}; pairs {pairs}; {seconds:.0f} s each"
    return judged(f"Blocked, with {edit}", blocked, detail, at_least=0.9)


if __name__ == "__main__":
    heading("Figure", "Measured", "Target", "", "From")
    run_parts(unchanged, in_eager, slower)
