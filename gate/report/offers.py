"""Makes the offer to accept one cause, and packs it into a code that fits on a command line.

A code is the group's id, a dot, and the offer as compressed JSON. So whoever reads a comment can
accept without the run's files, and without the runner's hardware.
"""

import base64
import zlib
from collections.abc import Iterator, Sequence

from .. import limits
from ..errors import NotAcceptableError
from ..records import (
    SCORE_PREFIX,
    TIME_FIGURES,
    Acceptance,
    AcceptedCase,
    AcceptedChange,
    CaseResult,
    Finding,
    Kind,
    Offer,
    Run,
    Topic,
    codec,
)
from ..system.files import digest
from ..system.masking import masked
from .groups import Group

_TIME_DIGITS = 4  # as in the baseline
_ORIGIN_LENGTH = 12  # a choice: it only tells a few files' causes apart


def offer_of(run: Run, group: Group) -> Offer:
    findings_by_case: dict[str, list[Finding]] = {}
    for result, finding in group.members:
        if finding.acceptable and finding.acceptance:
            findings_by_case.setdefault(result.id, []).append(finding)
    results = [result for result in group.cases if result.id in findings_by_case]
    cases = tuple(_case(result, findings_by_case[result.id]) for result in results)

    name = group.cause.name if group.cause else f"{group.worst.name} {group.findings[0].kind}"
    machines = sorted({case.machine for case in cases})
    change = AcceptedChange(
        findings=tuple(finding.message for finding in group.findings if finding.acceptance),
        origin=digest(name, run.spec_digest, machines)[:_ORIGIN_LENGTH],
        cases=cases,
    )
    duels = [result.measurement.duel for result in results]
    marks = [set(duel.marks) for duel in duels if duel]
    return Offer(
        name,
        change,
        lapsed=tuple(sorted(set.intersection(*marks))) if marks else (),
        orphans=tuple(result.id for result, found in group.members if found.kind is Kind.ORPHAN),
        has_spec=run.invocation.has_spec,
    )


def needs_run(group: Group) -> bool:
    """Whether accepting takes what only the run's folder has, such as whole rows or outputs."""
    return any(
        finding.acceptable and not finding.acceptance and finding.kind is not Kind.ORPHAN
        for _, finding in group.members
    )


def code_of(run: Run, group: Group) -> str:
    data = zlib.compress(
        codec.dumps(masked(offer_of(run, group))).encode(), zlib.Z_BEST_COMPRESSION
    )
    return f"{group.id}.{base64.urlsafe_b64encode(data).decode().rstrip('=')}"


def is_code(text: str) -> bool:
    """Tells a code from a group's id alone."""
    return "." in text


def from_code(code: str) -> Offer:
    group_id, _, text = "".join(code.split()).partition(".")  # a terminal may have broken its line
    stream = zlib.decompressobj()
    try:
        data = stream.decompress(base64.urlsafe_b64decode(f"{text}=="), limits.ACCEPTED_BYTES)
        if not stream.eof:
            raise ValueError("it ends too early")
        return codec.loads(Offer, data)
    except (ValueError, RecursionError, zlib.error) as error:
        raise NotAcceptableError(
            f"The code that starts with `{group_id:.20}` is cut off or damaged. "
            "Copy the whole command from the report again."
        ) from error


def _case(result: CaseResult, findings: Sequence[Finding]) -> AcceptedCase:
    acceptances = [finding.acceptance for finding in findings if finding.acceptance]
    if any(map(_is_about_time, acceptances)):
        acceptances += _times(result)
    environment = result.measurement.environment
    texts = tuple(dict.fromkeys(map(str, acceptances)))
    return AcceptedCase(result.id, environment.machine if environment else "", texts)


def _is_about_time(acceptance: Acceptance) -> bool:
    figure = acceptance.figure
    return acceptance.topic is Topic.SLOWDOWN or (figure is not None and figure[0] in TIME_FIGURES)


def _times(result: CaseResult) -> Iterator[Acceptance]:
    """Yields the new times, or the baseline's old ones would block the change after its merge."""
    metrics = result.metrics
    for name in TIME_FIGURES:
        if value := metrics.get(name):
            yield Acceptance.of_figure(name, float(f"{value:.{_TIME_DIGITS}g}"))
    runs = result.measurement.printed
    for name, score in metrics.scores.items():
        if len({run.get(name) for run in runs}) > 1:  # a steady score has a finding of its own
            yield Acceptance.of_figure(SCORE_PREFIX + name, score)
