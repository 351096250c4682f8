"""A project's spec, baseline and accepted changes, which are what its cases are judged against."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from functools import cached_property
from pathlib import Path

from ..judge import Evidence, evidence_for, judge_orphan
from ..judge.shards import with_guesses
from ..records import (
    Acceptance,
    AcceptedCase,
    AcceptedChange,
    Case,
    CaseResult,
    FailOn,
    Invocation,
    Measurement,
    Row,
)
from ..spec import Spec, load_spec
from ..spec.command import spec_of_command
from .accepted import read_changes
from .amendments import amended
from .baseline import Baseline, read_baseline


@dataclass(frozen=True)
class Project:
    """A tree's spec, and its baseline if that is there."""

    spec: Spec
    baseline: Baseline | None
    path: Path  # the spec's, as it was given
    given_baseline: Path | None = None  # in place of the spec's
    given_changes: tuple[AcceptedChange, ...] | None = None  # in place of those beside the spec
    text: str = ""  # in place of the spec's file, for a command that was given by itself

    @classmethod
    def of(cls, invocation: Invocation) -> "Project":
        return cls.load(invocation.spec, invocation.baseline, spec_of_command(invocation))

    @classmethod
    def load(
        cls, path: str | Path, baseline: str | Path | None = None, text: str = ""
    ) -> "Project":
        spec = load_spec(Path(path), text)
        given = Path(baseline) if baseline else None
        file = given or spec.baseline
        rows = read_baseline(file) if file and file.exists() else None
        return cls(
            replace(spec, baseline=file), rows, Path(path), given, read_changes(spec.folder), text
        )

    @property
    def notes(self) -> list[str]:
        return [
            *self.spec.left_out,
            *self.spec.notes,
            *(self.baseline.table.notes if self.baseline else ()),
        ]

    @cached_property
    def changes(self) -> tuple[AcceptedChange, ...]:
        """The accepted changes, with the latest last. Some may have lapsed."""
        return read_changes(self.spec.folder) if self.given_changes is None else self.given_changes

    def stored_rows(self, case_id: str) -> list[Row]:
        return self.baseline.rows.get(case_id, []) if self.baseline else []

    def rows(self, case_id: str) -> list[Row]:
        """Returns a case's rows, with the figures that were accepted since they were written."""
        accepted = [case for _, case in self._accepted_by_id.get(case_id, ())]
        return [amended(row, accepted) for row in self.stored_rows(case_id)]

    def acceptances(self, case_id: str) -> list[Acceptance]:
        accepted = self._accepted_by_id.get(case_id, ())
        return [acceptance for mark, case in accepted for acceptance in case.acceptances(mark)]

    @cached_property
    def _accepted_by_id(self) -> dict[str, list[tuple[str, AcceptedCase]]]:
        """What each change accepts of each case, with the change's mark."""
        by_id: dict[str, list[tuple[str, AcceptedCase]]] = {}
        for change in self.changes:
            for case in change.cases:
                by_id.setdefault(case.id, []).append((change.mark, case))
        return by_id

    def stored_outputs(self, case_id: str) -> bytes | None:
        path = self.spec.stored_outputs(case_id)
        return path.read_bytes() if path and path.is_file() else None

    def durations(self, cases: Sequence[Case]) -> dict[str, float]:
        """Returns each case's seconds, from every machine's rows so that all machines agree."""

        def recorded(case: Case) -> float | None:
            if case.skip:
                return 0.0
            found = [row.duration for row in self.rows(case.id) if row.duration]
            return statistics.median(found) if found else None

        return with_guesses({case.id: recorded(case) for case in cases})

    def orphans(self) -> list[CaseResult]:
        """Returns a failure for each case that the baseline has and the spec no longer does."""
        ids = {case.id for case in self.spec.cases}
        stored = self.baseline.rows if self.baseline else {}
        return [judge_orphan(rows[0]) for case_id, rows in stored.items() if case_id not in ids]


@dataclass(frozen=True)
class Criteria:
    """All that a run judges its cases by. `run` and `accept` share it."""

    own: Project
    reference: Project  # whose rows count: the same, or for a release the base's
    timed_cases: int  # how many noisy figures the whole run judges
    fail_on: tuple[FailOn, ...] = ()

    def evidence(self, case: Case, measurement: Measurement) -> Evidence:
        return evidence_for(
            case,
            measurement,
            rows=self.reference.rows(case.id) if self.reference.spec.baseline else None,
            today=datetime.now(timezone.utc).date(),
            timed_cases=self.timed_cases,
            own_rows=self.own.rows(case.id),
            acceptances=self.own.acceptances(case.id),
            has_bases_rows=self.reference is not self.own,
            fail_on=self.fail_on,
            feeds_geomean=self.own.spec.geomean_speedup is not None,
        )
