"""All that it takes to start a worker."""

import shutil
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import IO

from ...errors import GateError, NoEvidenceError
from ...protocol import Job, Stage
from ...records import Description, Measurement
from ...repo.installed import SourceTree
from ..provenance import Tree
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

    @property
    def tree(self) -> Tree:
        return Tree(self.job.folder, self.job.cache, self.job.sources, self.code)

    def doing(self, **changes: object) -> "Launch":
        return replace(self, job=replace(self.job, **changes))  # type: ignore[arg-type]

    def start(self) -> Worker:
        return Worker.start(self.servers, self.python, self.family, self.job, self.log.fileno())

    def start_early(self) -> Worker | None:
        """A worker that gives way if memory runs short."""
        with suppress(ServerUnavailable):
            (worker := self.start()).may_yield = True
            return worker
        return None

    def prepare(
        self, started: Worker | None = None, beside: Worker | None = None
    ) -> tuple[Worker | None, Report]:
        """The worker, if it now waits for orders. The one `beside` it is watched meanwhile."""
        if started and started.has_yielded:
            started.close()
            started = None
        with ExitStack() as stack:
            try:
                worker = stack.enter_context(started or self.start())
            except ServerUnavailable as error:
                return None, Report(Measurement(failure=error.failure))
            report = worker.prepare(beside)
            if report.usage:
                self.servers.learn(self.python, self.family, self.job, report.usage)
            failure = report.measurement.failure
            if failure and failure.stage == Stage.BACKWARD and self.job.has_backward:
                stack.close()  # that pass is ours, so its crash is not the model's
                return self.doing(has_backward=False).prepare(beside=beside)
            if not (report.usage and report.usage.sets_variables and worker.has_libraries):
                if worker.is_waiting:
                    stack.pop_all()
                return worker if worker.is_waiting else None, report
        # The variables came too late for its libraries.
        for folder in filter(None, (self.job.cache, self.job.shared_cache)):
            shutil.rmtree(folder, ignore_errors=True)
        return self.prepare(beside=beside)

    def run(self) -> Report:
        worker, report = self.prepare()
        if worker:
            worker.close()
        return report

    def describe(self, problem: str, error: type[GateError] = NoEvidenceError) -> Description:
        """For the tasks that answer with a description."""
        report = self.run()
        if not report.description:
            failure = report.measurement.failure
            raise error(f"{problem}: {failure and failure.cause}.")
        return report.description
