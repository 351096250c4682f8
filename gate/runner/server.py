"""The controller's end of a fork server."""

import os
import signal
import subprocess
import tempfile
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.reduction import send_handle
from pathlib import Path

import psutil

from .. import codec
from ..protocol import Job, Notice
from ..records import Device
from .environment import python_for, variables_for
from .logs import tail

_BOOT_SCRIPT = Path(__file__).parent.parent / "worker" / "boot.py"
_START_SECONDS = 600
_STOP_SECONDS = 2


class ServerUnavailable(Exception):
    """The device's Python can't start workers. The message says why."""


class ForkServer:
    def __init__(self, device: Device, folder: Path) -> None:
        self._python = python_for(device, folder)
        self.connection, theirs = Pipe()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                [self._python, str(_BOOT_SCRIPT), str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                env=variables_for(device),
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C reaches the controller alone
            )
        except OSError as error:
            cause = f"can't start {self._python}: {error.strerror}. Check the device's `python` key"
            raise ServerUnavailable(cause) from error
        finally:
            theirs.close()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def start_worker(self, job: Job, answers: int, log: int) -> int:
        """The pid of a new worker, which writes to the two descriptors."""
        with suppress(EOFError, OSError):
            self.connection.send_bytes(codec.dumps(job).encode())
            for descriptor in (answers, log):
                send_handle(self.connection, descriptor, self._process.pid)
            if self.connection.poll(_START_SECONDS) and (pid := self.next_notice().pid):
                return pid
        last_words = tail(self._output).splitlines()
        self.close()
        raise ServerUnavailable(last_words[-1] if last_words else f"{self._python} did not answer")

    def next_notice(self) -> Notice:
        return codec.loads(Notice, self.connection.recv_bytes())

    def close(self) -> None:
        self.connection.close()  # the server's cue to end its worker, and then itself
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            kill_tree(self._process.pid)
            self._process.wait()
        self._output.close()


def process_tree(pid: int) -> list[psutil.Process]:
    try:
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    except psutil.Error:
        return []


def kill_tree(leader: int) -> None:
    """Kills a group's leader, its descendants and the rest of its group."""
    for process in process_tree(leader):
        with suppress(psutil.Error):
            process.kill()
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)
