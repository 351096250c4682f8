"""From a red case to its cause."""

import math
import shutil
from dataclasses import replace
from pathlib import Path

from ..engine.models.stages import find_culprit, for_checking, is_backends_fault, is_same_fault
from ..engine.runner import Plan, open_runner
from ..engine.scripts.process import run_script
from ..engine.workers.environment import script_variables
from ..engine.workers.launch import Launch
from ..engine.workers.logs import log_name, tail
from ..errors import NoEvidenceError, SelectionError
from ..judge.rules.status import with_distance
from ..protocol import Task, artifact_folder
from ..records import Case, Description, Failure, Invocation, Status, Submodule
from ..repo.base import check_out, find_base
from ..report.console import Console
from ..store.project import Project
from ..system.files import access, locked, make_ignored_folder, slug, write_text
from .profiles import side_by_side
from .reproducer import render_reproducer

_SCRIPT = "repro.py"


def explain(pattern: str, invocation: Invocation, console: Console) -> bool:
    """Whether the case passes its checks. If so, its time is what gets explained."""
    own = Project.of(invocation)
    case = own.spec.find_one(pattern)
    if case.is_script:
        raise SelectionError(f"`{case.id}` is a script, which can't be looked into. Try `bisect`.")
    plan = Plan(case, lambda _: None, own.spec.stored_outputs(case.id))
    make_ignored_folder(Path(invocation.out))
    folder = Path(invocation.out, "explain", slug(case.id))
    with (
        locked(folder),
        check_out(find_base(invocation, own), invocation, own) as bases,
        open_runner(own.spec.folder, replace(invocation, out=str(folder))) as runner,
        runner.launches(replace(plan, rival=bases.of(case).side(case) if bases else None)) as sides,
    ):
        head, rival = sides
        _clear(folder)
        console.tell(f"{case.id}\nRunning it ...")
        found = head.run().measurement
        if found.stored_outputs and (change := found.stored_outputs.change):
            console.tell(
                f"\n{with_distance(change)}\nEager itself changed, so no backend is to blame."
            )
            return False
        if not (failure := found.failure):
            if bases and not rival:
                obstacle = bases.of(case).side(case).duel.obstacle
                raise NoEvidenceError(f"It passes its checks, and {obstacle}.")
            _explain_time(head, rival, folder, console)
            return True
        console.tell(f"\n{failure.status}: {with_distance(failure)}")
        if failure.status is Status.UNAVAILABLE:
            raise NoEvidenceError("It can't be explained here.")
        if is_backends_fault(failure):
            _explain_fault(head, failure, folder, console)
        else:
            console.tell(f"{tail(head.log)}\nThe whole log: {folder / log_name(case.id)}".lstrip())
    return False


def _clear(folder: Path) -> None:
    with access(folder, "write"):
        for pattern in (_SCRIPT, "*.pt", "*.trace.json"):
            for file in folder.glob(pattern):
                file.unlink()


def _explain_fault(head: Launch, failure: Failure, folder: Path, console: Console) -> None:
    case = head.job.case
    console.tell(f"\nStage:      {find_culprit(head, failure, math.inf) or 'not found in time'}")
    description = _submodules(head, None)
    part = None
    if case.onnx_file or any(rule.cosine or rule.top_k for rule in case.outputs):
        console.tell("Submodule:  not looked for, as only the whole model's outputs can be judged")
    elif part := _smallest_faulty_part(head, failure, description, console):
        console.tell(f"Submodule:  {part.path} ({part.kind}), at {part.source}")
    else:
        console.tell("Submodule:  none goes wrong by itself, so the fault needs the whole graph")
    # The script knows less than the gate, so it is tried, and falls back on the whole model.
    for focus in dict.fromkeys([part.path if part else None, None]):
        if is_shown := _write_script(head, focus, failure, folder):
            break
    verdict = "shows the fault" if is_shown else "does NOT show the fault, so it needs your hand"
    console.tell(f"Script:     {folder / _SCRIPT} {verdict}")


def _submodules(head: Launch, focus: str | None) -> Description:
    report = for_checking(head, focus=focus).doing(task=Task.LIST_SUBMODULES).run()
    if not report.description:
        failure = report.measurement.failure
        raise NoEvidenceError(f"The model can't be taken apart: {failure and failure.cause}")
    return report.description


def _smallest_faulty_part(
    head: Launch, failure: Failure, description: Description, console: Console
) -> Submodule | None:
    """Goes down for as long as one of the parts that the last one calls fails alone."""

    def fails_alone(part: Submodule) -> bool:
        console.relay(f"            trying {part.path}")
        shutil.rmtree(artifact_folder(head.job.cache), ignore_errors=True)  # another part's
        found = for_checking(head, focus=part.path).run().measurement.failure
        return bool(found and is_backends_fault(found) and is_same_fault(found, failure))

    smallest = None
    while True:
        called = (
            part for part in description.parts if part.caller == (smallest.path if smallest else "")
        )
        if not (faulty := next(filter(fails_alone, called), None)):
            return smallest
        smallest = faulty


def _write_script(head: Launch, focus: str | None, failure: Failure, folder: Path) -> bool:
    """Whether it shows the fault."""
    case: Case = replace(head.job.case, focus=focus)
    description = _submodules(head, focus)
    script = render_reproducer(case, description, Path(head.job.folder), folder.resolve())
    write_text(folder / _SCRIPT, script)
    variables = script_variables(case.device, Path(head.job.folder), head.job.cache)
    sinks = head.log.write, head.log.write
    run = run_script([head.python, _SCRIPT], case.timeout, variables, sinks, folder)
    if failure.status is Status.FAIL_ACCURACY and "MISMATCH" in run.stdout:
        return True
    is_crash = failure.status is Status.FAIL_TO_RUN or "died of" in (run.failure or "")
    return is_crash and "Running the candidate" in run.stdout and bool(run.failure)


def _explain_time(head: Launch, base: Launch | None, folder: Path, console: Console) -> None:
    console.tell("It passes its checks. Profiling ...\n")
    traces = {name: folder / f"{name}.trace.json" for name in ("eager", "candidate", "base")}
    before = None
    if base:
        before = _profile(base).profile
        with access(traces["base"], "write"):
            traces["candidate"].replace(traces["base"])
    now = _profile(head)
    names = ("base", "this tree") if base else ("eager", head.job.case.backend.name)
    console.tell("\n".join(side_by_side(names, before or now.reference_profile, now.profile)))
    console.tell("\nEach is one profiled iteration, and so a hint. These open in Perfetto:")
    console.tell("\n".join(f"  {trace}" for trace in traces.values() if trace.exists()))


def _profile(launch: Launch) -> Description:
    report = launch.doing(task=Task.PROFILE).run()
    if not report.description:
        failure = report.measurement.failure
        raise NoEvidenceError(f"It can't be profiled: {failure and failure.cause}")
    return report.description
