"""What every device provides."""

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
    """The CPU. The others override what they need, and raise CaseFailed if they are absent."""

    has_own_threads = False
    shows_aliasing = True
    kind = ""  # the card, or the PJRT device

    def __init__(self, settings: Device) -> None:
        self.settings = settings
        self.device = torch.device("cpu")

    @staticmethod
    def preload() -> None:
        """Runs in the fork server, so it must start no thread and touch no device."""

    def describe(self) -> Environment:
        host = f"{processor()} {torch.backends.cpu.get_cpu_capability()}"
        machine = f"{self.kind} on {host}" if self.kind else host
        threads = count(self.settings.threads, "thread")
        version = str(torch.__version__)
        return Environment(f"{machine} / {threads}", version, platform.python_version(), self.kind)

    def configure(self) -> None:
        """Puts the spec's settings in force, whatever a factory set."""
        torch.set_num_threads(self.settings.threads)

    def step(self) -> None:
        """Ends a call, whose results are still alive."""

    def wait(self) -> None:
        """Until all that was started has been computed."""

    def seconds(self, work: Work) -> float:
        self.wait()
        start = time.perf_counter()
        work()
        self.wait()
        return time.perf_counter() - start

    def peak_allocation(self, work: Work) -> int | None:
        """The most bytes that the work holds at once. Compiled code uses the same allocator."""
        with profiler.profile(profile_memory=True) as profile:
            work()
        assert profile.kineto_results
        events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
        events.sort(key=lambda event: event.start_ns())
        return max(itertools.accumulate((event.nbytes() for event in events), initial=0))

    def allocated(self) -> int:
        """The bytes in use in the device's own memory."""
        return 0

    def release_memory(self) -> None:
        """Hands back what is cached, for other processes."""

    def compilations(self) -> int | None:
        """How many programs the device has compiled, if it compiles by itself."""
        return None

    def take_fallbacks(self) -> tuple[str, ...] | None:
        """The operators that ran on the CPU instead, since this was last asked."""
        return None
