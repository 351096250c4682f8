"""spec -> cases -> measurements -> findings -> reports."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from .. import __version__
from ..catalog.workloads import WORKLOADS
from ..engine.plan import Options
from ..engine.workers.environment import base_python_for, installed_packages, python_for
from ..errors import FileAccessError, GateError
from ..judge.shards import split
from ..judge.suite import conclude
from ..records import (
    RESULTS_FORMAT,
    Case,
    Check,
    FailOn,
    Gap,
    Invocation,
    ModelCase,
    Run,
    ScriptCase,
    Shard,
    Status,
    Verdict,
)
from ..repo.base import Base, NoEarlierRelease, check_out
from ..repo.history import with_history
from ..repo.identity import identify
from ..report.console import Console
from ..store.journal import Journal, Origin
from ..store.project import Criteria, Project
from ..store.reports import claim, publish
from ..store.results import CSV
from ..system.files import digest, locked, make_ignored_folder
from ..units import count
from .session import Session


def run_gate(invocation: Invocation, console: Console, gaps: Sequence[Gap] = ()) -> Run:
    """`gaps` is what the caller was asked for, but could not do."""
    out = Path(invocation.out)
    deadline = invocation.time_limit and time.monotonic() + invocation.time_limit
    make_ignored_folder(out)
    with locked(out):
        run = conclude(_gather(open_project(invocation), invocation, console, [*gaps], deadline))
        publish(run, out)
    console.show_run(run)
    return run


def open_project(invocation: Invocation) -> Project:
    """Also removes the last run's reports, even if the spec is broken."""
    out, spec = Path(invocation.out), Path(invocation.spec)
    try:
        own = Project.load(invocation.spec, invocation.baseline)
    except GateError:
        # The baseline that it names can't be told, and may be the last run's table.
        may_be_named = spec.is_file() and CSV.encode() in spec.read_bytes()
        with suppress(FileAccessError):
            claim(out, [spec, invocation.baseline, out / CSV if may_be_named else None])
        raise
    claim(out, [spec, own.spec.baseline])
    return own


def select_cases(
    own: Project, only: tuple[str, ...], shard: Shard | None
) -> tuple[list[Case], str]:
    """This shard's, and a digest of how they were shared out."""
    cases = own.spec.select(only)
    plan = split(own.durations(cases), shard.count if shard else 1)
    mine = set(plan[shard.index - 1 if shard else 0])
    return [case for case in cases if case.id in mine], digest(plan)


def _gather(
    own: Project, invocation: Invocation, console: Console, gaps: list[Gap], deadline: float | None
) -> Run:
    options = Options(
        Path(invocation.out),
        invocation.python,
        invocation.base_python,
        invocation.jobs,
        invocation.compile_cache,
    )
    cases, plan = select_cases(own, invocation.only, invocation.shard)
    code, notes = identify(own.spec, options.out), own.notes
    with ExitStack() as stack:
        try:
            ref, tags = invocation.base, invocation.release_tags
            bases = stack.enter_context(check_out(ref, own, options.written, tags)) if ref else None
        except NoEarlierRelease as absence:
            bases = None
            if absence.is_first:
                notes.append(f"No duel was run, since {absence}")
            else:
                gaps.append(Gap(f"No duel was run, since {absence}"))
        base = bases.usual if bases else None
        reference = _reference(own, base if invocation.base_baseline else None)
        criteria = Criteria(own, reference, _count_timed(own, invocation.only), invocation.fail_on)
        session = Session(criteria, bases, options, invocation.changed)
        how = digest(base and base.commit, invocation.base_baseline, invocation.changed)
        origin = Origin(own.spec.digest, digest(code), how, _packages(own, options))
        journal = Journal.open(options.out, origin, own.spec, invocation.resume)

        notes += session.notes()
        if invocation.resume and not journal.is_resumed:
            notes.append("There was no run to resume, so every case runs.")
        if invocation.changed and not base:
            notes.append("Without a base, no case can be shown to be unchanged, so every one runs.")
        for note in notes:
            console.warn(note)
        results = session.judge(cases, journal, console, deadline)
        loosened = (
            [*base.loosened(invocation.only), *session.loosened(cases, results)] if base else []
        )

    is_first_shard = not invocation.shard or invocation.shard.index == 1
    orphans = own.orphans() if is_first_shard and not invocation.only else []
    unfinished = [r for r in results if r.status is Status.NOT_RUN and not r.measurement.log]
    is_late = bool(unfinished and deadline and time.monotonic() > deadline)
    return Run(
        format=RESULTS_FORMAT,
        verdict=Verdict.ERROR,  # until it is concluded
        torchgate=__version__,
        invocation=invocation,
        spec_digest=own.spec.digest,
        complete=all(result.status is not Status.NOT_RUN for result in results),
        gaps=(
            *gaps,
            *own.spec.gaps,
            *_gaps(criteria, invocation, base),
            *_cut_short(len(unfinished), is_late),
        ),
        cases=(*with_history(results, own.spec), *orphans),
        timed_cases=criteria.timed_cases,
        base_commit=base.commit if base else None,
        loosened=tuple(loosened),
        notes=tuple(notes),
        geomean_floor=own.spec.geomean_speedup,
        commit=code.commit,
        code_digest=code.digest,
        plan_digest=plan,
        was_interrupted=bool(unfinished) and not is_late,
    )


def _packages(own: Project, options: Options) -> str:
    folder, devices = own.spec.folder, {case.device for case in own.spec.cases}
    pythons = {python_for(device, folder, options.python) for device in devices}
    pythons |= {base_python_for(d, folder, options.python, options.base_python) for d in devices}
    return digest(*map(installed_packages, sorted(pythons)))


def _count_timed(own: Project, only: tuple[str, ...]) -> int:
    """In all shards together, since one false alarm in any of them blocks."""
    figures = 0
    for case in own.spec.select(only):
        if case.skip or Check.PERFORMANCE not in case.checks:
            continue
        if isinstance(case, ScriptCase):
            figures += len(case.metrics)
        elif isinstance(case, ModelCase):
            figures += 1 + len(WORKLOADS[case.mode].series)
    return max(figures, 1)


def _reference(own: Project, base: Base | None) -> Project:
    """With the base's baseline, if it has one."""
    if not (before := base and base.project) or not before.baseline:
        return own
    spec = replace(own.spec, baseline=before.spec.baseline)
    return replace(own, spec=spec, baseline=before.baseline)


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
    if spec.baseline and not criteria.reference.baseline:
        cause = f"The baseline `{spec.baseline}` isn't there yet"
        yield Gap(cause, "`torchgate accept` writes it.")
    if base and base.fault and (FailOn.LOOSENED in invocation.fail_on or invocation.base_baseline):
        yield Gap(f"The base's spec and baseline are needed, but {base.fault}")


def _cut_short(unfinished: int, is_late: bool) -> Iterator[Gap]:
    if unfinished:
        cause = "ran out of its time limit" if is_late else "was interrupted"
        remedy = "`--resume` runs the rest."
        yield Gap(f"The run {cause} with {count(unfinished, 'case')} to go", remedy)
