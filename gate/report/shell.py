"""Writes the shell commands that a report offers: to reproduce, explain or accept a result."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ..records import (
    DEFAULT_OUT,
    DEFAULT_SPEC,
    CaseResult,
    Finding,
    Invocation,
    Kind,
    Run,
    Status,
    Verdict,
)
from . import offers
from .figures import short_commit
from .groups import Group, problems

_TIMING_KINDS = (Kind.DUEL, Kind.SPEEDUP, Kind.BASELINE_SPEEDUP, Kind.LATENCY, Kind.LATENCY_BUDGET)
# Characters. A choice: about 800 cases, and it leaves half of a comment to all the rest.
_MAX_CODE = 30_000


def suggests_accept(run: Run) -> bool:
    """Returns whether to offer accepting the whole run, which must not hide a regression."""
    findings = [finding for result in run.cases for finding in result.findings]
    if any(finding.blocking and finding.acceptance for finding in findings):
        return False
    return run.verdict is not Verdict.FAIL and any(finding.acceptable for finding in findings)


def next_steps(run: Run, group: Group) -> list[str]:
    """Returns the commands that reproduce a failure and, where possible, explain and accept it."""
    accepting = steps_to_accept(run, group, is_at_hand=not run.invocation.ci)
    return [*steps_to_look(run, group.worst, group.findings), *_if_intended(accepting)]


def steps_by_case(run: Run) -> dict[str, list[str]]:
    """Returns those commands by case id, for the reports that lie in the run's folder."""
    steps = {r.id: list(steps_to_look(run, r, r.blocking)) for r in run.cases if r.blocking}
    for group in problems(run):
        accepting = _if_intended(steps_to_accept(run, group, is_at_hand=True))
        for result in group.cases:
            steps[result.id] += [step for step in accepting if step not in steps[result.id]]
    return steps


def steps_to_look(run: Run, result: CaseResult, findings: Iterable[Finding]) -> Iterator[str]:
    if result.status is not Status.REMOVED:
        yield f"{run_command(_with_base_of(run, result), [result.id])}  # to reproduce"
    if not run.invocation.check and (result.measurement.culprit or _is_slow(findings)):
        yield f"{explain_command(_with_base_of(run, result), result)}  # to find the cause"
    base = result.measurement.base
    suspects = len(base.upgrades) + base.has_other_edits if base and base.upgrades else 0
    if base and suspects > 1 and run.invocation.has_spec:
        words = [*_about_one_case("bisect", run, result), "--good", short_commit(base.commit)]
        yield f"{shlex.join(words)}  # to find the package, once this is committed"


def steps_to_accept(run: Run, group: Group, *, is_at_hand: bool) -> list[str]:
    """Returns the commands that accept one cause, if it can be accepted.

    `is_at_hand` says that the reader has the run's folder, so that a short id will do.
    """
    # Against the base's baseline, a row written now would change nothing.
    if not any(
        finding.acceptable and (finding.acceptance or not run.invocation.base_baseline)
        for _, finding in group.members
    ):
        return []
    if not is_at_hand and not offers.needs_run(group):
        code = offers.code_of(run, group)
        if len(code) <= _MAX_CODE:
            return [f"{command('accept', replace(run.invocation, out=DEFAULT_OUT))} --cause {code}"]
    *download, accept = accept_commands(run)
    return [*download, f"{accept} --cause {group.id}"]


def _if_intended(steps: list[str]) -> list[str]:
    return [*steps[:-1], f"{steps[-1]}  # if it is intended"] if steps else []


def _with_base_of(run: Run, result: CaseResult) -> Run:
    """Returns the run with this case's base commit. With `--base baseline`, each has its own."""
    duel = result.measurement.duel
    return replace(run, base_commit=duel.commit) if duel and duel.commit else run


def _about_one_case(verb: str, run: Run, result: CaseResult) -> list[str]:
    pattern = result.id
    if pattern.startswith("-"):  # it would be taken for an option
        pattern = f"*{pattern[1:]}"
    words = ["torchgate", verb, pattern]
    if run.invocation.spec != DEFAULT_SPEC:
        words += ["--spec", run.invocation.spec]
    return words


def explain_command(run: Run, result: CaseResult) -> str:
    words = _about_one_case("explain", run, result)
    if run.base_commit and _is_slow(result.blocking):
        words += ["--base", short_commit(run.base_commit)]
    return shlex.join(words)


def _is_slow(findings: Iterable[Finding]) -> bool:
    return any(finding.kind in _TIMING_KINDS and finding.actual for finding in findings)


def accept_commands(run: Run) -> list[str]:
    """Returns the commands that record a run in the baseline. The last is `torchgate accept`.

    After a run in CI, the first downloads its results, as a laptop's would not hold for a runner.
    """
    invocation = run.invocation
    ci = invocation.ci
    if not ci:
        return [command("accept", invocation)]
    folder = f"{DEFAULT_OUT}/run-{ci.id}"
    download = ["gh", "run", "download", str(ci.id), "--name", ci.artifact, "--dir", folder]
    return [shlex.join(download), command("accept", replace(invocation, out=folder))]


def run_command(run: Run, only: Iterable[str]) -> str:
    """Returns the command that repeats a run. It names the base by commit, as a branch moves on."""
    invocation = run.invocation
    if invocation.check:
        return shlex.join(["torchgate", *invocation.check])
    if invocation.command and not run.base_commit:  # `compare` would refuse to run
        return shlex.join(invocation.command)
    words = []
    if run.base_commit:
        words += ["--base", short_commit(run.base_commit)]
    if invocation.base_baseline:
        words.append("--base-baseline")
    if invocation.base_python:
        words += ["--base-python", invocation.base_python]
    for condition in invocation.fail_on:
        words += ["--fail-on", condition.value]
    if invocation.command:
        return shlex.join(["torchgate", "compare", *words, *_compare_options(invocation)])
    return f"{command('run', invocation, only)} {shlex.join(words)}".rstrip()


def _compare_options(invocation: Invocation) -> list[str]:
    words = []
    if invocation.steps:
        words += ["--steps", str(invocation.steps)]
    if invocation.timeout:
        words += ["--timeout", f"{invocation.timeout:g}"]
    if invocation.checks:
        words.append("--performance")
    return [*words, "--", *invocation.command]


def command(verb: str, invocation: Invocation, only: Iterable[str] = ()) -> str:
    """Returns `torchgate VERB` with the invocation's paths, where they are not the defaults."""
    words = ["torchgate", verb]
    if invocation.spec != DEFAULT_SPEC:
        words.append(f"./{invocation.spec}" if invocation.spec.startswith("-") else invocation.spec)
    if invocation.out != DEFAULT_OUT:
        words += ["--out", invocation.out]
    if invocation.baseline:
        words += ["--baseline", invocation.baseline]
    for pattern in only:
        words += ["--only", pattern]
    return shlex.join(words)
