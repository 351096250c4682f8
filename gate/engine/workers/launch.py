"""All that it takes to start a worker."""

import shutil
from dataclasses import dataclass, replace
from typing import IO

from ...errors import GateError, NoEvidenceError
from ...protocol import Job
from ...records import Description, Measurement
from ...repo.installed import SourceTree
from .server import ForkServers, ServerUnavailable
from .worker import Report, Worker


@dataclass(frozen=True)
class Launch:
    servers: ForkServers
    python: str
    job: Job
    log: IO[bytes]
    family: str = ""
    code: SourceTree | None = None  # what it must run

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

    def describe(self, problem: str, error: type[GateError] = NoEvidenceError) -> Description:
        """For the tasks that answer with a description."""
        report = self.run()
        if not report.description:
            failure = report.measurement.failure
            raise error(f"{problem}: {failure and failure.cause}.")
        return report.description
