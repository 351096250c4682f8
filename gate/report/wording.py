"""The phrases that the console and the summary share."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ..catalog.metrics import METRICS, Scale
from ..records import (
    DEFAULT_OUT,
    DEFAULT_SPEC,
    CaseResult,
    Effect,
    Environment,
    Invocation,
    Kind,
    Run,
    Status,
    Verdict,
)
from ..units import count, significant, some

_INSIGNIFICANT = 0.1
_TALLY = {
    Verdict.FAIL: "failed",
    Verdict.ERROR: "without evidence",
    Verdict.INCONCLUSIVE: "inconclusive",
    Verdict.KNOWN: "known to fail",
    Verdict.PASS: "passed",
    Verdict.SKIPPED: "skipped",
}


def with_verdict(run: Run, *verdicts: Verdict) -> list[CaseResult]:
    return [result for result in run.results if result.verdict in verdicts]


def problems(run: Run) -> list[CaseResult]:
    """The cases to explain. One that an interruption kept from running has nothing to tell."""
    found = with_verdict(run, Verdict.FAIL, Verdict.ERROR)
    return [r for r in found if r.status is not Status.NOT_RUN or r.measurement.log]


def regressed_models(run: Run) -> list[str]:
    """The worst first."""
    return list(dict.fromkeys(result.name for result in with_verdict(run, Verdict.FAIL)))


def headline(run: Run) -> str:
    caveat = f" (shard {run.invocation.shard})" * bool(run.invocation.shard)
    if run.verdict is Verdict.PASS:
        return f"torchgate passed{caveat}"
    caveat += " (report only: it does not block)" * run.invocation.report_only
    if run.verdict is Verdict.FAIL and not regressed_models(run):
        return f"torchgate failed: results are missing{caveat}"
    if run.verdict is Verdict.FAIL:
        return f"torchgate failed: {count(len(regressed_models(run)), 'model')} regressed{caveat}"
    return f"torchgate can't pass this run: evidence is missing{caveat}"


def variant(result: CaseResult) -> str:
    """The id, for beside its model's name."""
    return result.id.removeprefix(result.name).removeprefix("/")


def tally(run: Run) -> str:
    verdicts = Counter(r.verdict for r in run.cases if r.status is not Status.UNCHANGED)
    parts = [f"{verdicts[verdict]} {word}" for verdict, word in _TALLY.items() if verdicts[verdict]]
    if unchanged := len(run.cases) - verdicts.total():
        parts.append(f"{unchanged} unchanged")
    new = sum(any(f.kind is Kind.NEW for f in result.findings) for result in run.cases)
    caveat = f" {new} lacked a baseline, in whole or in part." if new else ""
    if run.geomean_speedup and sum(r.metrics.speedup is not None for r in run.cases) > 1:
        caveat += f" Geometric-mean speedup {run.geomean_speedup:.3f}x."
    return f"{count(len(run.cases), 'case')}: {', '.join(parts) or 'nothing ran'}.{caveat}"


def speedup(result: CaseResult) -> str:
    metrics = result.metrics
    if metrics.speedup is None:
        return ""
    if metrics.speedup_low is None or metrics.speedup_high is None:  # from another tool's file
        return f"{metrics.speedup:.3f}x"
    return f"{metrics.speedup:.3f}x [{metrics.speedup_low:.2f}, {metrics.speedup_high:.2f}]"


def significance(result: CaseResult) -> str:
    """As PyTorch's benchmarks put it."""
    p_value = result.metrics.p_value
    if p_value is None:
        return ""
    return "SAME" if p_value > _INSIGNIFICANT else f"p={p_value:.2f}"


def further_metrics(result: CaseResult) -> str:
    """Those without a column of their own. No events at all are no news."""
    parts = [f"{name} {significant(n, 5)}" for name, n in result.metrics.scores.items()]
    for metric in METRICS:
        if value := result.metrics.more.get(metric.name):
            label = "" if metric.scale is Scale.EVENTS else f"{metric.label} "
            parts.append(label + metric.spell(value))
    return ", ".join(parts)


def environment(place: Environment) -> str:
    versions = f", torch {place.torch}, Python {place.python}" if place.torch else ""
    return f"{place.machine}{versions}."


def duel(result: CaseResult) -> str:
    """The time against the base's. A case without a duel never reads as unchanged."""
    metrics = result.metrics
    if not result.duel or None in (metrics.duel_ratio, metrics.duel_low, metrics.duel_high):
        base = result.measurement.duel
        return "no duel" if base and (base.obstacle or not base.printed) else ""
    interval = f"[{metrics.duel_low:.2f}, {metrics.duel_high:.2f}]"
    return f"{result.duel}: {metrics.duel_ratio:.3f}x {interval}"


def loosened(run: Run) -> list[str]:
    """A line for each edit, with the models that it touches."""
    models: dict[str, list[str]] = {}
    for item in run.loosened:
        models.setdefault(item.message, []).append(item.name)
    return [f"{some(names)}: {message}" for message, names in models.items()]


def news(result: CaseResult) -> list[str]:
    """What doesn't affect the verdict: improvements, new cases, skips and suspicions."""
    improvements = [f"improved: {finding.message}" for finding in result.having(Effect.IMPROVES)]
    return improvements + [finding.message for finding in result.having(Effect.INFORMS)]


def caveats(result: CaseResult) -> list[str]:
    """The news that weakens a pass: an accepted slowdown, a missing duel, a skip."""
    kinds = (Kind.DUEL, Kind.STATUS, Kind.ACCURACY)
    return [
        finding.message
        for finding in result.having(Effect.INFORMS)
        if finding.kind in kinds or finding.since > 1
    ]


def suggests_accept(run: Run) -> bool:
    """Never beside a regression, which a blanket `accept` would wave through."""
    findings = [finding for result in run.cases for finding in result.findings]
    if any(finding.blocking and finding.signature for finding in findings):
        return False
    return run.verdict is not Verdict.FAIL and any(finding.acceptable for finding in findings)


def next_steps(run: Run, result: CaseResult) -> Iterator[str]:
    """The shell commands that reproduce a failure and, where it can be, accept it."""
    blocking = result.blocking
    if result.status is not Status.REMOVED:
        is_suite = any(finding.kind is Kind.GEOMEAN_SPEEDUP for finding in blocking)
        only = [] if is_suite else [result.id]
        yield f"{run_command(_against(run, result), only)}  # to reproduce"
    if not run.invocation.check and (result.measurement.culprit or _is_slower(result)):
        yield f"{explain_command(_against(run, result), result)}  # to find the cause"
    # Against the base's baseline, a row written now would change nothing but the allowance.
    if any(
        finding.acceptable
        and (finding.allowance or finding.signature or not run.invocation.base_baseline)
        for finding in blocking
    ):
        *download, accept = accept_commands(run, [result.id])
        yield from download
        yield f"{accept}  # if it is intended"


def _against(run: Run, result: CaseResult) -> Run:
    """With `--base baseline`, each case has a base of its own."""
    duel = result.measurement.duel
    return replace(run, base_commit=duel.commit) if duel and duel.commit else run


def explain_command(run: Run, result: CaseResult) -> str:
    words = ["torchgate", "explain", f"*{result.id[1:]}" if result.id[:1] == "-" else result.id]
    words += ["--spec", run.invocation.spec] * (run.invocation.spec != DEFAULT_SPEC)
    words += ["--base", run.base_commit[:12]] if run.base_commit and _is_slower(result) else []
    return shlex.join(words)


def _is_slower(result: CaseResult) -> bool:
    kinds = (Kind.DUEL, Kind.SPEEDUP, Kind.BASELINE_SPEEDUP, Kind.LATENCY, Kind.LATENCY_BUDGET)
    return any(finding.kind in kinds and finding.actual for finding in result.blocking)


def accept_commands(run: Run, only: Iterable[str] = ()) -> list[str]:
    """A laptop is another kind of machine, so a runner's rows must come from its own results."""
    invocation, ci = run.invocation, run.invocation.ci
    if not ci:
        return [command("accept", invocation, only)]
    folder = f"{DEFAULT_OUT}/run-{ci.id}"
    download = ["gh", "run", "download", str(ci.id), "--name", ci.artifact, "--dir", folder]
    return [shlex.join(download), command("accept", replace(invocation, out=folder), only)]


def run_command(run: Run, only: Iterable[str]) -> str:
    """With the base by its commit, since a branch moves on."""
    invocation = run.invocation
    if invocation.check:
        return shlex.join(["torchgate", *invocation.check])
    words = ["--base", run.base_commit[:12]] if run.base_commit else []
    words += ["--base-baseline"] * invocation.base_baseline
    words += ["--base-python", invocation.base_python] if invocation.base_python else []
    words += [word for what in invocation.fail_on for word in ("--fail-on", what.value)]
    return f"{command('run', invocation, only)} {shlex.join(words)}".rstrip()


def command(verb: str, invocation: Invocation, only: Iterable[str] = ()) -> str:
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
