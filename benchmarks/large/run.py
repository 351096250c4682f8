"""Models whose call takes seconds: `run.py [unchanged] [in_eager] [slower]`.

In the environment, `EDITS` and `REPEATS` set which edits `slower` tries, and how often.
"""

import os
import statistics
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from harness import ONE_THREAD, heading, judged, plan_of, run_parts, scratch_project
from verdict.run import against_floor

from torchgate.engine.plan import Options
from torchgate.engine.runner import open_runner
from torchgate.judge import judge_case, next_sampling
from torchgate.records import Change, Sampling
from torchgate.repo.base import check_out
from torchgate.store.project import Project

HERE = Path(__file__).parent
SOURCE = (HERE / "models.py").read_text()
EDITS = os.environ.get("EDITS", "operators,a sleep,a loop,a loop until a deadline").split(",")
REPEATS = int(os.environ.get("REPEATS", "10"))


def time_to_verdict(backend):
    """The floor is one process that loads the model, compiles it, and runs it for 2 s."""
    with scratch_project() as project:
        write_sized(project, "minilm")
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
    """Under `eager`, with no check of results. The extra work is a tenth of the base's call."""
    with scratch_project() as project:
        model = {"factory": "models.py:stack", "checks": ["performance"]}
        spec = {"devices": {"cpu": {"backends": "eager"}}, "models": {"stack": model}}
        project.write("torchgate.yaml", spec)
        source = write_sized(project, "stack")
        commit = project.commit()
        own = Project.load(str(project.folder / "torchgate.yaml"), None)
        options = Options(project.folder / "torchgate-out")
        [case] = own.spec.cases
        is_met = True
        with (
            check_out(commit, own, options.written) as bases,
            open_runner(own.spec, options) as runner,
        ):
            for edit in EDITS:
                project.write("models.py", source.replace("BY = None", f"BY = {edit!r}"))
                results = []
                runner.measure(plan_of(own, case, *bases.of(case).side(case), rule=duels(results)))
                is_met &= summarise(edit, results)
    return is_met


def duels(results):
    """Returns a rule that holds one duel after another, each with new forks of the same parents.

    A duel ends where the judge would end it, or would have it confirmed from new parents.
    """

    def rule(evidence):
        found = evidence.measurement
        used = sum(len(result.measurement.duel.pairs) for result in results)
        pairs = found.duel.pairs[used:]
        duel = replace(found.duel, pairs=pairs, seconds=sum(pair.seconds for pair in pairs))
        latest = replace(evidence, measurement=replace(found, duel=duel))
        if next_sampling(latest) not in (Sampling.DUEL, Sampling.BOTH):
            results.append(judge_case(latest))
        return Sampling.DUEL if len(results) < REPEATS else None

    return rule


def write_sized(project, factory):
    """Writes the models with the sizes for this machine, and returns that text."""
    project.write("models.py", SOURCE)
    command = [sys.executable, "-c", f"import models; models.print_sizes(models.{factory})"]
    variables = os.environ | ONE_THREAD
    source = SOURCE + subprocess.check_output(command, cwd=project.folder, env=variables, text=True)
    project.write("models.py", source)
    return source


def summarise(edit, results):
    blocked = statistics.fmean(result.duel is Change.SLOWER for result in results)
    ratios = " ".join(f"{result.metrics.duel_ratio:.3f}" for result in results)
    pairs = " ".join(str(len(result.measurement.duel.pairs)) for result in results)
    call = results[0].metrics.base_latency / 1e3
    detail = f"a call takes {call:.2f} s; ratios {ratios}; pairs {pairs}"
    return judged(f"Blocked, with {edit}", blocked, detail, at_least=0.9)


if __name__ == "__main__":
    heading("Figure", "Measured", "Target", "", "From")
    run_parts(unchanged, in_eager, slower)
