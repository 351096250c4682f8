"""What the controller and its workers say to each other, always as JSON."""

from dataclasses import dataclass, field
from pathlib import Path

from ..records import Case, Description, Environment, Measurement, Status, Word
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
    LIST_SUBMODULES = (
        "list submodules"  # lists the submodules that run, and saves the inputs in `out`
    )
    PROFILE = "profile"  # profiles both sides, and leaves their traces in `out`
    TRACE = "trace"  # runs the model in eager, to see which files that takes
    CHECK = "check"  # a case's first process: compares, counts and times both sides
    COUNT = "count"  # the base's first process
    TIME = "time"  # times both sides again
    DUEL = "duel"  # runs the candidate alone, in blocks, on the controller's orders

    @property
    def uses_backend(self) -> bool:
        return self not in (Task.PROBE, Task.DESCRIBE, Task.LIST_SUBMODULES, Task.TRACE)


@dataclass(frozen=True)
class Sources:
    """Where a duel's side must take the project's code from."""

    tree: str  # this side's
    head: str  # the user's own, which an editable install points at
    changed: tuple[str, ...]  # the files in which the two differ
    packages: dict[str, str]  # the top-level modules that hold those files, with their paths


@dataclass(frozen=True)
class Behaviour:
    """What eager showed of a model, for the workers that run the candidate alone."""

    draws_random_numbers: bool = False
    mutates_inputs: bool = False


@dataclass(frozen=True)
class Job:
    """One process's work."""

    task: Task
    case: Case
    folder: str
    cache: str
    out: str
    stored_outputs: str | None = None  # where the accepted ones would be
    sources: Sources | None = None
    pauses: str | None = None  # a file with the seconds for which workers have been frozen
    kernels: str | None = None  # a folder that outlives the run
    behaviour: Behaviour = Behaviour()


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
    CANDIDATE = "running the candidate"
    MEASURE = "measuring"
    TIME = "timing"

    @property
    def failure_status(self) -> Status:
        """The status of a case that raises or dies at this stage."""
        return {
            Stage.START: Status.UNAVAILABLE,
            Stage.LOAD: Status.MODEL_FAIL_TO_LOAD,
            Stage.REFERENCE: Status.EAGER_FAIL_TO_RUN,
        }.get(self, Status.FAIL_TO_RUN)


@dataclass(frozen=True)
class Message:
    """One line from a worker. Stages let the controller explain a sudden death.

    A line to a worker is a number of iterations to run, or 0 to go on by itself.
    """

    stage: Stage | None = None
    environment: Environment | None = None
    measurement: Measurement | None = None
    peak_resident: int | None = None  # bytes
    usage: Usage | None = None
    description: Description | None = None
    behaviour: Behaviour | None = None
    block: tuple[float, ...] | None = None  # an order's seconds per iteration; empty for "ready"
