"""Asks workers a question outside any run, such as whether a backend is there."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from ...protocol import Job, Task
from ...records import Case
from ...system.files import scratch_folder
from ..machine import MachineLock
from .environment import python_for
from .launch import Launch
from .server import ForkServers
from .worker import Report


def probe(
    cases: Iterable[Case], folder: Path, python: str | None, task: Task = Task.PROBE
) -> Iterator[tuple[Case, str, Report]]:
    """Each case with its Python, and what that said."""
    with (
        scratch_folder() as scratch,
        closing(ForkServers(MachineLock(scratch))) as servers,
        servers.machine.turn(),
        tempfile.TemporaryFile() as log,
    ):
        for case in cases:
            job = Job(task, case, str(folder), cache=str(scratch), out=str(scratch))
            launch = Launch(servers, python_for(case.device, folder, python), job, log)
            yield case, launch.python, launch.run()
