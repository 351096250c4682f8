"""All that it takes to start a worker, and the retries when a start went wrong by our own doing.

`run` and `describe` are for synchronous callers. Coroutines await the other methods.
"""

import shutil
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import IO, NamedTuple

from ...errors import GateError, NoEvidenceError
from ...protocol import Job, Stage, Task
from ...records import Description, Measurement
from ...repo.installed import SourceTree
from ..provenance import Tree
from .server import ForkServers, ServerUnavailable
from .worker import Report, Worker


class Prepared(NamedTuple):
    worker: Worker | None  # only if it now waits for orders. The caller must close it
    report: Report


@dataclass(frozen=True)
class Launch:
    servers: ForkServers
    python: str
    job: Job
    log: IO[bytes]
    family: str = ""  # launches of one family need the same libraries, which are imported once
    code: SourceTree | None = None  # the code that the worker must run

    @property
    def tree(self) -> Tree:
        return Tree(self.job.folder, self.job.cache, self.job.sources, self.code)

    def with_job(self, job: Job) -> "Launch":
        return replace(self, job=job)

    def doing(self, task: Task) -> "Launch":
        """Returns the same launch with another task."""
        return self.with_job(replace(self.job, task=task))

    def run(self) -> Report:
        """Runs the job to its end."""
        return self.servers.machine.run(self.run_async())

    def describe(self, problem: str, error: type[GateError] = NoEvidenceError) -> Description:
        """Runs a job that answers with a description, or raises `error` with the `problem`."""
        report = self.run()
        if report.description:
            return report.description
        failure = report.measurement.failure
        cause = failure.cause if failure else None
        raise error(f"{problem}: {cause}.")

    async def run_async(self) -> Report:
        worker, report = await self.prepare()
        if worker:
            worker.close()
        return report

    async def start(self) -> Worker:
        """Starts a worker without waiting for its work, or raises `ServerUnavailable`."""
        log = self.log.fileno()
        return await Worker.start(self.servers, self.python, self.family, self.job, log)

    async def start_early(self) -> Worker | None:
        """Starts a worker that isn't needed yet, and that is killed if memory gets tight."""
        try:
            worker = await self.start()
        except ServerUnavailable:
            return None
        worker.may_yield = True
        return worker

    async def prepare(self, early: Worker | None = None, beside: Worker | None = None) -> Prepared:
        """Waits until a new worker, or the `early` one, is ready for orders or has ended.

        The limits of the worker `beside` it are enforced meanwhile.
        """
        if early and early.has_yielded:
            early.close()
            early = None
        try:
            worker = early or await self.start()
        except ServerUnavailable as error:
            return Prepared(None, Report(Measurement(failure=error.failure)))

        with ExitStack() as cleanup:
            cleanup.enter_context(worker)
            report = await worker.prepare(beside)
            if report.usage:
                self.servers.learn(self.python, self.family, self.job, report.usage)
            if self._has_failed_in_backward(report):
                # That pass is torchgate's own addition, so its crash is not the model's.
                retry = self.with_job(replace(self.job, has_backward=False))
                stale_caches: list[str | None] = []
            elif report.usage and report.usage.sets_variables and worker.has_libraries:
                # Its libraries were imported before it set the variables that they may read. The
                # servers have just learned that, so the next worker will import its own.
                retry = self
                stale_caches = [self.job.cache, self.job.shared_cache]
            elif worker.is_waiting:
                cleanup.pop_all()
                return Prepared(worker, report)
            else:
                return Prepared(None, report)

        for folder in stale_caches:
            if folder:
                shutil.rmtree(folder, ignore_errors=True)
        return await retry.prepare(beside=beside)

    def _has_failed_in_backward(self, report: Report) -> bool:
        failure = report.measurement.failure
        return self.job.has_backward and failure is not None and failure.stage == Stage.BACKWARD
