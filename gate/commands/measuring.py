"""The measuring phase of a run: checks out the base, opens the journal and runs the cases.

The base is the commit to compare with, and a duel times a case against it. The journal keeps
finished measurements for `--resume`. A gap is something that was asked for, but can't be done.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from ..catalog.workloads import WORKLOADS
from ..engine.plan import Options
from ..engine.workers.environment import base_python_for, installed_packages, python_for
from ..records import (
    Case,
    CaseResult,
    Check,
    Gap,
    Invocation,
    Loosening,
    ModelCase,
    ScriptCase,
)
from ..repo.base import Base, NoEarlierRelease, check_out
from ..repo.causes import with_causes
from ..repo.coverage import Checked, find_checked
from ..repo.history import with_changes_since
from ..repo.identity import Code, identify
from ..report.console import Console
from ..store.journal import Journal, Origin
from ..store.project import Criteria, Project
from ..system.files import digest
from .session import Session


@dataclass(frozen=True)
class Measured:
    """A run's judged cases, and what they were measured and judged against."""

    results: list[CaseResult]
    criteria: Criteria
    code: Code
    base: Base | None
    loosened: list[Loosening]  # how the change makes the gate easier to pass
    notes: list[str]
    gaps: list[Gap]
    checked: Checked


def measure_cases(
    own: Project,
    cases: Sequence[Case],
    invocation: Invocation,
    console: Console,
    deadline: float | None,
) -> Measured:
    """Measures and judges the cases of the working tree's project, `own`."""
    options = Options(
        Path(invocation.out),
        invocation.python,
        invocation.base_python,
        invocation.jobs,
        invocation.compile_cache,
        invocation.shard,
    )
    code = identify(own.spec, options.out)
    notes = list(own.notes)
    gaps = []
    with ExitStack() as stack:
        bases = None
        if invocation.base:
            checkout = check_out(invocation.base, own, options.written, invocation.release_tags)
            try:
                bases = stack.enter_context(checkout)
            except NoEarlierRelease as absence:
                message = f"No duel was run, since {absence}"
                if absence.is_first:
                    notes.append(message)
                else:
                    gaps.append(Gap(message))
        base = bases.usual if bases else None
        if base:
            own = with_changes_since(base.commit, base.marks, own)
        reference = _reference(own, base) if invocation.base_baseline else own
        criteria = Criteria(own, reference, _count_timed(own, invocation.only), invocation.fail_on)
        session = Session.open(criteria, bases, options, skips_unchanged=invocation.changed)
        journal = _open_journal(own, invocation, options, code, base)

        notes += session.notes()
        if invocation.resume and not journal.is_resumed:
            notes.append("There was no run to resume, so every case runs.")
        if invocation.changed and not base:
            notes.append("Without a base, no case can be shown to be unchanged, so every one runs.")
        for note in notes:
            console.warn(note)

        results = session.measure_and_judge(cases, journal, console, deadline)
        loosened = []
        if base:
            results = with_causes(results, base)
            loosened = [*base.loosened(invocation.only), *session.loosened(cases, results)]
        checked = Checked()
        compares_results = any(case.compares_results for case in own.spec.select(invocation.only))
        if base and not base.fault and compares_results:
            checked = find_checked(base, results)
    return Measured(results, criteria, code, base, loosened, notes, gaps, checked)


def _open_journal(
    own: Project, invocation: Invocation, options: Options, code: Code, base: Base | None
) -> Journal:
    """Opens the journal with this run's origin, which a run that is resumed has to share."""
    base_commit = base.commit if base else None
    comparison = digest(base_commit, invocation.base_baseline, invocation.changed)
    origin = Origin(own.spec.digest, digest(code), comparison, _packages(own, options))
    return Journal.open(options.out, origin, own.spec, invocation.resume)


def _packages(own: Project, options: Options) -> str:
    """Returns a digest of the packages in every Python that the spec uses."""
    folder = own.spec.folder
    pythons = set()
    for device in {case.device for case in own.spec.cases}:
        pythons.add(python_for(device, folder, options.python))
        pythons.add(base_python_for(device, folder, options.python, options.base_python))
    packages = [installed_packages(python) for python in sorted(pythons)]
    return digest(*packages)


def _count_timed(own: Project, only: tuple[str, ...]) -> int:
    """Counts the timed figures in all shards together, since a false alarm in any one blocks."""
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
    """Returns the project with the base's baseline in place of its own, if the base has one."""
    if not base or not base.project or not base.project.baseline:
        return own
    spec = replace(own.spec, baseline=base.project.spec.baseline)
    return replace(
        own, spec=spec, baseline=base.project.baseline, given_changes=base.project.changes
    )
