"""All that one case is judged on: its settings, its measurement and its baseline rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple

from ..catalog.metrics import SERIES, Metric
from ..records import (
    GROWTH,
    Acceptance,
    Case,
    Change,
    FailOn,
    Measurement,
    Metrics,
    ModelCase,
    ResultsChange,
    Row,
    ScriptCase,
    Status,
    Topic,
)
from ..stats import Estimate, Figure, Outcome, answer
from . import estimates, same_kernels


class Target(NamedTuple):
    """An earlier value of a count, which this run must not exceed."""

    value: float
    source: str  # "baseline", "base" or "accepted change"
    torch: str  # the version that it was measured with


class Contest(NamedTuple):
    """One time that a duel compares, as the ratio of this tree's to the base's."""

    label: str
    ratio: Estimate
    answer: Change
    series: str = ""  # the metric's name, for a part of an iteration such as the time per token
    is_total: bool = False  # of all iterations together, rather than of the typical one


@dataclass(frozen=True)
class Evidence:
    case: Case
    measurement: Measurement
    rows: Sequence[Row] | None  # the case's, from all machines; None if the spec has no baseline
    today: date
    timed_cases: int = 1  # how many noisy figures the whole run judges
    own_rows: Sequence[Row] = ()  # this tree's, which may hold acceptances too
    acceptances: Sequence[Acceptance] = ()  # of this tree's accepted changes, lapsed or not
    has_bases_rows: bool = False  # `rows` are the base's, as with `--base-baseline`
    fail_on: Sequence[FailOn] = ()
    feeds_geomean: bool = False

    @cached_property
    def metrics(self) -> Metrics:
        return estimates.summarise(self.measurement, self.timed_cases)

    @property
    def change(self) -> ResultsChange | None:
        """How the results compare with the base's, if they were compared."""
        return self.measurement.duel.results if self.measurement.duel else None

    @property
    def is_strict(self) -> bool:
        """Whether the user asked that anything undecided should block."""
        return self.case.blocks_when_inconclusive or FailOn.INCONCLUSIVE in self.fail_on

    @property
    def all_acceptances(self) -> list[Acceptance]:
        return [*self.acceptances, *(item for row in self.own_rows for item in row.acceptances)]

    def accepted(self, topic: Topic) -> list[Acceptance]:
        """Returns the acceptances that hold, from any machine.

        One that the base has too was for an earlier change, and has lapsed.
        """
        duel = self.measurement.duel
        if not duel:
            return []
        return [
            acceptance
            for acceptance in self.all_acceptances
            if acceptance.topic is topic and acceptance.mark not in duel.marks
        ]

    def accepted_amount(self, topic: Topic) -> float | None:
        """Returns the most that was accepted of a figure, such as a slowdown."""
        amounts = [item.amount for item in self.accepted(topic) if self.measurement.base]
        return max((amount for amount in amounts if amount is not None), default=None)

    def accepted_figures(self, name: str) -> list[float]:
        """Returns the values that were accepted for one of the baseline's figures, and that hold.

        Where neither a row nor the base has the figure, its acceptance outlives the merge.
        """
        if self.has_bases_rows:
            return []
        is_lasting = not self.rows and (name == GROWTH or not self.measurement.duel)
        acceptances = self.acceptances if is_lasting else self.accepted(Topic.FIGURE)
        figures = filter(None, (acceptance.figure for acceptance in acceptances))
        return [value for figure, value in figures if figure == name]

    def acceptance_of(self, name: str, value: float) -> Acceptance | None:
        """Returns what accepts a figure, or None where that is done by rewriting its row."""
        is_about_a_change = self.measurement.duel is not None and not self.has_bases_rows
        return Acceptance.of_figure(name, value) if is_about_a_change or self.rows is None else None

    @cached_property
    def own_row(self) -> Row | None:
        """The baseline's row from this kind of machine."""
        environment = self.measurement.environment
        for row in self.rows or ():
            if environment and row.machine == environment.machine:
                return row
        return None

    @property
    def stored(self) -> Metrics:
        """The baseline's figures from this kind of machine."""
        return self.own_row.metrics if self.own_row else Metrics()

    @property
    def portable_rows(self) -> Sequence[Row]:
        """The rows for figures that hold on any machine: this machine's, or else all others'."""
        if self.own_row:
            return [self.own_row]
        return self.rows or ()

    @property
    def stored_status(self) -> Status | None:
        statuses = [row.status for row in self.portable_rows]
        if Status.PASS in statuses:
            return Status.PASS
        return statuses[0] if statuses else None


@dataclass(frozen=True)
class ScriptEvidence(Evidence):
    case: ScriptCase


@dataclass(frozen=True)
class ModelEvidence(Evidence):
    case: ModelCase

    @cached_property
    def speedup(self) -> Estimate | None:
        if self.case.is_own_reference:
            return None
        return estimates.speedup(self.measurement, self.timed_cases)

    @cached_property
    def duel_ratio(self) -> Estimate | None:
        return estimates.duel_ratio(self.measurement, self.timed_cases)

    @cached_property
    def contests(self) -> list[Contest]:
        """The times that the duel compares, with the typical iteration's first."""
        typical = self.duel_ratio
        total = estimates.total_ratio(self.measurement, self.timed_cases)
        if not typical or not total:
            return []
        slowdown = self.case.thresholds.slowdown
        contests = [Contest("time", typical, answer(typical, slowdown))]
        # A total is noisier, so it only counts where it tells more than the typical iteration.
        if total.value > 1 + slowdown and contests[0].answer is not Change.SLOWER:
            is_slower = Figure(total, 1 + slowdown).outcome is Outcome.MISSED
            change = Change.SLOWER if is_slower else Change.INCONCLUSIVE
            contests.append(Contest("total time", total, change, is_total=True))
        for metric in SERIES:
            if ratio := estimates.duel_ratio(self.measurement, self.timed_cases, metric.name):
                contests.append(Contest(metric.label, ratio, answer(ratio, slowdown), metric.name))
        return contests

    @property
    def duel_answer(self) -> Change | None:
        """The worst of the contests' answers."""
        answers = [contest.answer for contest in self.contests]
        if Change.SLOWER in answers:
            return Change.SLOWER
        if not answers or self.resized_input:  # other amounts of work can't be called alike
            return None
        return Change.INCONCLUSIVE if Change.INCONCLUSIVE in answers else answers[0]

    @cached_property
    def resized_input(self) -> str | None:
        """A sentence on an input of the base's that this tree has in another shape, or lacks."""
        duel, inputs = self.measurement.duel, self.measurement.inputs
        unmatched = Counter(item.shape for item in inputs)
        shapes_now = {item.path: item.shape for item in inputs}
        for item in duel.inputs if duel else ():
            unmatched[item.shape] -= 1
            if item.shape and unmatched[item.shape] < 0:
                now = shapes_now.get(item.path, "absent")
                return f"`{item.path}` is {item.shape} on the base, and {now} now"
        return None

    @property
    def duel_overrules(self) -> bool:
        """Whether a duel saw the whole change, so that the baseline's times have nothing to add."""
        return self._duel_sees_all and self.duel_answer not in (None, Change.INCONCLUSIVE)

    @property
    def may_spare_speedup(self) -> bool:
        """Whether one pair may settle the duel, and no rule needs the latency or the speedup."""
        case, duel = self.case, self.measurement.duel
        if not duel or len(duel.pairs) > 1 or not same_kernels.applies(self.measurement):
            return False
        has_limit = case.thresholds.speedup is not None or case.thresholds.latency_ms is not None
        return not (has_limit or self.feeds_geomean or (self.own_row and not self._duel_sees_all))

    @property
    def _duel_sees_all(self) -> bool:
        duel = self.measurement.duel
        if not duel or duel.unseen:
            return False
        # An upgrade that both sides already have is a change since the row, which it can't see.
        stored_torch = self.own_row.torch if self.own_row else ""
        return duel.environment is not None and stored_torch in ("", duel.environment.torch)

    @property
    def allowed_ratio(self) -> float:
        """How many times as long as before the case may take."""
        return max(1 + self.case.thresholds.slowdown, self.accepted_amount(Topic.SLOWDOWN) or 1)

    def stored_count(self, metric: Metric) -> Target | None:
        """Returns the baseline's count. Where other machines disagree, the lowest counts."""
        targets = [
            Target(value, "baseline", row.torch)
            for row in self.portable_rows
            if metric.is_portable or row is self.own_row
            if (value := row.metrics.get(metric.name)) is not None
        ]
        return min(targets, default=None)

    def base_count(self, metric: Metric) -> Target | None:
        duel = self.measurement.duel
        if not duel or not duel.environment:
            return None
        count = estimates.counts(duel).get(metric.name)
        return Target(count.value, "base", duel.environment.torch) if count else None

    def target(self, metric: Metric) -> Target | None:
        """Returns the baseline's count or else the base's, unless a higher one was accepted."""
        earlier = self._earlier_count(metric)
        accepted = max(self.accepted_figures(metric.name), default=None)
        if accepted is not None and (not earlier or accepted > earlier.value):
            return Target(accepted, "accepted change", torch="")
        return earlier

    def _earlier_count(self, metric: Metric) -> Target | None:
        stored, base = self.stored_count(metric), self.base_count(metric)
        if not stored or not base or base.value <= stored.value:
            return stored or base
        # A count that was accepted and merged is no later change's fault. It may be the sum of two
        # branches' changes, or have been accepted on another machine.
        rows, duel = self.rows or (), self.measurement.duel
        has_same_libraries = duel and not duel.unseen and stored.torch in ("", base.torch)
        if has_same_libraries and any(metric.name in row.amended for row in rows):
            return base
        highest_accepted = max(row.metrics.get(metric.name) or 0 for row in rows)
        return base if metric.is_portable and base.value <= highest_accepted else stored

    def torch_change(self, earlier: str) -> str:
        """Returns a sentence for a finding, if an upgrade of torch could be its cause."""
        now = self.measurement.environment.torch if self.measurement.environment else ""
        return f"That was torch {earlier}, and this is {now}." if earlier not in ("", now) else ""


def evidence_for(case: Case, measurement: Measurement, **fields: Any) -> Evidence:
    """Makes the evidence of the case's own kind. `fields` are the others of `Evidence`."""
    if isinstance(case, ScriptCase):
        return ScriptEvidence(case, measurement, **fields)
    assert isinstance(case, ModelCase)
    return ModelEvidence(case, measurement, **fields)
