"""Asks workers a question outside any run, such as whether a backend is there."""

import tempfile
from collections.abc import Generator, Iterable
from contextlib import closing
from pathlib import Path

from ...protocol import Job, Task
from ...records import ModelCase
from ...system.files import scratch_folder
from ..machine import MachineLock
from .environment import python_for
from .launch import Launch
from .server import ForkServers


def probe(
    cases: Iterable[ModelCase], folder: Path, python: str | None, task: Task = Task.PROBE
) -> Generator[Launch, None, None]:
    """A launch for each case, to be run before the next is taken."""
    with (
        scratch_folder() as scratch,
        closing(ForkServers(MachineLock(scratch))) as servers,
        servers.machine.turn(),
        tempfile.TemporaryFile() as log,
    ):
        for case in cases:
            job = Job(task, case, str(folder), cache=str(scratch), out=str(scratch))
            yield Launch(servers, python_for(case.device, folder, python), job, log)
