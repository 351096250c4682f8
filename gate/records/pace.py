"""What a side's iterations are like, which decides how they can be timed."""

from dataclasses import dataclass

# An iteration of so many seconds is *long*. A choice: shorter ones are cheap to repeat, and have
# too few slices for noise to average out.
_LONG_SECONDS = 0.5


@dataclass(frozen=True)
class Pace:
    """What a side's first few iterations after its warm-up showed."""

    seconds: float  # of the fastest, as a rough figure
    # These are only looked for in long iterations.
    reads_clock: bool = False  # the model's own code does
    may_stall: bool = False  # some iterations may do more, or wait longer, than others

    @property
    def is_long(self) -> bool:
        return self.seconds >= _LONG_SECONDS


@dataclass(frozen=True)
class Kernels:
    """The native code that one long iteration ran: torch's operators, and compiled graphs."""

    digest: str  # of their order and their arguments' forms, and of the settings that they run with
    calls: int
    other_seconds: float  # the rest of the iteration: Python, waits and other native code
