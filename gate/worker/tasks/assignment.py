"""A job, with what every task needs for it."""

import functools
from collections.abc import Callable
from typing import Any

from ...protocol import Job, Message, Task, artifact_folder
from ...system.processes import peak_resident_bytes
from .. import backends, devices
from ..model.factories import find_factory
from ..model.randomness import seed_all
from ..process.channel import Channel
from ..process.sources import SourceGuard
from ..process.usage import Tracker
from .trial import Build, Trial


class Assignment:
    def __init__(self, job: Job, channel: Channel) -> None:
        self.job, self.case, self.channel = job, job.case, channel
        is_first = job.task in (Task.CHECK, Task.COUNT) and job.sources is not None
        self.trial = Trial(
            job.case, job.task is Task.CHECK, lambda stage: self.send(stage=stage), is_first
        )
        self.trial.has_backward = job.has_backward
        self.guard = SourceGuard.install(job.sources) if job.sources else None
        self.tracker = Tracker.install()

    def send(self, **news: Any) -> None:
        self.channel.send(Message(**news))

    def report(self) -> None:
        usage = self.tracker.usage(with_modules=self.job.task is Task.TRACE)
        self.send(
            measurement=self.trial.measurement,
            usage=self.guard.checked(usage) if self.guard else usage,
            peak_resident=peak_resident_bytes(),
        )

    @functools.cached_property
    def hardware(self) -> devices.Hardware:
        return devices.open_device(self.case.device)

    @functools.cached_property
    def factory(self) -> Callable[..., Any]:
        seed_all()  # for what a module draws as it is imported
        return find_factory(self.case)

    @property
    def backend(self) -> Build:
        return functools.partial(backends.find(self.case), folder=artifact_folder(self.job.cache))
