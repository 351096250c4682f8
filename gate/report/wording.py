"""The phrases that the console and the summary share."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from ..catalog.metrics import METRICS, Scale
from ..records import (
    DEFAULT_OUT,
    DEFAULT_SPEC,
    CaseResult,
    Change,
    Effect,
    Environment,
    Invocation,
    Kind,
    Results,
    Run,
    Status,
    Verdict,
)
from ..units import count, significant, some

_UNCHECKED = "not compared"
_ACCEPTED = "changed as accepted"
_RESULTS = (*list(Results)[:3], _ACCEPTED, _UNCHECKED, *list(Results)[3:])
_NO_SLOWER = "no slower"
_SPEEDS = (
    Change.UNCHANGED,
    Change.FASTER,
    _NO_SLOWER,
    _UNCHECKED,
    Change.INCONCLUSIVE,
    Change.SLOWER,
)
_METRICS = ("on target", _UNCHECKED, Change.INCONCLUSIVE, "off target")
_MAX_SIMILARITIES = 4
_TALLY = {
    Verdict.FAIL: "failed",
    Verdict.ERROR: "without evidence",
    Verdict.INCONCLUSIVE: "inconclusive",
    Verdict.KNOWN: "known to fail",
    Verdict.PASS: "passed",
    Verdict.SKIPPED: "skipped",
}


def with_verdict(run: Run, *verdicts: Verdict) -> list[CaseResult]:
    return [result for result in run.cases if result.verdict in verdicts]


def problems(run: Run) -> list[CaseResult]:
    """The cases to explain. One that an interruption kept from running has nothing to tell."""
    found = with_verdict(run, Verdict.FAIL, Verdict.ERROR)
    return [r for r in found if r.status is not Status.NOT_RUN or r.measurement.log]


def problems_of_run(run: Run) -> list[str]:
    """Returns a line for each thing that keeps the run from passing and is about no one case."""
    findings = [f"{finding.kind}: {finding.message}" for finding in run.blocking]
    return [*findings, *map(str, run.gaps)]


def regressed_models(run: Run) -> list[str]:
    """The worst first."""
    return list(dict.fromkeys(result.name for result in with_verdict(run, Verdict.FAIL)))


def headline(run: Run) -> str:
    caveat = f" (shard {run.invocation.shard})" * bool(run.invocation.shard)
    if run.verdict is Verdict.PASS:
        return f"torchgate passed{caveat}"
    caveat += " (report only: it does not block)" * run.invocation.report_only
    kinds = {finding.kind for r in with_verdict(run, Verdict.FAIL) for finding in r.blocking}
    kinds |= {finding.kind for finding in run.findings if finding.effect is Effect.BLOCKS}
    if kinds == {Kind.LOOSENED}:
        return f"torchgate failed: this change weakens the gate{caveat}"
    if run.verdict is Verdict.FAIL and not regressed_models(run):
        cause = "the mean speedup is too low" if kinds else "results are missing"
        return f"torchgate failed: {cause}{caveat}"
    if run.verdict is Verdict.FAIL:
        return f"torchgate failed: {count(len(regressed_models(run)), 'model')} regressed{caveat}"
    return f"torchgate can't pass this run: evidence is missing{caveat}"


def established(run: Run) -> str:
    """What the run can say of the change, model by model."""
    cases = [r for r in run.cases if r.status in (Status.PASS, Status.UNCHANGED) and r.dev]
    if run.invocation.check or not cases:
        return ""
    if not run.base_commit:
        return f"{_named(cases)}: no base, so whether results or speed changed was not checked"
    ran = {result.name for result in cases if result.status is Status.PASS}
    scripts = [result for result in cases if result.measurement.printed]
    models = [r for r in cases if r.status is Status.PASS and not r.measurement.printed]
    parts = []
    if models:
        facts = [f"results {_by_model(models, _RESULTS, _results_of)}"]
        if breached := len({result.name for result in models if _is_breached(result)}):
            facts.append(f"contract broken in {breached}" if len(ran) > 1 else "contract broken")
        facts.append(f"speed {_by_model(models, _SPEEDS, _speed_of)}")
        pause = "; " if " in " in "".join(facts) else ", "
        parts.append(f"{_named(models)}: {pause.join(facts)}")
    if scripts:
        parts.append(f"{_named(scripts)}: metrics {_by_model(scripts, _METRICS, _metrics_of)}")
    if skipped := [result for result in cases if result.name not in ran]:
        parts.append(f"{_named(skipped)}: not run, as the change touches nothing used there")
    return ". ".join(parts)


def _named(cases: Sequence[CaseResult]) -> str:
    kind = "script" if all(result.measurement.printed for result in cases) else "model"
    return count(len({result.name for result in cases}), kind)


def _results_of(result: CaseResult) -> str:
    found = (f for f in result.findings if f.kind is Kind.RESULTS and f.acceptance)
    return _ACCEPTED if any(not f.blocking for f in found) else result.results or _UNCHECKED


def _is_breached(result: CaseResult) -> bool:
    return any(finding.kind is Kind.CONTRACT for finding in result.findings)


def _speed_of(result: CaseResult) -> str:
    """A model that does something else gets no credit for being faster."""
    is_other = _is_breached(result) or result.results in (Results.CHANGED, Results.LESS_PRECISE)
    return _NO_SLOWER if is_other and result.duel is Change.FASTER else result.duel or _UNCHECKED


def _metrics_of(script: CaseResult) -> str:
    base = script.measurement.duel
    if not base or not base.printed or base.no_base:
        return _UNCHECKED
    words = {Verdict.FAIL: "off target", Verdict.PASS: "on target"}
    return words.get(script.verdict, Change.INCONCLUSIVE)


def _by_model(
    cases: Iterable[CaseResult], order: Sequence[str], outcome: Callable[[CaseResult], str]
) -> str:
    """A model counts with its worst case."""
    worst: dict[str, int] = {}
    for result in cases:
        worst[result.name] = max(worst.get(result.name, 0), order.index(outcome(result)))
    ranks = sorted(Counter(worst.values()).items(), reverse=True)
    return ", ".join(order[rank] + f" in {number}" * (len(ranks) > 1) for rank, number in ranks)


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
    """As PyTorch's benchmarks put it, but by the interval, so that the two agree."""
    metrics = result.metrics
    if metrics.p_value is None or metrics.speedup_low is None or metrics.speedup_high is None:
        return ""
    if metrics.speedup_low <= 1 <= metrics.speedup_high:
        return "SAME"
    return "p<0.01" if metrics.p_value < 0.01 else f"p={metrics.p_value:.2f}"


def further_metrics(result: CaseResult) -> str:
    """Those without a column of their own. No events at all are no news."""
    parts = [f"{name} {significant(n, 5)}" for name, n in result.metrics.scores.items()]
    for metric in METRICS:
        value = result.metrics.more.get(metric.name)
        if value and metric.is_shown:
            label = "" if metric.scale is Scale.EVENTS else f"{metric.label} "
            parts.append(label + metric.spell(value))
    metrics = result.metrics
    if metrics.quality is not None and metrics.quality_examples:
        others = {"eager": metrics.eager_quality, "the base": metrics.base_quality}
        beside = "".join(
            f"{name} {significant(n, 4)}, " for name, n in others.items() if n is not None
        )
        parts.append(
            f"quality {significant(metrics.quality, 4)} ({beside}{metrics.quality_examples:,}"
            " examples)"
        )
    for found in result.measurement.similarities[:_MAX_SIMILARITIES]:
        figure = format(
            found.value, {"agreement": ".1%", "cosine": ".5f"}.get(found.measure, ".2g")
        )
        parts.append(f"{found.measure} {figure}" + f" in {found.path}" * (found.path != "output"))
    if rate := result.metrics.tokens_per_second:
        parts.append(f"{significant(rate)} tokens/s")
    return ", ".join(parts)


def environment(place: Environment) -> str:
    versions = f", torch {place.torch}, Python {place.python}" if place.torch else ""
    return f"{place.machine}{versions}."


def duel(result: CaseResult) -> str:
    """The time against the base's. A case without a duel never reads as unchanged."""
    metrics = result.metrics
    if not result.duel or None in (metrics.duel_ratio, metrics.duel_low, metrics.duel_high):
        base = result.measurement.duel
        return "no duel" if base and (base.no_base or base.pairs) else ""
    interval = f"[{metrics.duel_low:.2f}, {metrics.duel_high:.2f}]"
    return f"{_speed_of(result)}: {metrics.duel_ratio:.3f}x {interval}"


def loosened(run: Run) -> list[str]:
    """A line for each edit, with the models that it touches."""
    models: dict[str, list[str]] = {}
    for item in run.loosened:
        models.setdefault(item.message, []).append(item.name)
    return [f"{some(names)}: {message}" for message, names in models.items()]


def undecided(result: CaseResult) -> list[str]:
    return [f"undecided: {finding.message}" for finding in result.having(Effect.UNDECIDED)]


def news(result: CaseResult) -> list[str]:
    """What doesn't affect the verdict: improvements, new cases, skips and suspicions."""
    improvements = [f"improved: {finding.message}" for finding in result.having(Effect.IMPROVES)]
    return improvements + [finding.message for finding in result.having(Effect.INFORMS)]


def caveats(result: CaseResult) -> list[str]:
    """The news that weakens a pass: an accepted slowdown, a missing duel, a skip."""
    kinds = (
        Kind.DUEL,
        Kind.STATUS,
        Kind.ACCURACY,
        Kind.RESULTS,
        Kind.CONTRACT,
        Kind.QUALITY,
        Kind.WARNING,
        Kind.MEMORY_GROWTH,
    )
    return [
        finding.message
        for finding in result.having(Effect.INFORMS)
        if finding.kind in kinds or finding.acceptance
    ]


def suggests_accept(run: Run) -> bool:
    """Never beside a regression, which a blanket `accept` would wave through."""
    findings = [finding for result in run.cases for finding in result.findings]
    if any(finding.blocking and finding.acceptance for finding in findings):
        return False
    return run.verdict is not Verdict.FAIL and any(finding.acceptable for finding in findings)


def next_steps(run: Run, result: CaseResult) -> Iterator[str]:
    """The shell commands that reproduce a failure and, where it can be, accept it."""
    blocking = result.blocking
    if result.status is not Status.REMOVED:
        yield f"{run_command(_against(run, result), [result.id])}  # to reproduce"
    if not run.invocation.check and (result.measurement.culprit or _is_slower(result)):
        yield f"{explain_command(_against(run, result), result)}  # to find the cause"
    # Against the base's baseline, a row written now would change nothing but its acceptances.
    if any(
        finding.acceptable and (finding.acceptance or not run.invocation.base_baseline)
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
