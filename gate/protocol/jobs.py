"""The work that a worker process is started for, and the places of the files that it leaves.

*This tree* is the user's working tree, and *the base* is the commit that it is compared with.
"""

from dataclasses import dataclass, field
from pathlib import Path

from ..records import Gap, ModelCase, Word
from ..system.files import slug


class Task(Word):
    PROBE = "probe"  # only finds out whether the device and backend are there
    DESCRIBE = "describe"  # finds inputs that a model takes
    LIST_SUBMODULES = "list submodules"  # those that run. It saves their inputs in `out`
    PROFILE = "profile"  # profiles eager and the backend, and leaves their traces in `out`
    TRACE = "trace"  # runs the model in eager, to see which files that takes
    CHECK = "check"  # a case's first process: compares the backend with eager, then takes orders
    COUNT = "count"  # the base's first process: counts metrics, then takes orders
    TIME = "time"  # only warms up, then takes orders
    LOAD = "load"  # only loads the model
    RECORD = "record"  # the base leaves its weights, inputs and results in `exchange`
    COMPARE = "compare"  # this tree compares itself with those

    @property
    def uses_backend(self) -> bool:
        return self in (Task.PROFILE, Task.CHECK, Task.COUNT, Task.TIME)


@dataclass(frozen=True)
class Sources:
    """Where a worker must take the project's code from, when there are two trees."""

    tree: str  # the worker's own tree
    head: str  # the user's working tree, which an editable install points at
    changed: tuple[str, ...]  # the files in which the two trees differ
    packages: dict[str, str]  # the top-level modules that hold those files, with their paths
    compiled: tuple[str, ...] = ()  # those of the files that a build compiles, or that steer it
    lacking: dict[str, Gap] = field(default_factory=dict)  # data whose base version can't be had


@dataclass(frozen=True)
class Job:
    """One worker's work."""

    task: Task
    case: ModelCase
    folder: str  # the spec's folder, in which the worker runs
    cache: str  # the worker's scratch folder and compile cache
    out: str  # the folder of `--out`
    stored_outputs: str | None = None  # the file in which accepted outputs would be
    sources: Sources | None = None
    pauses: str | None = None  # a file with the seconds for which workers have been frozen
    kernels: str | None = None  # a folder for compiled kernels that outlives the run
    shared_cache: str | None = None  # both trees' compile cache, where sharing is provably safe
    times_eager: bool = True
    exchange: str = ""  # a folder for what the base hands to this tree
    has_same_weights: bool = False  # both trees have the same weights and inputs: none are handed
    has_backward: bool = True  # False once the backward pass has crashed
    has_first_signature: bool = False  # the baseline holds an acceptance in the first form
    card: str | None = None  # `CUDA_VISIBLE_DEVICES`, with the worker's own card first


def new_outputs_name(case_id: str) -> str:
    """Returns where in `--out` a worker leaves eager's outputs, for `accept` to store."""
    return f"outputs/{slug(case_id)}.npz"


def artifact_folder(cache: str) -> Path:
    """Returns where a case's first worker leaves the exported model, for later workers to load."""
    return Path(cache, "artifact")


def built_kernels(cache: Path) -> list[Path]:
    """Lists the compiled kernels in one of Inductor's caches, by their paths inside it."""
    return [kernel.relative_to(cache) for kernel in cache.glob("??/*.so")]
