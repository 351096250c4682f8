"""What the controller and its workers say to each other, always as JSON."""

from dataclasses import dataclass

from .files import slug
from .records import Case, Environment, Measurement, Status, Word


def new_outputs_name(case_id: str) -> str:
    """Where in `--out` a worker leaves eager's outputs, for `accept` to store."""
    return f"outputs/{slug(case_id)}.npz"


@dataclass(frozen=True)
class Job:
    """One process's work. A case's first job checks and counts; the later ones only time."""

    case: Case
    folder: str
    cache: str
    first: bool
    out: str
    stored_outputs: str | None  # where the accepted ones would be


@dataclass(frozen=True)
class Notice:
    """From the fork server: a worker's `pid` once it starts, its `exit_code` once it is gone."""

    pid: int | None = None
    exit_code: int | None = None


class Stage(Word):
    START = "starting torch"
    LOAD = "loading the model"
    REFERENCE = "running the eager reference"
    CANDIDATE = "running the candidate"
    MEASURE = "measuring"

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
    """One line on a worker's pipe. Stages let the controller explain a sudden death."""

    stage: Stage | None = None
    environment: Environment | None = None
    measurement: Measurement | None = None
