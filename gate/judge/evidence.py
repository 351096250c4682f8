"""All that a case is judged on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import NamedTuple

from ..catalog.metrics import SERIES, Metric
from ..records import Case, Change, FailOn, Measurement, Metrics, Row, Status
from ..stats import Estimate, answer
from . import figures


class Target(NamedTuple):
    """An earlier figure, and who had it."""

    value: float
    source: str
    torch: str


class Contest(NamedTuple):
    """One figure in a duel."""

    label: str
    series: str
    ratio: Estimate
    answer: Change


@dataclass(frozen=True)
class Evidence:
    case: Case
    measurement: Measurement
    rows: Sequence[Row] | None  # the case's, from all machines; None if the spec has no baseline
    today: date
    timed_cases: int = 1  # in the whole run
    own_rows: Sequence[Row] = ()  # from this tree's baseline, which holds what was accepted
    fail_on: Sequence[FailOn] = ()
    feeds_geomean: bool = False

    @cached_property
    def metrics(self) -> Metrics:
        return figures.summarise(self.measurement, self.timed_cases)

    @cached_property
    def speedup(self) -> Estimate | None:
        if self.case.is_own_reference:
            return None
        return figures.speedup(self.measurement, self.timed_cases)

    @cached_property
    def duel_ratio(self) -> Estimate | None:
        return figures.duel_ratio(self.measurement, self.timed_cases)

    @cached_property
    def duels(self) -> list[Contest]:
        """The typical iteration first."""
        measurement, cases, limit = (
            self.measurement,
            self.timed_cases,
            self.case.thresholds.slowdown,
        )
        if not (typical := self.duel_ratio) or not (
            total := figures.total_ratio(measurement, cases)
        ):
            return []
        found = [Contest("time", "", typical, answer(typical, limit))]
        # A total is noisier, so it only speaks where it tells more than the typical iteration.
        if total.value > 1 + limit and found[0].answer is not Change.SLOWER:
            is_slower = total.sure_low > 1 + limit
            found.append(
                Contest(
                    "total time", "", total, Change.SLOWER if is_slower else Change.INCONCLUSIVE
                )
            )
        for metric in SERIES:
            if ratio := figures.duel_ratio(measurement, cases, metric.name):
                found.append(Contest(metric.label, metric.name, ratio, answer(ratio, limit)))
        return found

    @property
    def duel_answer(self) -> Change | None:
        """The worst. Two sides that did other amounts of work can't be called alike."""
        answers = [contest.answer for contest in self.duels]
        if Change.SLOWER in answers:
            return Change.SLOWER
        if not answers or self.resized_input:
            return None
        return Change.INCONCLUSIVE if Change.INCONCLUSIVE in answers else answers[0]

    @cached_property
    def resized_input(self) -> str | None:
        """One of the base's inputs that this tree has in another shape, or not at all."""
        duel = self.measurement.duel
        shapes = Counter(item.shape for item in self.measurement.inputs)
        now = {item.path: item.shape for item in self.measurement.inputs}
        for item in duel.inputs if duel else ():
            shapes[item.shape] -= 1
            if item.shape and shapes[item.shape] < 0:
                return (
                    f"`{item.path}` is {item.shape} on the base, and"
                    f" {now.get(item.path, 'absent')} now"
                )
        return None

    @property
    def duel_overrules(self) -> bool:
        """Whether a duel saw the whole change, so that stored times have nothing to add."""
        duel = self.measurement.duel
        if not duel or duel.unseen or self.duel_answer in (None, Change.INCONCLUSIVE):
            return False
        # An upgrade that both sides already have is a change since the row, which it can't see.
        stored_torch = self.own_row.torch if self.own_row else ""
        return bool(duel.environment and stored_torch in ("", duel.environment.torch))

    @property
    def allowance(self) -> float | None:
        """From any machine's row. One that the base has too was for an earlier change."""
        duel = self.measurement.duel
        allowances = filter(None, (row.allowance for row in self.own_rows))
        fresh = (item.ratio for item in allowances if duel and item.mark not in duel.marks)
        return max(fresh, default=None) if duel and not duel.obstacle else None

    @property
    def signatures(self) -> list[str]:
        """All in its rows, also those that have lapsed."""
        return [s for row in self.own_rows if row.acceptance for s in row.acceptance.signatures]

    @property
    def accepted(self) -> list[str]:
        """Likewise, the signatures of accepted findings."""
        duel = self.measurement.duel
        acceptances = filter(None, (row.acceptance for row in self.own_rows))
        return [
            s
            for item in acceptances
            if duel and item.mark not in duel.marks
            for s in item.signatures
        ]

    @property
    def allowed_ratio(self) -> float:
        """How many times as long as before a case may take."""
        return max(1 + self.case.thresholds.slowdown, self.allowance or 1)

    @property
    def is_strict(self) -> bool:
        return self.case.thresholds.block_inconclusive or FailOn.INCONCLUSIVE in self.fail_on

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
    def stored_status(self) -> Status | None:
        statuses = [row.status for row in self.portable_rows]
        return Status.PASS if Status.PASS in statuses else next(iter(statuses), None)

    def stored_count(self, metric: Metric) -> Target | None:
        """Where other machines disagree, the strictest, so that none hides a regression."""
        rows = self.portable_rows if metric.is_portable else filter(None, [self.own_row])
        values = ((row.metrics.get(metric.name), row.torch) for row in rows)
        return min(
            (Target(v, "baseline", torch) for v, torch in values if v is not None), default=None
        )

    def base_count(self, metric: Metric) -> Target | None:
        duel = self.measurement.duel
        if not duel or not duel.environment or not (found := figures.counts(duel).get(metric.name)):
            return None
        return Target(found.value, "base", duel.environment.torch)

    def target(self, metric: Metric) -> Target | None:
        """The baseline comes first, since that is where a change is accepted."""
        stored, base = self.stored_count(metric), self.base_count(metric)
        if not stored or not base or not metric.is_portable:
            return stored or base
        # Accepted from another machine and merged, a count is no later change's fault.
        accepted = max(row.metrics.get(metric.name) or 0 for row in self.rows or ())
        return base if stored.value < base.value <= accepted else stored

    def torch_change(self, earlier: str) -> str:
        """A sentence for a finding, if an upgrade could be its cause."""
        now = self.measurement.environment.torch if self.measurement.environment else ""
        return f"That was torch {earlier}, and this is {now}." if earlier not in ("", now) else ""
