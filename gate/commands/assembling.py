"""Puts a run's judged cases into one record, with its gaps: what was asked for, but not done."""

import time
from collections.abc import Iterator, Sequence

from .. import __version__
from ..records import (
    RESULTS_FORMAT,
    FailOn,
    Gap,
    Invocation,
    Run,
    Status,
    Verdict,
)
from ..repo.base import Base
from ..repo.history import with_history
from ..store.project import Criteria
from ..units import count
from .measuring import Measured


def assemble_run(
    measured: Measured,
    invocation: Invocation,
    plan_digest: str,
    callers_gaps: Sequence[Gap],
    deadline: float | None,
) -> Run:
    """Returns the record of a run, complete but for its verdict."""
    own = measured.criteria.own
    results = measured.results
    # Orphans are baseline rows with no case. Only one shard reports them, and no partial run.
    is_first_shard = not invocation.shard or invocation.shard.index == 1
    orphans = own.orphans() if is_first_shard and not invocation.only else []

    not_run = [result for result in results if result.status is Status.NOT_RUN]
    unfinished = [result for result in not_run if not result.measurement.log]
    is_late = bool(deadline and time.monotonic() > deadline)
    gaps = [*callers_gaps, *measured.gaps, *own.spec.gaps]
    gaps += _gaps(measured.criteria, invocation, measured.base)
    if unfinished:
        gaps.append(_cut_short(len(unfinished), is_late=is_late))

    return Run(
        format=RESULTS_FORMAT,
        verdict=Verdict.ERROR,  # until it is concluded
        torchgate=__version__,
        invocation=invocation,
        spec_digest=own.spec.digest,
        complete=not not_run,
        gaps=tuple(gaps),
        cases=(*with_history(results, own.spec), *orphans),
        timed_cases=measured.criteria.timed_cases,
        base_commit=measured.base.commit if measured.base else None,
        loosened=tuple(measured.loosened),
        notes=tuple(measured.notes),
        geomean_floor=own.spec.geomean_speedup,
        commit=measured.code.commit,
        code_digest=measured.code.digest,
        plan_digest=plan_digest,
        was_interrupted=bool(unfinished) and not is_late,
        coverage=measured.checked.coverage,
        removals=measured.checked.removals,
        unread=measured.checked.unread,
        coverage_floor=own.spec.coverage,
    )


def _gaps(criteria: Criteria, invocation: Invocation, base: Base | None) -> Iterator[Gap]:
    """Yields what the run as a whole was asked for, and can't do."""
    own, spec = criteria.own, criteria.reference.spec
    if invocation.base_baseline and criteria.reference is own and base:
        yield Gap("The base has no baseline, so this tree's own baseline was used")
    if spec.select(invocation.only):
        for pattern in invocation.only:
            if not spec.select((pattern,)):
                yield Gap(f"`--only {pattern}` matches no case")
    else:
        yield Gap(spec.why_nothing_selected(invocation.only))
    # A workflow has one set of inputs for all its events, and some bring no change to judge.
    if FailOn.LOOSENED in invocation.fail_on and not invocation.base and not invocation.ci:
        yield Gap("Without a base, nothing can show whether the spec or baseline was loosened")
    if invocation.command and not base:
        cause = "There is no base to compare the command's results with"
        yield Gap(cause, "Name one as `base`, or leave the step out on this event.")
    # A base is evidence enough, unless the change has lost the baseline that the base has.
    needs_baseline = not base or (base.project and base.project.baseline)
    if spec.baseline and not criteria.reference.baseline and needs_baseline:
        cause = f"The baseline `{spec.baseline}` isn't there yet"
        yield Gap(cause, "`torchgate accept` writes it.")
    if base and base.fault and (FailOn.LOOSENED in invocation.fail_on or invocation.base_baseline):
        yield Gap(f"The base's spec and baseline are needed, but {base.fault}")


def _cut_short(unfinished: int, *, is_late: bool) -> Gap:
    cause = "ran out of its time limit" if is_late else "was interrupted"
    remedy = "`--resume` runs the rest."
    return Gap(f"The run {cause} with {count(unfinished, 'case')} to go", remedy)
