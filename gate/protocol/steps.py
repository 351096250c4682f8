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
    command: int = 0  # its index, in an entry with several
    # Where a run is resumed: the number of its last step so far, and its next position.
    steps_before: int = 0
    first_position: int = 0
    room: int = 0  # how many bytes of tensors it may leave for a follower
    leader: str = ""  # the folder of the pass to follow
    perturbs: bool = False  # moves each weight by a rounding error, to see how far that carries
    is_exact: bool = False  # steps on the gradients that float64 gives
    has_dropout: bool = True
    isolates_evaluation: bool = False  # its draws then don't shift the batches after it
    by_recipe: bool = False  # only builds the model, with draws that don't depend on their order


class Tensors(Word):
    """The kinds of tensor that a step has."""

    EVALUATED = "evaluated"  # the outputs of calls without gradients since the step before
    WEIGHTS = "weights"  # as the step finds them
    COPIES = "copies"  # likewise: buffers, averages, and the models that no optimizer trains
    GRADIENTS = "gradients"
    UPDATED = "updated"  # the weights after it


@dataclass(frozen=True)
class Reading:
    """One tensor at one step. All sizes are root mean squares."""

    dtype: str
    shape: tuple[int, ...]
    checksum: str
    size: float = 0.0  # of a gradient
    # These two are set where it differs from the leader's, and the leader left its values.
    error: float | None = None  # for a weight or copy, beyond the rounding of its elements
    scale: float = 0.0  # of the leader's last move of it or, before any, of the leader's values


@dataclass(frozen=True)
class Example:
    """The checksums of one row of a batch."""

    whole: str
    trimmed: str  # without the equal values at its end, which may be padding


@dataclass(frozen=True)
class Step:
    """One rank's forward and backward passes, and the optimizers that then stepped in a row.

    An *ending* has no optimizer. It holds what the script did after its last step.
    """

    number: int  # how often its parameters have been stepped
    position: int  # from 0. Optimizers that take turns, as in a GAN, have several for one number
    rank: int = 0
    command: int = 0
    optimizers: tuple[str, ...] = ()  # their classes
    batches: tuple[str, ...] = ()  # a checksum of the inputs of each forward pass
    examples: tuple[Example, ...] = ()
    generator: str = ""  # a checksum of the state of torch's, before the first forward pass
    draws: bool = False  # a forward pass drew random numbers, as dropout does
    follows_evaluation: bool = False
    in_evaluation_mode: tuple[str, ...] = ()  # the modules with dropout or statistics that are
    dtype: str = "float32"  # the coarsest that it computed in
    has_loss_scale: bool = False
    loss: float | None = None  # the sum of all that it called `backward` on
    has_old_gradients: bool = False  # the first backward pass added to those of an earlier one
    gradient_norm: float | None = None  # None if it isn't finite
    # The optimizers' parameter groups: each one's settings, and for each parameter its group.
    settings: tuple[dict[str, str], ...] = ()
    groups: dict[str, int] = field(default_factory=dict)
    readings: dict[str, dict[str, Reading]] = field(default_factory=dict)  # by `Tensors`, by name
    renamed: dict[str, str] = field(default_factory=dict)  # to the leader's names, used above

    @property
    def is_ending(self) -> bool:
        return not self.optimizers

    def tensors(self, kind: Tensors) -> dict[str, Reading]:
        return self.readings.get(kind, {})


@dataclass(frozen=True)
class StepTimes:
    """What one process took, in a run that recorded nothing."""

    peak_bytes: int
    step_seconds: float = 0.0  # the mean, after the first step
    waiting_seconds: float = 0.0  # for data, within that
