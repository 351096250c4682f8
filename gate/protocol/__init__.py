"""What the controller and its workers say to each other, always as JSON."""

from dataclasses import dataclass, field
from pathlib import Path

from ..records import Description, Environment, Measurement, ModelCase, ResultsChange, Status, Word
from ..system.files import slug


def new_outputs_name(case_id: str) -> str:
    """Where in `--out` a worker leaves eager's outputs, for `accept` to store."""
    return f"outputs/{slug(case_id)}.npz"


def artifact_folder(cache: str) -> Path:
    """Where a case's first worker leaves the exported model, for later ones and for the user."""
    return Path(cache, "artifact")


def built_kernels(cache: Path) -> list[Path]:
    """Relative to a compile cache."""
    return [kernel.relative_to(cache) for kernel in cache.glob("??/*.so")]


class Task(Word):
    PROBE = "probe"  # only finds out whether the device and backend are there
    DESCRIBE = "describe"  # finds inputs that a model takes
    LIST_SUBMODULES = "list submodules"  # those that run. It saves their inputs in `out`
    PROFILE = "profile"  # profiles both sides, and leaves their traces in `out`
    TRACE = "trace"  # runs the model in eager, to see which files that takes
    CHECK = "check"  # a case's first process: compares and counts both sides, then takes orders
    COUNT = "count"  # the base's first process: counts, then takes orders
    TIME = "time"  # only warms up, then takes orders
    LOAD = "load"  # only loads the model
    RECORD = "record"  # the base leaves its weights, inputs and results in `exchange`
    COMPARE = "compare"  # this tree compares itself with those

    @property
    def uses_backend(self) -> bool:
        return self in (Task.PROFILE, Task.CHECK, Task.COUNT, Task.TIME)


@dataclass(frozen=True)
class Sources:
    """Where a duel's side must take the project's code from."""

    tree: str  # this side's
    head: str  # the user's own, which an editable install points at
    changed: tuple[str, ...]  # the files in which the two differ
    packages: dict[str, str]  # the top-level modules that hold those files, with their paths


@dataclass(frozen=True)
class Job:
    """One process's work."""

    task: Task
    case: ModelCase
    folder: str
    cache: str
    out: str
    stored_outputs: str | None = None  # where the accepted ones would be
    sources: Sources | None = None
    pauses: str | None = None  # a file with the seconds for which workers have been frozen
    kernels: str | None = None  # a folder that outlives the run
    shared_cache: str | None = None  # in place of `cache`, where that is provably safe
    times_eager: bool = True
    exchange: str = ""  # a folder for what the base hands to this tree
    has_same_weights: bool = False  # and inputs, on both sides, so that none need be handed over
    has_backward: bool = True  # False once that pass has crashed
    has_first_signature: bool = False  # the baseline holds an acceptance in the first form
    card: str | None = None  # the visible accelerators, with the one that is its own first


@dataclass(frozen=True)
class Request:
    """To a fork server: for a worker, or with `imports` for another server that has those."""

    job: Job
    imports: tuple[str, ...] = ()


@dataclass(frozen=True)
class Usage:
    """What a worker used."""

    libraries: tuple[str, ...]  # the installed modules that it imported, in order
    sets_variables: bool  # whether the project's code changed the environment
    packages: dict[str, str] = field(default_factory=dict)  # each top-level module's place
    files: tuple[str, ...] = ()  # that it read, apart from installed ones
    listed: tuple[str, ...] = ()  # the folders that it looked through
    modules: tuple[str, ...] = ()  # only filled in by a trace
    starts_programs: bool = False
    foreign: str | None = None  # a changed file that the base read from the working tree


@dataclass(frozen=True)
class Notice:
    """From a supervisor: its worker's `pid` once it starts, its `exit_code` once it is gone."""

    pid: int | None = None
    exit_code: int | None = None


class Stage(Word):
    START = "starting torch"
    LOAD = "loading the model"
    REFERENCE = "running the eager reference"
    BACKWARD = "running a backward pass to compare with the base's"
    CANDIDATE = "running the candidate"
    MEASURE = "measuring"
    TIME = "timing"
    SCORE = "scoring"

    @property
    def failure_status(self) -> Status:
        """The status of a case that raises or dies at this stage."""
        return {
            Stage.START: Status.UNAVAILABLE,
            Stage.LOAD: Status.MODEL_FAIL_TO_LOAD,
            Stage.REFERENCE: Status.EAGER_FAIL_TO_RUN,
        }.get(self, Status.FAIL_TO_RUN)


class Action(Word):
    WARM_UP = "warm up"  # answers with a rough block
    TIME = "time"
    TIME_EACH = "time each"  # answers with a block for each iteration
    FORK = "fork"  # after so many iterations. The fork gets the descriptor that comes along
    SCORE = "score"  # so many examples. With `is_eager`, in eager too
    END = "end"


@dataclass(frozen=True)
class Order:
    """To a worker that is ready."""

    action: Action
    iterations: int = 0
    is_eager: bool = False
    first_batch: int = 0


Block = dict[str, float]  # seconds per iteration: of the whole under "", and of further series


@dataclass(frozen=True)
class Reply:
    """A worker's first says that it is ready, and each later one answers an order."""

    blocks: tuple[dict[str, float], ...] = ()
    can_fork: bool = False
    pid: int = 0  # of the fork
    scores: tuple[float, ...] = ()
    eager_scores: tuple[float, ...] = ()
    batches: tuple[str, ...] = ()  # a digest of each that was scored
    is_final: bool = False  # there are no more


@dataclass(frozen=True)
class Message:
    """One line from a worker. Stages let the controller explain a sudden death."""

    stage: Stage | None = None
    environment: Environment | None = None
    measurement: Measurement | None = None
    peak_resident: int | None = None  # bytes
    usage: Usage | None = None
    description: Description | None = None
    change: ResultsChange | None = None
    reply: Reply | None = None
