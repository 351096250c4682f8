"""What two training runs can differ in, and how a message tells the two apart."""

from dataclasses import dataclass

from ...records import Word


class Topic(Word):
    """In the order of cause and effect."""

    PARAMETERS = "the parameters"
    TRAINED = "which parameters train"
    INITIAL = "the initial weights"
    WEIGHTS = "the weights between two steps"
    EXAMPLES = "the examples"
    BATCHES = "the batches"
    MODE = "the modules' modes"
    DRAWS = "the random numbers"
    PRECISION = "the precision"
    LOSS = "the loss"
    GRADIENTS = "the gradients"
    SETTINGS = "the optimizer's settings"
    UPDATE = "the update"
    COPIES = "buffers and averaged copies"
    EVALUATION = "the evaluation"
    LENGTH = "the number of steps"


@dataclass(frozen=True)
class Difference:
    topic: Topic
    summary: str
    detail: str = ""
    size: float | None = None
    allowed: float | None = None
    step: int | None = None
    is_certain: bool = False  # no rounding could explain it, so no noise needs measuring


@dataclass(frozen=True)
class Words:
    there: str  # what follows the other run's value, such as "on the base"

    def contrast(self, own: object, other: object) -> str:
        return f"{own}, but {other} {self.there}"
