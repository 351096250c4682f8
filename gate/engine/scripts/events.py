"""Gathers the events that the Pythons of a command wrote during one pass."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...protocol import Usage
from ...protocol.steps import Step, Stepping, StepTimes
from ...protocol.watching import Event, Outcome, Part, TestReport
from ...records import codec


@dataclass
class Observed:
    """All that one pass showed. Its size grows with the tests, and not with their tensors."""

    folder: Path
    collected: set[str] = field(default_factory=set)
    uncollected: dict[str, str] = field(default_factory=dict)  # each file's error
    reports: dict[str, TestReport] = field(default_factory=dict)  # by test
    parts: dict[str, Part] = field(default_factory=dict)  # by name
    test_of: dict[str, str] = field(default_factory=dict)  # by a part's name
    # By test: the lines of changed files that it ran, each by its file and number.
    lines: defaultdict[str, set[tuple[str, int]]] = field(default_factory=lambda: defaultdict(set))
    compiling: set[str] = field(default_factory=set)  # the tests that use a compiler
    usages: list[Usage] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    times: list[StepTimes] = field(default_factory=list)
    created: set[str] = field(default_factory=set)
    has_finished: bool = False
    has_stopped: bool = False

    @classmethod
    def read(cls, folder: Path) -> "Observed":
        observed = cls(folder)
        for file in sorted(folder.glob("*.events"), key=lambda file: file.stat().st_mtime_ns):
            with file.open("rb") as lines:
                for line in lines:
                    with suppress(ValueError):  # a process was killed as it wrote
                        observed._add(codec.loads(Event, line))
        observed.steps.sort(key=lambda step: (step.command, step.position, step.rank))
        return observed

    def outcome(self, test: str) -> Outcome | None:
        """Returns how a test ended. One that took its process down with it has failed."""
        report = self.reports.get(test)
        if report and report.outcome is Outcome.RUNNING:
            return Outcome.FAILED
        return report.outcome if report else None

    def having(self, outcome: Outcome) -> set[str]:
        return {test for test in self.reports if self.outcome(test) is outcome}

    @property
    def running(self) -> list[str]:
        return [test for test, report in self.reports.items() if report.outcome is Outcome.RUNNING]

    @property
    def last_step(self) -> int:
        return max((step.number for step in self.steps), default=0)

    def continued(self, stepping: Stepping) -> Stepping:
        """Returns the orders for a further command, whose steps count on from these."""
        positions = {step.position for step in self.steps if not step.is_ending}
        return replace(stepping, steps_before=self.last_step, first_position=len(positions))

    def _add(self, event: Event) -> None:
        self.collected.update(event.collected)
        self.has_finished |= event.has_finished
        self.has_stopped |= event.has_stopped
        for file, numbers in event.lines.items():
            self.lines[event.test].update((file, number) for number in numbers)
        if event.uncollected:
            self.uncollected[event.test] = event.uncollected
        if event.report:
            self.reports[event.report.id] = event.report
        if event.part:
            self.parts[event.part.name] = event.part
            self.test_of[event.part.name] = event.test
        if event.compiles:
            self.compiling.add(event.test)
        if event.usage:
            self.usages.append(event.usage)
        if event.step:
            self.steps.append(event.step)
        if event.times:
            self.times.append(event.times)
        if event.created:
            self.created.add(event.created)
