"""`torchgate run`: spec -> cases -> measurements -> findings -> reports.

The spec is the user's YAML file. A case is one model on one device and backend. A measurement is
all that was observed of a case, and a finding is a judgement of that.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..errors import FileAccessError, GateError
from ..judge.shards import split
from ..judge.suite import conclude
from ..records import (
    Case,
    Gap,
    Invocation,
    Run,
    ScriptCase,
    Shard,
)
from ..report.console import Console
from ..store.project import Project
from ..store.reports import claim, publish
from ..store.results import CSV
from ..system.files import digest, locked, make_ignored_folder
from .assembling import assemble_run
from .measuring import measure_cases


def run_gate(invocation: Invocation, console: Console, gaps: Sequence[Gap] = ()) -> Run:
    """Runs the gate and writes its reports. `gaps` is what the caller was asked, but can't do."""
    out = Path(invocation.out)
    deadline = _deadline(invocation.time_limit)
    make_ignored_folder(out)
    with locked(out):
        # 1. The spec, with its baseline.
        project = open_project(invocation)
        # 2. The cases.
        cases, plan_digest = select_cases(project, invocation.only, invocation.shard)
        # 3. The measurements. Each case is judged as it ends, so that progress can show it.
        measured = measure_cases(project, cases, invocation, console, deadline)
        # 4. The findings of all cases, and the verdict that follows.
        run = conclude(assemble_run(measured, invocation, plan_digest, gaps, deadline))
        # 5. The reports.
        publish(run, out)
    console.show_run(run)
    return run


def open_project(invocation: Invocation) -> Project:
    """Loads the spec and baseline, and removes the last run's reports even if that fails."""
    out, spec = Path(invocation.out), Path(invocation.spec)
    try:
        own = Project.of(invocation)
    except GateError:
        # A broken spec can't say what its baseline is, and that may be the last run's table.
        mentions_table = spec.is_file() and CSV.encode() in spec.read_bytes()
        possible_baseline = out / CSV if mentions_table else None
        with suppress(FileAccessError):
            claim(out, [spec, invocation.baseline, possible_baseline])
        raise
    claim(out, [spec, own.spec.baseline])
    return own


def select_cases(
    own: Project, only: tuple[str, ...], shard: Shard | None
) -> tuple[list[Case], str]:
    """Returns this shard's cases, and a digest of how all cases were split among the shards."""
    shard = shard or Shard(1, 1)
    cases = own.spec.select(only)
    # A test suite is in every shard, which runs a part of its tests.
    suites = {case.id for case in cases if isinstance(case, ScriptCase) and case.is_sharded}
    whole = [case for case in cases if case.id not in suites]
    ids_by_shard = split(own.durations(whole), shard.count)
    ids = suites.union(ids_by_shard[shard.index - 1])
    return [case for case in cases if case.id in ids], digest(ids_by_shard)


def _deadline(time_limit: float | None) -> float | None:
    if not time_limit:
        return time_limit
    return time.monotonic() + time_limit
