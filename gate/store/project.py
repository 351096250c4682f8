"""What a run's cases are judged against. `run` and `accept` share it."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from pathlib import Path

from ..judge import Evidence, judge_orphan
from ..judge.shards import with_guesses
from ..records import Case, CaseResult, FailOn, Measurement, Row
from ..spec import Spec, load_spec
from .baseline import Baseline, read_baseline


@dataclass(frozen=True)
class Project:
    """A tree's spec, and its baseline if that is there."""

    spec: Spec
    baseline: Baseline | None
    path: Path  # the spec's, as it was given
    given_baseline: Path | None = None  # in place of the spec's

    @classmethod
    def load(cls, path: str | Path, baseline: str | Path | None = None) -> "Project":
        spec, given = load_spec(Path(path)), Path(baseline) if baseline else None
        spec = replace(spec, baseline=given or spec.baseline)
        rows = read_baseline(spec.baseline) if spec.baseline and spec.baseline.exists() else None
        return cls(spec, rows, Path(path), given)

    @property
    def notes(self) -> list[str]:
        return [
            *self.spec.left_out,
            *self.spec.notes,
            *(self.baseline.table.notes if self.baseline else ()),
        ]

    def rows(self, case_id: str) -> list[Row]:
        return self.baseline.rows.get(case_id, []) if self.baseline else []

    def stored_outputs(self, case_id: str) -> bytes | None:
        path = self.spec.stored_outputs(case_id)
        return path.read_bytes() if path and path.is_file() else None

    def durations(self, cases: Sequence[Case]) -> dict[str, float]:
        """From every machine's rows, so that all machines agree on them."""

        def recorded(case: Case) -> float | None:
            found = [row.duration for row in self.rows(case.id) if row.duration]
            return 0.0 if case.skip else statistics.median(found) if found else None

        return with_guesses({case.id: recorded(case) for case in cases})

    def orphans(self) -> list[CaseResult]:
        ids = {case.id for case in self.spec.cases}
        stored = self.baseline.rows if self.baseline else {}
        return [judge_orphan(rows[0]) for case_id, rows in stored.items() if case_id not in ids]


@dataclass(frozen=True)
class Criteria:
    own: Project
    reference: Project  # whose rows count: the same, or for a release the base's
    timed_cases: int
    fail_on: tuple[FailOn, ...] = ()

    def evidence(self, case: Case, measurement: Measurement) -> Evidence:
        return Evidence(
            case,
            measurement,
            rows=self.reference.rows(case.id) if self.reference.spec.baseline else None,
            today=datetime.now(timezone.utc).date(),
            timed_cases=self.timed_cases,
            own_rows=self.own.rows(case.id),
            fail_on=self.fail_on,
            feeds_geomean=self.own.spec.geomean_speedup is not None,
        )
