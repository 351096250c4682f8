"""Findings from the comparison of a command's tests, calls or training steps."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...records import (
    Acceptance,
    Cause,
    Demand,
    Divergence,
    Effect,
    FailedTest,
    Finding,
    Gap,
    Kind,
    Results,
    ScriptResults,
    Tests,
    Topic,
)
from ...units import amount, count, lines, relative_size, some
from ..evidence import ScriptEvidence
from ..findings import as_accepted, for_gap

_SIGNATURE_PREFIX = "edits:"
_ACCEPT = "Fix it, or accept it if it is intended. Accepting covers this change and no other."
_ACCEPT_AGAIN = (
    "The code was edited after a difference was accepted, which ended that acceptance. "
    "Fix this one, or accept it if it is intended."
)
_NO_TENSOR = Gap(
    "the command compared no tensor",
    "It must get one from the project's code, call a module, or step an optimizer.",
)
_TESTS_SHOWN = 2  # of those that a cause moves. A choice: their ids are long
_FAILURES_SHOWN = 3  # a choice: `results.json` has them all


def findings(evidence: ScriptEvidence) -> Iterator[Finding]:
    case, measurement = evidence.case, evidence.measurement
    results = measurement.script
    if not results:
        return
    is_compared = bool(measurement.base or results.same_as)
    yield from about(results, evidence.accepted(Topic.RESULTS))
    if is_compared and not results.is_shard:
        yield from missing_tensors(results)
    elif case.steps and not results.steps:
        cause = "it never stepped an optimizer"
        yield for_gap(Gap(cause, "Check that the command trains, or remove `steps`."))
    if case.results is Demand.IDENTICAL and results.answer in (
        Results.ROUNDING,
        Results.OTHER_WEIGHTS,
    ):
        message = f"results: {results.answer}, but `results: identical` asks for the same bits"
        yield Finding(Kind.RESULTS, Effect.BLOCKS, message)


def about(results: ScriptResults, accepted: Sequence[Acceptance]) -> Iterator[Finding]:
    """Yields one finding for each cause, and the news on tests that were not compared."""
    failed = list(results.tests.failed) if results.tests else []
    is_outdated = any(
        not any(_covers(acceptance, divergence) for divergence in results.divergences)
        for acceptance in accepted
    )
    remedy = _ACCEPT_AGAIN if is_outdated and not results.is_shard else _ACCEPT
    for divergence in results.divergences:
        finding = _for_divergence(divergence)
        covering = [acceptance for acceptance in accepted if _covers(acceptance, divergence)]
        if results.same_as:
            yield replace(finding, remedy=f"Make it train as `{results.same_as}` does.")
        elif covering:
            yield as_accepted(finding, covering[0])
        else:
            acceptance = Acceptance(Topic.RESULTS, _SIGNATURE_PREFIX + "/".join(divergence.edits))
            yield replace(finding, remedy=remedy, acceptable=True, acceptance=acceptance)
    yield from _for_failures(
        [test for test in failed if test.is_compared], "passed on the base and now"
    )
    yield from _for_failures([test for test in failed if not test.is_compared], "")
    yield from map(for_gap, results.gaps)
    if results.tests:
        yield from _not_compared(results.tests)
    for note in results.notes:
        yield Finding(Kind.WARNING, Effect.INFORMS, note)


def missing_tensors(results: ScriptResults) -> Iterator[Finding]:
    if not results.tensors and not results.gaps and not results.divergences:
        yield for_gap(_NO_TENSOR)


def weakenings(results: ScriptResults) -> Iterator[str]:
    """Yields a sentence for each way in which the change has taken tests out of the gate."""
    if results.tests and (skipped := results.tests.skipped):
        yield f"{count(len(skipped), 'test')} that passed on the base, now skipped: {some(skipped)}"
    if results.tests and (gone := results.tests.gone):
        yield f"{count(len(gone), 'test')} that passed on the base, now gone: {some(gone)}"


def _for_divergence(found: Divergence) -> Finding:
    if found.summary:  # of training, which names no function. The edits that ran are added later
        return Finding(
            Kind.RESULTS, Effect.BLOCKS, found.summary, found.size, found.allowed, found.detail
        )
    place = f" ({found.file}:{found.line})" if found.file else ""
    cause = Cause(found.function, found.file, found.line or None) if found.function else None
    if found.answer is Results.LESS_PRECISE:
        message = (
            f"less precise: its error against float64 is {amount(found.size or 0)} times the base's"
        )
    elif found.size is None:
        message = "results changed"
    else:
        bound = "up to " if len(found.tests) > 1 else ""
        message = f"results changed by {bound}{relative_size(found.size)}"
    if found.function:
        message += f", first in `{found.function}`{place}"
    detail = found.detail
    if found.tests:
        message += f", in {count(len(found.tests), 'test')}: {some(found.tests, _TESTS_SHOWN)}"
        detail = f"In `{found.tests[0]}`, {detail}"
    return Finding(
        Kind.RESULTS, Effect.BLOCKS, message, found.size, found.allowed, detail, cause=cause
    )


def _covers(acceptance: Acceptance, found: Divergence) -> bool:
    """Tells whether every edit that could have led to a difference was accepted.

    So an acceptance holds on any machine and in any shard, and ends when one of those is edited.
    """
    edits = acceptance.value.removeprefix(_SIGNATURE_PREFIX).split("/")
    return acceptance.value.startswith(_SIGNATURE_PREFIX) and set(found.edits) <= set(edits)


def _for_failures(failed: Sequence[FailedTest], history: str) -> Iterator[Finding]:
    if not failed:
        return
    verb = "fails" if len(failed) == 1 else "fail"
    words = [count(len(failed), "test"), history, verb]
    message = f"{' '.join(filter(None, words))}: {some(test.id for test in failed)}"
    detail = lines(*(f"`{test.id}`: {test.message}" for test in failed[:_FAILURES_SHOWN]))
    yield Finding(
        Kind.TESTS, Effect.BLOCKS, message, detail=detail, remedy="Fix the code or the test."
    )


def _not_compared(tests: Tests) -> Iterator[Finding]:
    groups = {
        "new or edited, so not compared": tests.edited,
        "set aside, for differing from run to run": tests.unstable,
        "not compared, for want of a whole recording": tests.unwatched,
        "failing on the base too": tests.failed_before,
    }
    for label, ids in groups.items():
        if ids:
            yield Finding(
                Kind.TESTS, Effect.INFORMS, f"{count(len(ids), 'test')} {label}: {some(ids)}"
            )
