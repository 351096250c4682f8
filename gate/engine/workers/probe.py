"""Asks workers a question outside any run, such as whether a backend is there."""

import tempfile
from collections.abc import Generator, Iterable
from contextlib import closing
from pathlib import Path

from ...protocol import Job, Task
from ...records import ModelCase
from ...system.files import scratch_folder
from ..machine import Machine
from .environment import python_for
from .launch import Launch
from .server import ForkServers


def probe(
    cases: Iterable[ModelCase], folder: Path, python: str | None, task: Task = Task.PROBE
) -> Generator[Launch, None, None]:
    """Yields a launch for each case. They only work until the generator ends or is closed."""
    with (
        scratch_folder() as scratch,
        Machine.open(scratch) as machine,
        closing(ForkServers(machine)) as servers,
        tempfile.TemporaryFile() as log,
    ):
        for case in cases:
            job = Job(task, case, str(folder), cache=str(scratch), out=str(scratch))
            yield Launch(servers, python_for(case.device, folder, python), job, log)
