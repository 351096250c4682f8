"""What the controller and a training script's Pythons say about optimizer steps.

One run *leads*: it leaves its weights and gradients on disk. Another *follows*: it measures how far
its own are from those, and then takes them over, so that no rounding grows from step to step.
"""

from dataclasses import dataclass, field

from ..records import Word


@dataclass(frozen=True)
class Stepping:
    """What to do at a script's optimizer steps."""

    limit: int | None = None  # after which step to stop it
    # Where a run is resumed: the number of its last step so far, and its calls of all optimizers.
    steps_before: int = 0
    calls_before: int = 0
    room: int = 0  # how many bytes of tensors it may leave for a follower
    leader: str = ""  # the folder of the pass to follow
    perturbs: bool = False  # moves each weight by a rounding error, to see how far that carries
    has_dropout: bool = True
    isolates_evaluation: bool = True  # its draws then don't shift the batches after it
    by_recipe: bool = False  # only builds the model, with draws that don't depend on their order


class Tensors(Word):
    """The kinds of tensor that a step has, in the order of cause and effect."""

    WEIGHTS = "weights"  # as the step finds them
    GRADIENTS = "gradients"
    UPDATED = "updated"  # the weights after it
    COPIES = "copies"  # buffers, and weights that no optimizer trains
    EVALUATED = "evaluated"  # the outputs of calls without gradients since the step before


@dataclass(frozen=True)
class Reading:
    """One tensor at one step. All sizes are root mean squares."""

    checksum: str  # with its dtype and shape
    size: float = 0.0  # of its values, or of their move where the move is what counts
    # These are set where it differs from the leader's, and the leader left its values.
    error: float | None = None  # for a weight, beyond the rounding of its elements
    leader_size: float = 0.0

    @property
    def form(self) -> str:
        return self.checksum.rpartition(" ")[0]


@dataclass(frozen=True)
class Step:
    """One call of an optimizer's `step` on one rank, with all that led to it."""

    number: int
    position: int  # among the calls of all optimizers, from 0
    rank: int
    optimizer: str = ""  # its class. Empty for what the script did after its last step
    batches: tuple[str, ...] = ()  # a checksum of the inputs of each forward pass
    examples: tuple[str, ...] = ()  # a checksum of each row of those
    loss: float | None = None
    gradient_norm: float | None = None
    dtype: str = ""  # the coarsest that it computed in
    is_flattened: bool = False  # each rank has only a piece of all weights together
    # The optimizer's parameter groups: each one's settings, and for each parameter its group.
    settings: tuple[dict[str, str], ...] = ()
    groups: dict[str, int] = field(default_factory=dict)
    readings: dict[str, dict[str, Reading]] = field(default_factory=dict)  # by `Tensors`, by name


@dataclass(frozen=True)
class StepTimes:
    """What one process took, in a run that recorded nothing."""

    peak_bytes: int
    step_seconds: float = 0.0  # the mean, after the first step
    waiting_seconds: float = 0.0  # for data, within that
