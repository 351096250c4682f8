"""What every device provides, with the CPU's way of doing it."""

import itertools
import platform
import time
from collections.abc import Callable

import torch
from torch.autograd import profiler

from ...records import Device, Environment
from ...system.host import processor
from ...units import count

Work = Callable[[], object]


class Hardware:
    """The CPU. The class of any other device inherits from it, and overrides what differs."""

    has_own_threads = False  # whether its runtime computes in threads that a fork would not have
    shows_aliasing = True  # whether one can tell which of its tensors share memory
    kind = ""  # the name of the card, or of the PJRT device

    def __init__(self, settings: Device) -> None:
        self.settings = settings
        self.device = torch.device("cpu")

    @classmethod
    def open(cls, settings: Device) -> "Hardware":
        """Returns the device, ready for use. Raises `CaseFailed` if it is absent."""
        return cls(settings)

    @staticmethod
    def preload() -> None:
        """Imports libraries in the fork server. It must start no thread and touch no device."""

    def describe(self) -> Environment:
        """Returns the machine and the versions on which measurements depend."""
        host = f"{processor()} {torch.backends.cpu.get_cpu_capability()}"
        machine = f"{self.kind} on {host}" if self.kind else host
        threads = count(self.settings.threads, "thread")
        version = str(torch.__version__)
        return Environment(f"{machine} / {threads}", version, platform.python_version(), self.kind)

    def configure(self) -> None:
        """Puts the spec's settings in force, whatever a factory set."""
        torch.set_num_threads(self.settings.threads)

    def step(self) -> None:
        """Marks the end of a call, while its results are alive. A lazy device then computes."""

    def wait(self) -> None:
        """Waits until all that was started has been computed."""

    def seconds(self, work: Work) -> float:
        """Runs the work, and returns how long it took until the device had finished it."""
        self.wait()
        start = time.perf_counter()
        work()
        self.wait()
        return time.perf_counter() - start

    def peak_allocation(self, work: Work) -> int | None:
        """Runs the work, and returns the most bytes that it held at once, or None if unknown."""
        # The profiler sees compiled code too, which uses the same allocator.
        with profiler.profile(profile_memory=True) as profile:
            work()
        assert profile.kineto_results
        events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
        events.sort(key=lambda event: event.start_ns())
        changes = [event.nbytes() for event in events]  # negative where memory is freed
        return max(itertools.accumulate(changes, initial=0))

    def allocated(self) -> int:
        """Returns the bytes in use in the device's own memory."""
        return 0

    def release_memory(self) -> None:
        """Hands back the memory that is cached, for other processes."""

    def compilations(self) -> int | None:
        """Returns how many programs the device has compiled, if it compiles by itself."""
        return None

    def take_fallbacks(self) -> tuple[str, ...] | None:
        """Returns the operators that fell back to the CPU since the last call, if any can."""
        return None
