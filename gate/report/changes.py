"""Words what a run found out about a change: "2 models: results identical, speed unchanged".

The base is the commit that the change is compared with, and a duel times the two against each
other. A model's contract is what its callers rely on besides the values of its outputs.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from ..records import CaseResult, Change, Kind, Results, Run, Status, Verdict
from ..units import count
from . import coverage
from .scripts import is_compared, is_script, noun_for, what_was_compared

_UNCHECKED = "not compared"
_ACCEPTED = "changed as accepted"
_NO_SLOWER = "no slower"
_ON_TARGET = "on target"
_OFF_TARGET = "off target"

# Each of these lists the possible outcomes, from the best to the worst.
_RESULTS = (
    Results.IDENTICAL,
    Results.ROUNDING,
    Results.OTHER_WEIGHTS,
    _ACCEPTED,
    _UNCHECKED,
    Results.LESS_PRECISE,
    Results.CHANGED,
)
_SPEEDS = (
    Change.UNCHANGED,
    Change.FASTER,
    _NO_SLOWER,
    _UNCHECKED,
    Change.INCONCLUSIVE,
    Change.SLOWER,
)
_METRICS = (_ON_TARGET, _UNCHECKED, Change.INCONCLUSIVE, _OFF_TARGET)


def established(run: Run) -> str:
    """Returns a sentence each on the models, the scripts and what didn't need to run, or ""."""
    cases = [r for r in run.cases if r.status in (Status.PASS, Status.UNCHANGED) and r.dev]
    if run.invocation.check or not cases:
        return ""
    watched = [result for result in cases if is_compared(result)]
    if not run.base_commit:
        others = [result for result in cases if result not in watched]
        unchecked = (
            f"{_counted(others)}: no base, so whether results or speed changed was not checked"
        )
        return ". ".join([*map(_facts_of_script, watched), *([unchecked] if others else [])])
    ran = {result.name for result in cases if result.status is Status.PASS}
    scripts = [result for result in cases if result.measurement.printed]
    models = [r for r in cases if r.status is Status.PASS and not is_script(r)]
    parts = list(map(_facts_of_script, watched))
    if models:
        facts = _facts_of_models(models, several_ran=len(ran) > 1)
        parts.append(f"{_counted(models)}: {facts}")
    if scripts:
        parts.append(f"{_counted(scripts)}: metrics {_by_model(scripts, _METRICS, _metrics_of)}")
    if skipped := [result for result in cases if result.name not in ran]:
        parts.append(f"{_counted(skipped)}: not run, as the change touches nothing used there")
    return coverage.qualified(". ".join(parts), run)


def _facts_of_models(models: Sequence[CaseResult], *, several_ran: bool) -> str:
    facts = [f"results {_by_model(models, _RESULTS, _results_of)}"]
    broken = {result.name for result in models if _breaks_contract(result)}
    if broken:
        facts.append(f"contract broken in {len(broken)}" if several_ran else "contract broken")
    facts.append(f"speed {_by_model(models, _SPEEDS, speed_of)}")
    has_counts = any(" in " in fact for fact in facts)  # lists of counts have their own commas
    separator = "; " if has_counts else ", "
    return separator.join(facts)


def _facts_of_script(result: CaseResult) -> str:
    return f"{what_was_compared(result)}: results {_results_of(result)}"


def _counted(cases: Sequence[CaseResult]) -> str:
    return count(len({result.name for result in cases}), noun_for(cases))


def _results_of(result: CaseResult) -> str:
    acceptable = [f for f in result.findings if f.kind is Kind.RESULTS and f.acceptance]
    if acceptable and not any(finding.blocking for finding in acceptable):
        return _ACCEPTED
    return result.results or _UNCHECKED


def _breaks_contract(result: CaseResult) -> bool:
    return any(finding.kind is Kind.CONTRACT for finding in result.findings)


def speed_of(result: CaseResult) -> str:
    """Returns the duel's outcome. A model that does something else gets no credit for speed."""
    results_differ = result.results in (Results.CHANGED, Results.LESS_PRECISE)
    if result.duel is Change.FASTER and (results_differ or _breaks_contract(result)):
        return _NO_SLOWER
    return result.duel or _UNCHECKED


def _metrics_of(script: CaseResult) -> str:
    base = script.measurement.duel
    if not base or not base.printed or base.no_base:
        return _UNCHECKED
    words = {Verdict.FAIL: _OFF_TARGET, Verdict.PASS: _ON_TARGET}
    return words.get(script.verdict, Change.INCONCLUSIVE)


def _by_model(
    cases: Iterable[CaseResult], order: Sequence[str], outcome: Callable[[CaseResult], str]
) -> str:
    """Counts each model under the outcome of its worst case: "slower in 1, unchanged in 2"."""
    worst: dict[str, int] = {}
    for result in cases:
        worst[result.name] = max(worst.get(result.name, 0), order.index(outcome(result)))
    ranks = sorted(Counter(worst.values()).items(), reverse=True)
    if len(ranks) == 1:
        only_rank, _ = ranks[0]
        return str(order[only_rank])
    return ", ".join(f"{order[rank]} in {number}" for rank, number in ranks)
