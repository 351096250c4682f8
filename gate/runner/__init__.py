"""Starts, feeds and ends workers."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import IO

from ..files import access
from ..protocol import Job
from ..records import Case, Device, Failure, Measurement, Status
from .logs import log_name, reset_logs, tail
from .server import ForkServer, ServerUnavailable
from .watch import run_job


class Runner:
    """Measures cases one at a time, so that nothing of ours runs beside a timing."""

    def __init__(self, folder: Path, out: Path) -> None:
        self._folder = folder
        self._out = out
        self._servers: dict[Device, ForkServer] = {}
        self._unavailable: dict[Device, Failure] = {}
        reset_logs(out)

    def measure(
        self, case: Case, stored_outputs: Path | None, wants_more: Callable[[Measurement], bool]
    ) -> Measurement:
        """Runs one worker, then more that only time the case, for as long as they are wanted."""
        name = log_name(case.id)
        with access(self._out / name, "write"):
            log = (self._out / name).open("a+b", buffering=0)
        with (
            log,
            tempfile.TemporaryDirectory("", "torchgate-", ignore_cleanup_errors=True) as cache,
        ):
            stored = str(stored_outputs.absolute()) if stored_outputs else None
            job = Job(case, str(self._folder), cache, True, str(self._out.absolute()), stored)
            measurement = self._run(job, log)
            while not measurement.failure and wants_more(measurement):
                more = self._run(replace(job, first=False), log)
                timings = measurement.timings + more.timings
                measurement = replace(measurement, timings=timings, failure=more.failure)
            failure = measurement.failure
            measurement = replace(measurement, log=name, log_tail=tail(log) if failure else "")
            outcome = f"{failure.status}: {failure.cause}" if failure else Status.PASS
            log.write(f"torchgate: {case.id}: {outcome}\n".encode(errors="backslashreplace"))
        return measurement

    def close(self) -> None:
        for server in self._servers.values():
            server.close()

    def _run(self, job: Job, log: IO[bytes]) -> Measurement:
        if job.case.skip:
            return Measurement(failure=Failure(Status.SKIPPED, job.case.skip))
        device = job.case.device
        if device not in self._unavailable:
            try:
                if device not in self._servers or not self._servers[device].is_alive:
                    self._servers[device] = ForkServer(device, self._folder)
                return run_job(self._servers[device], job, log)
            except ServerUnavailable as error:
                self._unavailable[device] = Failure(Status.UNAVAILABLE, str(error).rstrip("."))
        return Measurement(failure=self._unavailable[device])
