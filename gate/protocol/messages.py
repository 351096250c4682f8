"""The records that travel between the controller and the processes that it starts.

The controller sends a `Request` to a fork server. That forks a *supervisor*, which forks the worker
and reports its start and end in a `Notice` each. The worker sends `Message`s as it goes. Once it is
ready, it answers each of the controller's `Order`s with a `Reply`.
"""

from dataclasses import dataclass, field

from ..records import Description, Environment, Measurement, ResultsChange, Status, Word
from .jobs import Job

# A block is a number of iterations that are timed together. It is reported as seconds per
# iteration: of the whole call under `WHOLE`, and of a workload's further series under their names.
Block = dict[str, float]
WHOLE = ""


@dataclass(frozen=True)
class Request:
    """Asks a fork server for a worker, or with `imports` for a server that has imported those."""

    job: Job
    imports: tuple[str, ...] = ()


@dataclass(frozen=True)
class Notice:
    """Gives a worker's `pid` once it has started, or its `exit_code` once it is gone."""

    pid: int | None = None
    exit_code: int | None = None


@dataclass(frozen=True)
class Usage:
    """The modules and files that a worker used."""

    libraries: tuple[str, ...]  # the installed modules that it imported, in order
    sets_variables: bool  # whether the project's code changed the environment
    packages: dict[str, str] = field(default_factory=dict)  # each top-level module's place
    files: tuple[str, ...] = ()  # the files that it read, apart from installed ones
    listed: tuple[str, ...] = ()  # the folders that it looked through
    modules: tuple[str, ...] = ()  # only filled in by a trace
    starts_programs: bool = False
    foreign: str | None = None  # a changed file that the base read from the working tree


class Stage(Word):
    """What a worker is doing. It announces each stage, so that a sudden death can be explained."""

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
        """Returns the status of a case that raises or dies at this stage."""
        special = {
            Stage.START: Status.UNAVAILABLE,
            Stage.LOAD: Status.MODEL_FAIL_TO_LOAD,
            Stage.REFERENCE: Status.EAGER_FAIL_TO_RUN,
        }
        return special.get(self, Status.FAIL_TO_RUN)


class Action(Word):
    WARM_UP = "warm up"  # answers with one block, as a rough estimate
    TIME = "time"  # answers with one block of `iterations`
    TIME_EACH = "time each"  # answers with a block for each iteration
    FORK = "fork"  # forks after `iterations`. The fork gets the descriptor that comes along
    SCORE = "score"  # scores `iterations` examples. With `is_eager`, in eager too
    END = "end"


@dataclass(frozen=True)
class Order:
    """Tells a worker that is ready what to do next."""

    action: Action
    iterations: int = 0
    is_eager: bool = False
    warms_up: bool = True  # whether a fork runs the model before it is ready
    first_batch: int = 0  # where scoring goes on


@dataclass(frozen=True)
class Reply:
    """A worker's first reply says that it is ready, and each later one answers an order."""

    blocks: tuple[dict[str, float], ...] = ()
    can_fork: bool = False
    pid: int = 0  # of the fork that was ordered
    scores: tuple[float, ...] = ()
    eager_scores: tuple[float, ...] = ()
    batches: tuple[str, ...] = ()  # a digest of each batch that was scored
    is_final: bool = False  # there are no more examples to score


@dataclass(frozen=True)
class Message:
    """One line from a worker. Only the fields that have news are set."""

    stage: Stage | None = None
    environment: Environment | None = None
    measurement: Measurement | None = None
    peak_resident: int | None = None  # bytes
    usage: Usage | None = None
    description: Description | None = None
    change: ResultsChange | None = None
    reply: Reply | None = None
