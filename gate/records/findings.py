"""What the judge made of a run: findings, each case's result, and the run as a whole."""

import re
from dataclasses import dataclass, field

from .coverage import Coverage
from .gaps import Gap
from .measurements import Measurement
from .rows import Acceptance, Metrics
from .words import Change, Check, Effect, FailOn, Kind, Results, Status, Verdict

RESULTS_FORMAT = 2  # of `results.json` and the journal. `store/migrations.py` reads older ones
DEFAULT_SPEC = "torchgate.yaml"
DEFAULT_OUT = "torchgate-out"
PREVIOUS_TAG = "previous-tag"  # as `--base`: the last release
BASELINE_REF = "baseline"  # as `--base`: the commit that last changed a case's baseline row
TAG = "tag:"  # starts a pattern that selects by tag


@dataclass(frozen=True)
class Cause:
    """Where a finding comes from. Those with one name and file are shown and accepted as one."""

    name: str  # such as a function's qualified name. It holds no figure, and no case's id
    file: str = ""  # relative to the repository's root
    line: int | None = None


@dataclass(frozen=True)
class Finding:
    """A judgement: what and how far in `message`, why in `detail`, what to do in `remedy`."""

    kind: Kind
    effect: Effect
    message: str
    actual: float | None = None
    target: float | None = None
    detail: str = ""
    remedy: str = ""
    acceptable: bool = False  # whether `torchgate accept` settles it
    acceptance: Acceptance | None = None  # what `accept` records of it
    cause: Cause | None = None
    # These two follow from the others. They are fields so that `results.json` has them.
    blocking: bool = field(init=False)
    distance: float | None = field(init=False)

    def __post_init__(self) -> None:
        distance = None
        if self.actual is not None and self.target:
            distance = self.actual / self.target - 1
        object.__setattr__(self, "distance", distance)
        object.__setattr__(self, "blocking", self.effect in (Effect.BLOCKS, Effect.MISSING))


@dataclass(frozen=True)
class Standing:
    """A case's time as a multiple of another's, with its interval and the most that passes."""

    against: str
    ratio: float
    low: float
    high: float
    target: float | None


@dataclass(frozen=True)
class Revision:
    """A case's row, as one commit of the baseline had it."""

    commit: str
    date: str
    speedup: float | None
    abs_latency: float | None
    dynamo_peak_mem: float | None
    scores: dict[str, float]


@dataclass(frozen=True)
class CaseResult:
    id: str
    name: str
    dev: str
    backend: str
    status: Status
    verdict: Verdict
    metrics: Metrics
    findings: tuple[Finding, ...]
    duel: Change | None = None
    results: Results | None = None
    is_own_reference: bool = False
    standing: Standing | None = None
    history: tuple[Revision, ...] = ()  # the oldest first
    ungated: tuple[str, ...] = ()  # evidence that was lacking, and what would change that
    measurement: Measurement = field(default_factory=Measurement)

    def having(self, effect: Effect) -> list[Finding]:
        return [finding for finding in self.findings if finding.effect is effect]

    @property
    def blocking(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.blocking]


@dataclass(frozen=True)
class CiRun:
    """The workflow run that made a report, and the artifact that holds its `--out`."""

    server: str
    repository: str
    id: int
    artifact: str
    commit: str = ""  # a pull request's head

    @property
    def url(self) -> str:
        return f"{self.server}/{self.repository}/actions/runs/{self.id}"


@dataclass(frozen=True)
class Shard:
    index: int  # from 1
    count: int

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"

    @classmethod
    def parse(cls, text: str) -> "Shard":
        match = re.fullmatch(r"([0-9]{1,4})/([0-9]{1,4})", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise ValueError(f"`{text}` is no shard. Write I/N with I from 1 to N, such as 1/4.")
        return cls(int(match[1]), int(match[2]))


@dataclass(frozen=True)
class Invocation:
    """The command line, as typed, so that reports can spell the next command."""

    spec: str
    out: str
    only: tuple[str, ...] = ()
    baseline: str | None = None  # in place of the spec's
    base: str | None = None
    base_baseline: bool = False
    fail_on: tuple[FailOn, ...] = ()
    python: str | None = None
    base_python: str | None = None
    report_only: bool = False
    ci: CiRun | None = None
    changed: bool = False
    shard: Shard | None = None
    resume: bool = False
    jobs: int | None = None
    time_limit: float | None = None
    compile_cache: str | None = None
    release_tags: str = "*"
    # For `compare`, in place of a spec: the command's words, and its settings.
    command: tuple[str, ...] = ()
    steps: int | None = None
    timeout: float | None = None
    checks: tuple[Check, ...] = ()
    check: tuple[str, ...] = ()  # in place of all that: the words of a `check-` command

    @property
    def has_spec(self) -> bool:
        return not self.command


@dataclass(frozen=True)
class Loosening:
    """A way in which the spec or baseline asks less of a case than the base's did."""

    id: str  # empty for a setting of the whole spec
    name: str
    message: str


@dataclass(frozen=True)
class Run:
    """All of `results.json`. Failed cases come first, the worst at the top."""

    format: int
    verdict: Verdict
    torchgate: str
    invocation: Invocation
    spec_digest: str
    complete: bool
    gaps: tuple[Gap, ...]  # evidence missing from the run as a whole
    cases: tuple[CaseResult, ...]
    timed_cases: int = 1  # how many noisy figures the intervals are corrected for
    base_commit: str | None = None
    geomean_speedup: float | None = None
    loosened: tuple[Loosening, ...] = ()
    notes: tuple[str, ...] = ()  # on the run as a whole; they decide nothing
    geomean_floor: float | None = None
    commit: str | None = None
    code_digest: str = ""
    plan_digest: str = ""  # of which shard has which case
    was_interrupted: bool = False
    findings: tuple[Finding, ...] = ()  # about the run as a whole, such as its mean speedup
    coverage: Coverage | None = None  # of the lines that the change adds or edits
    removals: Coverage | None = None  # of the lines that stand where it only removes code
    unread: tuple[str, ...] = ()  # the changed files that aren't Python, and that no case read
    coverage_floor: float | None = None

    @property
    def is_coverage_known(self) -> bool:
        """Whether `coverage` means anything. A case that broke off may have run more lines."""
        ended_well = (Status.PASS, Status.REMOVED)
        for result in self.cases:
            if result.verdict is Verdict.ERROR and not result.results:
                return False
            if result.verdict is Verdict.FAIL and result.status not in ended_well:
                return False
        return self.complete and self.coverage is not None

    @property
    def is_unchecked(self) -> bool:
        """Whether the change edits code, and none of that ran while results were compared."""
        parts = [part for part in (self.coverage, self.removals) if part and part.changed]
        return self.is_coverage_known and bool(parts) and not any(part.ran for part in parts)

    @property
    def blocking(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.blocking]
