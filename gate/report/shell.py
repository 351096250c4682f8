"""Writes the shell commands that a report offers: to reproduce, explain or accept a result."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ..records import DEFAULT_OUT, DEFAULT_SPEC, CaseResult, Invocation, Kind, Run, Status, Verdict
from .figures import short_commit

_TIMING_KINDS = (Kind.DUEL, Kind.SPEEDUP, Kind.BASELINE_SPEEDUP, Kind.LATENCY, Kind.LATENCY_BUDGET)


def suggests_accept(run: Run) -> bool:
    """Returns whether to offer accepting the whole run, which must not hide a regression."""
    findings = [finding for result in run.cases for finding in result.findings]
    if any(finding.blocking and finding.acceptance for finding in findings):
        return False
    return run.verdict is not Verdict.FAIL and any(finding.acceptable for finding in findings)


def next_steps(run: Run, result: CaseResult) -> Iterator[str]:
    """Yields the commands that reproduce a failure and, where possible, explain and accept it."""
    blocking = result.blocking
    if result.status is not Status.REMOVED:
        yield f"{run_command(_with_base_of(run, result), [result.id])}  # to reproduce"
    if not run.invocation.check and (result.measurement.culprit or _is_slower(result)):
        yield f"{explain_command(_with_base_of(run, result), result)}  # to find the cause"
    # Against the base's baseline, a row written now would change nothing but its acceptances.
    if any(
        finding.acceptable and (finding.acceptance or not run.invocation.base_baseline)
        for finding in blocking
    ):
        *download, accept = accept_commands(run, [result.id])
        yield from download
        yield f"{accept}  # if it is intended"


def _with_base_of(run: Run, result: CaseResult) -> Run:
    """Returns the run with this case's base commit. With `--base baseline`, each has its own."""
    duel = result.measurement.duel
    return replace(run, base_commit=duel.commit) if duel and duel.commit else run


def explain_command(run: Run, result: CaseResult) -> str:
    pattern = result.id
    if pattern.startswith("-"):  # it would be taken for an option
        pattern = f"*{pattern[1:]}"
    words = ["torchgate", "explain", pattern]
    if run.invocation.spec != DEFAULT_SPEC:
        words += ["--spec", run.invocation.spec]
    if run.base_commit and _is_slower(result):
        words += ["--base", short_commit(run.base_commit)]
    return shlex.join(words)


def _is_slower(result: CaseResult) -> bool:
    return any(finding.kind in _TIMING_KINDS and finding.actual for finding in result.blocking)


def accept_commands(run: Run, only: Iterable[str] = ()) -> list[str]:
    """Returns the commands that record a run in the baseline. The last is `torchgate accept`.

    After a run in CI, the first downloads its results, as a laptop's would not hold for a runner.
    """
    invocation = run.invocation
    ci = invocation.ci
    if not ci:
        return [command("accept", invocation, only)]
    folder = f"{DEFAULT_OUT}/run-{ci.id}"
    download = ["gh", "run", "download", str(ci.id), "--name", ci.artifact, "--dir", folder]
    return [shlex.join(download), command("accept", replace(invocation, out=folder), only)]


def run_command(run: Run, only: Iterable[str]) -> str:
    """Returns the command that repeats a run. It names the base by commit, as a branch moves on."""
    invocation = run.invocation
    if invocation.check:
        return shlex.join(["torchgate", *invocation.check])
    words = []
    if run.base_commit:
        words += ["--base", short_commit(run.base_commit)]
    if invocation.base_baseline:
        words.append("--base-baseline")
    if invocation.base_python:
        words += ["--base-python", invocation.base_python]
    for condition in invocation.fail_on:
        words += ["--fail-on", condition.value]
    return f"{command('run', invocation, only)} {shlex.join(words)}".rstrip()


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
