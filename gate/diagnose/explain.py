"""`torchgate explain`: runs one case and looks for the cause of its failure or its slowness.

For a backend's fault, it finds the compiler's stage and the smallest submodule, and writes a script
that reproduces it. Otherwise it profiles. `head` runs the working tree, and `base` the base commit.
"""

import math
import shutil
import textwrap
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ..engine.environments import Environments
from ..engine.models.results import Comparisons
from ..engine.models.stages import find_culprit, for_checking, is_backends_fault, is_same_fault
from ..engine.plan import Options, Plan
from ..engine.runner import open_runner
from ..engine.scripts.process import run_script
from ..engine.workers.environment import script_variables
from ..engine.workers.launch import Launch
from ..engine.workers.logs import log_name, tail
from ..errors import NoEvidenceError, SelectionError
from ..judge import ModelEvidence
from ..judge.rules import results
from ..judge.rules.status import with_distance
from ..protocol import Task, artifact_folder
from ..records import Description, Failure, Measurement, ModelCase, Status, Submodule
from ..repo.base import Side, check_out
from ..repo.installed import SourceTree
from ..report.console import Console
from ..store.project import Criteria, Project
from ..system.files import access, locked, make_ignored_folder, slug, write_text
from ..units import lines
from .profiles import side_by_side
from .reproducer import render_reproducer

_SCRIPT = "repro.py"
_EXIT_SIGNAL_BASE = 128  # as in a shell, a higher exit code means death by a signal


def explain_case(
    pattern: str, own: Project, ref: str | None, options: Options, console: Console
) -> bool:
    """Prints the explanation, and returns whether the case passes its checks."""
    case = own.spec.find_one(pattern)
    if not isinstance(case, ModelCase):
        raise SelectionError(f"`{case.id}` is a script, which can't be looked into. Try `bisect`.")
    make_ignored_folder(options.out)
    folder = options.out / "explain" / slug(case.id)
    with locked(folder), ExitStack() as stack:
        bases = stack.enter_context(check_out(ref, own, options.written)) if ref else None
        environments = Environments(options, console)
        other, duel = environments.side(bases.of(case), case) if bases else (None, None)
        plan = Plan(
            Criteria(own, own, 1).evidence(case, Measurement()),
            Side(case, own.spec.folder, SourceTree.around(own.spec.folder)),
            other,
            duel,
            stored_outputs=own.spec.stored_outputs(case.id),
        )
        runner = stack.enter_context(open_runner(own.spec, replace(options, out=folder)))
        head, base = stack.enter_context(runner.launches(plan))
        _clear(folder)
        console.tell(f"{case.id}\nRunning it ...")
        found = head.run().measurement
        if found.stored_outputs and (change := found.stored_outputs.change):
            console.tell(
                f"\n{with_distance(change)}\nEager itself changed, so no backend is to blame."
            )
            return False
        failure = found.failure
        if not failure:
            if plan.duel and plan.duel.no_base:
                raise NoEvidenceError(f"It passes its checks, and {plan.duel.no_base.cause}.")
            results_block = False
            if base and case.compares_results:
                results_block = _explain_results(plan, found, head, base, console)
            _explain_time(head, base, folder, console)
            return not results_block
        console.tell(f"\n{failure.status}: {with_distance(failure)}")
        if failure.status is Status.UNAVAILABLE:
            raise NoEvidenceError("It can't be explained here.")
        if is_backends_fault(failure):
            _explain_fault(head, failure, folder, console)
        else:
            console.tell(f"{tail(head.log)}\nThe whole log: {folder / log_name(case.id)}".lstrip())
    return False


def _clear(folder: Path) -> None:
    """Removes the files of an earlier explanation."""
    with access(folder, "write"):
        for pattern in (_SCRIPT, "*.pt", "*.trace.json"):
            for file in folder.glob(pattern):
                file.unlink()


def _explain_results(
    plan: Plan, found: Measurement, head: Launch, base: Launch, console: Console
) -> bool:
    """Prints how the results differ from the base's, and returns whether that fails the gate."""
    assert plan.duel
    duel = Comparisons(head.servers.machine).add_to(plan.duel, found, head, base)
    if duel.no_results:
        raise NoEvidenceError(f"Its results can't be compared with the base's: {duel.no_results}")
    assert duel.results and isinstance(plan.evidence, ModelEvidence)
    console.tell(f"\nAgainst the base: {duel.results.answer}")
    evidence = replace(plan.evidence, measurement=replace(found, duel=duel))
    findings = list(results.findings(evidence))
    for finding in findings:
        console.tell(lines(finding.message, textwrap.indent(finding.detail, "  ")))
    return any(finding.blocking for finding in findings)


def _explain_fault(head: Launch, failure: Failure, folder: Path, console: Console) -> None:
    case = head.job.case
    console.tell(f"\nStage:      {find_culprit(head, failure, math.inf) or 'not found in time'}")
    description = _submodules(head, None)
    part = None
    if case.onnx_file or any(not rule.is_elementwise for rule in case.outputs):
        console.tell("Submodule:  not looked for, as only the whole model's outputs can be judged")
    elif part := _smallest_faulty_part(head, failure, description, console):
        console.tell(f"Submodule:  {part.path} ({part.kind}), at {part.source}")
    else:
        console.tell("Submodule:  none goes wrong by itself, so the fault needs the whole graph")
    # The script knows less than the gate, so it is tried, and falls back on the whole model.
    is_shown = False
    if part:
        is_shown = _write_script(head, part.path, failure, folder)
    if not is_shown:
        is_shown = _write_script(head, None, failure, folder)
    verdict = "shows the fault" if is_shown else "does NOT show the fault, so it needs your hand"
    console.tell(f"Script:     {folder / _SCRIPT} {verdict}")


def _submodules(head: Launch, focus: str | None) -> Description:
    launch = for_checking(head, focus=focus).doing(task=Task.LIST_SUBMODULES)
    return launch.describe("The model can't be taken apart")


def _smallest_faulty_part(
    head: Launch, failure: Failure, description: Description, console: Console
) -> Submodule | None:
    """Descends through the submodules, for as long as one shows the same fault when run alone."""

    def fails_alone(part: Submodule) -> bool:
        console.relay(f"            trying {part.path}")
        shutil.rmtree(artifact_folder(head.job.cache), ignore_errors=True)  # another part's
        found = for_checking(head, focus=part.path).run().measurement.failure
        return bool(found and is_backends_fault(found) and is_same_fault(found, failure))

    smallest = None
    caller = ""  # the path of the whole model
    while True:
        called = [part for part in description.parts if part.caller == caller]
        faulty = next((part for part in called if fails_alone(part)), None)
        if not faulty:
            return smallest
        smallest = faulty
        caller = faulty.path


def _write_script(head: Launch, focus: str | None, failure: Failure, folder: Path) -> bool:
    """Writes and runs a script for the submodule `focus`. Returns whether it shows the fault."""
    case = replace(head.job.case, focus=focus)
    description = _submodules(head, focus)
    script = render_reproducer(case, description, Path(head.job.folder), folder.resolve())
    write_text(folder / _SCRIPT, script)
    variables = script_variables(case.device, Path(head.job.folder), head.job.cache)
    sinks = head.log.write, head.log.write
    run = run_script([head.python, _SCRIPT], case.timeout, variables, sinks, folder)
    if failure.status is Status.FAIL_ACCURACY and "MISMATCH" in run.stdout:
        return True
    is_crash = failure.status is Status.FAIL_TO_RUN or run.exit_code > _EXIT_SIGNAL_BASE
    return is_crash and "Running the candidate" in run.stdout and bool(run.failure)


def _explain_time(head: Launch, base: Launch | None, folder: Path, console: Console) -> None:
    """Prints the operators' times beside the base's, or without a base, beside eager's."""
    console.tell("Its backend agrees with eager. Profiling ...\n")
    traces = {name: folder / f"{name}.trace.json" for name in ("eager", "candidate", "base")}
    before = None
    if base:
        before = base.doing(task=Task.PROFILE).describe("The base can't be profiled").profile
        with access(traces["base"], "write"):
            traces["candidate"].replace(traces["base"])
    now = head.doing(task=Task.PROFILE).describe("It can't be profiled")
    names = ("base", "this tree") if base else ("eager", head.job.case.backend.name)
    console.tell("\n".join(side_by_side(names, before or now.reference_profile, now.profile)))
    console.tell("\nEach is one profiled iteration, and so a hint. These open in Perfetto:")
    console.tell("\n".join(f"  {trace}" for trace in traces.values() if trace.exists()))
