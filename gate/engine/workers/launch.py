"""All that it takes to start a worker."""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import IO

from ...protocol import Job
from ...records import Measurement
from .server import ForkServers, ServerUnavailable
from .worker import Report, Worker

# From the top-level modules that a worker imported, any that is an old copy of its tree's.
StaleCopy = Callable[[Mapping[str, str]], str | None]


@dataclass(frozen=True)
class Launch:
    servers: ForkServers
    python: str
    job: Job
    log: IO[bytes]
    family: str = ""
    stale_copy: StaleCopy = lambda packages: None

    def doing(self, **changes: object) -> "Launch":
        return replace(self, job=replace(self.job, **changes))  # type: ignore[arg-type]

    def start(self) -> Worker:
        return Worker(self.servers, self.python, self.family, self.job, self.log.fileno())

    def run(self) -> Report:
        try:
            with self.start() as worker:
                report = worker.run_to_end()
        except ServerUnavailable as error:
            return Report(Measurement(failure=error.failure))
        if not report.usage:
            return report
        self.servers.learn(self.python, self.family, self.job, report.usage)
        if report.usage.sets_variables and worker.has_libraries:  # too late for its libraries
            shutil.rmtree(self.job.cache, ignore_errors=True)
            return self.run()
        return report
