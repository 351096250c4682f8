"""What every task gets: the worker's job, its channel to the controller, and its trial."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...protocol import Job, Message, Task, artifact_folder
from ...records import ModelCase
from ...system.processes import peak_resident_bytes
from .. import backends, devices
from ..model.copies import Copy
from ..model.factories import find_factory
from ..model.randomness import seed_all
from ..process.built import install_built_finders
from ..process.channel import Channel
from ..process.sources import SourceGuard
from ..process.usage import Tracker
from .trial import Trial


@dataclass
class Assignment:
    """`hardware` and `factory` are opened on first use, so that their errors are the task's."""

    job: Job
    case: ModelCase
    channel: Channel
    trial: Trial  # holds what has been measured so far, and any failure
    guard: SourceGuard | None  # with a base, makes each side import its own tree's code
    tracker: Tracker  # notes what the worker imports, reads and starts

    @classmethod
    def start(cls, job: Job, channel: Channel) -> "Assignment":
        """Installs the guard and the tracker, which must come before any of the user's code."""
        is_first_worker = job.task in (Task.CHECK, Task.COUNT)
        has_base = job.sources is not None
        trial = Trial(
            job.case,
            checked=job.task is Task.CHECK,
            announce=lambda stage: channel.send(Message(stage=stage)),
            fingerprinted=is_first_worker and has_base,
            has_backward=job.has_backward,
        )
        install_built_finders()
        guard = SourceGuard.install(job.sources) if job.sources else None
        tracker = Tracker.install()
        return cls(job, job.case, channel, trial, guard, tracker)

    @functools.cached_property
    def hardware(self) -> devices.Hardware:
        return devices.open_device(self.case.device)

    @functools.cached_property
    def factory(self) -> Callable[..., Any]:
        """Imports and returns the user's function that builds the model and its samples."""
        seed_all()  # for what a module draws as it is imported
        return find_factory(self.case)

    def find_backend(self) -> Callable[[Copy, ModelCase], backends.Candidate]:
        """Returns the case's backend, set to keep an exported model in this job's folder."""
        backend_class = backends.find(self.case)
        return functools.partial(backend_class, folder=artifact_folder(self.job.cache))

    def report(self) -> None:
        """Sends the controller the measurement so far, and what this worker has used."""
        usage = self.tracker.usage(with_modules=self.job.task is Task.TRACE)
        if self.guard:
            usage = self.guard.checked(usage)
        message = Message(
            measurement=self.trial.measurement, usage=usage, peak_resident=peak_resident_bytes()
        )
        self.channel.send(message)
