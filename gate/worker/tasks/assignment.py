"""A job, with what every task needs for it."""

import functools
from collections.abc import Callable
from typing import Any

from ...protocol import Job, Message, Task, artifact_folder
from .. import backends, devices
from ..model.factories import find_factory
from ..process.channel import Channel
from .trial import Build, Trial


class Assignment:
    def __init__(self, job: Job, channel: Channel) -> None:
        self.job, self.case, self.channel = job, job.case, channel
        self.trial = Trial(job.case, job.task is Task.CHECK, lambda stage: self.send(stage=stage))

    def send(self, **news: Any) -> None:
        self.channel.send(Message(**news))

    @functools.cached_property
    def hardware(self) -> devices.Hardware:
        return devices.find(self.case.device)(self.case.device)

    @functools.cached_property
    def factory(self) -> Callable[..., Any]:
        return find_factory(self.case)

    @property
    def backend(self) -> Build:
        return functools.partial(backends.find(self.case), folder=artifact_folder(self.job.cache))
