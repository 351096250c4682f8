"""All that a case is judged on."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property

from ..records import Case, Measurement, Metrics, Row, Status
from .metrics import summarise


@dataclass(frozen=True)
class Evidence:
    case: Case
    measurement: Measurement
    rows: Sequence[Row] | None  # the case's, from all machines; None if the spec has no baseline
    today: date

    @cached_property
    def metrics(self) -> Metrics:
        return summarise(self.measurement)

    @cached_property
    def own_row(self) -> Row | None:
        """The row from this kind of machine."""
        environment = self.measurement.environment
        machine = environment.machine if environment else None
        return next((row for row in self.rows or () if row.machine == machine), None)

    @property
    def stored(self) -> Metrics:
        """The figures that only compare within one kind of machine."""
        return self.own_row.metrics if self.own_row else Metrics()

    @property
    def portable_rows(self) -> Sequence[Row]:
        """The rows for what compares across machines."""
        return [self.own_row] if self.own_row else self.rows or ()

    @property
    def stored_graph_breaks(self) -> int | None:
        """Where other machines disagree, the strictest count, so that none hides a regression."""
        counts = (row.metrics.graph_breaks for row in self.portable_rows)
        return min((count for count in counts if count is not None), default=None)

    @property
    def stored_status(self) -> Status | None:
        statuses = [row.status for row in self.portable_rows]
        return Status.PASS if Status.PASS in statuses else next(iter(statuses), None)
