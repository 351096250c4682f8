"""Traces each difference from the base to the edit that causes it, as far as the run can tell.

An *edit* is a function, class body or file that the change touches. It can only be a case's cause
if it ran there. Among several, the place that the finding itself names decides.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..records import CaseResult, Cause, Finding, Kind, Topic
from ..units import lines, some
from .base import Base
from .changes import gate_files
from .edits import Edits, find_edits
from .statements import Role, Statement, that_ran

_PLACE = re.compile(r"([^\s(]+\.py):([0-9]+)")  # as a worker writes one
_ABOUT_RESULTS = (Kind.RESULTS, Kind.CONTRACT, Kind.STORED_OUTPUTS)


@dataclass(frozen=True)
class _Edit:
    file: str
    scope: str = ""  # the dotted name of its function or class
    line: int | None = None

    @property
    def name(self) -> str:
        """Its class, or else its function or file. One edit often spans a class's methods."""
        return self.scope.partition(".")[0] or self.file

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"`{self.scope}` ({place})" if self.scope else place


@dataclass(frozen=True)
class _Change:
    """All that a change edits."""

    edits: dict[str, Edits]  # by the Python file's path from the root
    data: set[str]  # the other files
    root: Path
    folder: Path  # the spec's, from which workers name places
    culprits: dict[tuple[str, str], Cause]  # that tests have named, by their file and function

    def reached_by(self, result: CaseResult) -> list[_Edit]:
        """Returns the edits that ran in a case, and the changed data files that it read."""
        measurement = result.measurement
        found: dict[tuple[str, str], _Edit] = {}
        for file, edits in sorted(self.edits.items()):
            ran = that_ran(edits.statements, set(measurement.ran.get(file, ())))
            for item in sorted([*edits.changed, *edits.at_removals], key=lambda item: item.line):
                if item in ran:
                    found.setdefault((file, item.scope), _Edit(file, item.scope, item.line))
        read = self.data.intersection(os.path.relpath(f, self.root) for f in measurement.reads)
        return [*found.values(), *map(_Edit, sorted(read))]

    def scopes_named_in(self, text: str) -> Iterator[tuple[str, str]]:
        """Yields the file and scope of each place in the text, and then of the class around it."""
        named = []
        for name, line in _PLACE.findall(text):
            file = os.path.relpath(self.folder / name, self.root)
            if file in self.edits and (scope := _scope_at(self.edits[file].statements, int(line))):
                named.append((file, scope))
        yield from named
        yield from ((file, scope.partition(".")[0]) for file, scope in named)


def with_causes(results: Sequence[CaseResult], base: Base) -> list[CaseResult]:
    """Gives a cause to each finding that is a difference from the base, and has none yet."""
    if base.fault or not any(_lacks_cause(f) for result in results for f in result.findings):
        return list(results)
    root = Path(base.sources.head)
    ours = gate_files(base.own)
    data = {n for n in base.sources.changed if not n.endswith(".py") and root / n not in ours}
    causes = [f.cause for result in results for f in result.findings if f.cause]
    culprits = {(cause.file, cause.name): cause for cause in causes}
    change = _Change(find_edits(base.sources), data, root, base.own.spec.folder, culprits)
    return [_with_causes(result, change) for result in results]


def _lacks_cause(finding: Finding) -> bool:
    if finding.cause or not finding.acceptance:
        return False
    return finding.acceptance.topic is not Topic.UNCOMPARED


def _with_causes(result: CaseResult, change: _Change) -> CaseResult:
    duel = result.measurement.base
    if not duel or not any(map(_lacks_cause, result.findings)):
        return result
    reached = change.reached_by(result)
    culprit = duel.results.culprit if duel.results else ""
    # One acceptance covers all findings about the results, so they must have the same cause.
    on_results = [f for f in result.findings if f.kind in _ABOUT_RESULTS and _lacks_cause(f)]
    findings = []
    for finding in result.findings:
        is_stored = finding.kind is Kind.STORED_OUTPUTS and finding.blocking
        if finding in on_results or (on_results and is_stored):
            likely = _likeliest(reached, change, culprit)
            unknown = Cause(_name_without_edits(culprit, result))
            blamed = _blamed(finding, likely, change) if likely else replace(finding, cause=unknown)
            findings.append(blamed)
        elif reached and _lacks_cause(finding):
            findings.append(_blamed(finding, _likeliest(reached, change, finding.detail), change))
        else:
            findings.append(finding)
    return replace(result, findings=tuple(findings))


def _likeliest(reached: list[_Edit], change: _Change, text: str) -> list[_Edit]:
    """Returns the edits in the first function or class that the text names, or else all."""
    for file, scope in change.scopes_named_in(text):
        inside = [e for e in reached if e.file == file and f"{e.scope}.".startswith(f"{scope}.")]
        if inside:
            return inside
    return reached


def _blamed(finding: Finding, edits: Sequence[_Edit], change: _Change) -> Finding:
    first = edits[0]
    cause = Cause(", ".join(dict.fromkeys(edit.name for edit in edits)), first.file, first.line)
    sentence = f"The nearest edit that ran: {first}."
    if len(edits) == 1:
        cause = change.culprits.get((first.file, first.scope), cause)
    else:
        others = some(edit.scope or edit.file for edit in edits[1:])
        sentence = f"The nearest edits that ran: {first}, {others}."
    return replace(finding, cause=cause, detail=lines(sentence, finding.detail))


def _name_without_edits(culprit: str, result: CaseResult) -> str:
    """Names a cause that lies outside the change's code, such as in a library or the spec."""
    place = _PLACE.search(culprit)
    return place[0] if place else result.name


def _scope_at(statements: Sequence[Statement], line: int) -> str:
    """Returns the scope of a line. A decorator's line counts as its function's."""
    inside = [item for item in statements if line in item.lines]
    following = [item for item in statements if item.line > line and item.role is Role.FUNCTION]
    return next((item.scope for item in (*inside, *following)), "")
