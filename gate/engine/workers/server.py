"""The controller's end of the fork servers."""

import socket
import subprocess
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...protocol import Job, Notice, Request, Usage, connection
from ...records import Device, Failure, Status
from ..machine import MachineLock
from .environment import variables_for
from .logs import tail
from .trees import kill_tree

_BOOT_SCRIPT = Path(__file__).resolve().parents[2] / "worker/process/boot.py"
_START_SECONDS = 600
_POLL_SECONDS = 0.2
_NOTICE_SECONDS = 5
_MAX_LIBRARY_SERVERS = 4
_WORTH_PRELOADING = 30  # modules
# A library may ask whether there is a card as it is imported, which would start the driver.
_NO_DRIVER = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}


class ServerUnavailable(Exception):
    """The device's Python can't start workers."""

    def __init__(self, cause: str, status: Status = Status.UNAVAILABLE) -> None:
        self.failure = Failure(status, cause.rstrip("."))


class Started(NamedTuple):
    pid: int
    lifeline: socket.socket  # to its supervisor. Closing it ends the worker
    has_libraries: bool = False


class _Line:
    """To a server. Requests queue up on it, so several cases can wait at once."""

    def __init__(self, machine: MachineLock) -> None:
        self.ours, self.theirs = socket.socketpair()
        self.ours.settimeout(_POLL_SECONDS)
        self._machine = machine

    def send(self, request: Request, descriptors: Sequence[int]) -> None:
        def check() -> None:
            self._machine.check()
            if time.monotonic() > deadline:
                self.ours.close()  # half a request would garble the next
                raise TimeoutError

        deadline = time.monotonic() + _START_SECONDS
        with suppress(OSError):  # which then shows as a worker that doesn't start
            connection.send(self.ours, request, descriptors, check)

    def start_library_server(self, job: Job, libraries: tuple[str, ...]) -> "_Line":
        with (line := _Line(self._machine)).theirs as theirs:
            self.send(Request(job, libraries), [theirs.fileno()])
        return line

    def start_worker(self, job: Job, descriptors: Sequence[int]) -> Started | None:
        lifeline, theirs = socket.socketpair()
        lifeline.settimeout(_NOTICE_SECONDS)
        with theirs:
            self.send(Request(job), [theirs.fileno(), *descriptors])
        deadline = time.monotonic() + _START_SECONDS
        with suppress(EOFError, OSError), self._machine.starting():
            while time.monotonic() < deadline:
                if self._machine.wait([lifeline.fileno()], _POLL_SECONDS):
                    return Started(next_notice(lifeline).pid or 0, lifeline)
        lifeline.close()
        return None


class _Server:
    def __init__(self, python: str, device: Device, machine: MachineLock) -> None:
        self.line = _Line(machine)
        self.has_served = False
        self._common: tuple[frozenset[str], _Line] | None = None
        variables = variables_for(device.threads) | (_NO_DRIVER if device.name == "cuda" else {})
        self.output = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            with self.line.theirs as theirs:
                self.process = subprocess.Popen(
                    [python, str(_BOOT_SCRIPT), str(theirs.fileno())],
                    stdin=subprocess.DEVNULL,
                    stdout=self.output,
                    stderr=self.output,
                    env=variables,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # Ctrl-C reaches the controller alone
                )
        except OSError as error:
            cause = f"can't start {python}: {error.strerror}. Check the device's `python` key"
            raise ServerUnavailable(cause) from error

    def nearest(
        self, job: Job, libraries: tuple[str, ...], others: Iterable[tuple[str, ...]]
    ) -> _Line:
        """A server that has many of these libraries and no more, if `others` need them too."""
        has, line = frozenset[str](), self.line
        if self._common and self._common[0].issubset(libraries):
            has, line = self._common
        shared = max(map(frozenset(libraries).intersection, others), key=len, default=has)
        if len(shared) >= len(has) + _WORTH_PRELOADING:
            line = line.start_library_server(job, tuple(filter(shared.__contains__, libraries)))
            self._end_common()
            self._common = shared, line
        return line

    def _end_common(self) -> None:
        if self._common:
            self._common[1].ours.close()

    def close(self) -> None:
        self._end_common()
        self.line.ours.close()
        kill_tree(self.process.pid)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_NOTICE_SECONDS)
        self.output.close()


class ForkServers:
    """One for each Python, device and number of threads, started when first needed.

    Cases of one family, which share a factory, get a library server: a fork of it that
    has imported the libraries which the first of them needed. What several families need is
    imported by a server in between.
    """

    def __init__(self, machine: MachineLock) -> None:
        self.machine = machine
        self._servers: dict[tuple[str, int, str], _Server] = {}
        self._unavailable: dict[str, ServerUnavailable] = {}
        self._libraries: dict[tuple[str, str], tuple[str, ...]] = {}  # empty for "none"
        self._library_servers: dict[tuple[str, str], _Line] = {}  # the least recently used first

    def start_worker(self, python: str, family: str, job: Job, channel: int, log: int) -> Started:
        server = self._server(python, job)
        if preloaded := self._library_server((python, family), server, job):
            if started := preloaded.start_worker(job, [channel, log]):
                return started._replace(has_libraries=True)
            self._libraries[python, family] = ()
        if started := server.line.start_worker(job, [channel, log]):
            server.has_served = True
            return started
        last_words = tail(server.output).splitlines() or [f"{python} did not answer"]
        with suppress(subprocess.TimeoutExpired):
            server.process.wait(_POLL_SECONDS * 10)
        # Only its own refusal makes a Python absent: a crash is never grounds for a skip.
        if server.has_served or (server.process.returncode or -1) < 0:
            kill_tree(server.process.pid)
            cause = f"the process that starts workers crashed: {last_words[-1]}"
            raise ServerUnavailable(cause, Status.FAIL_TO_RUN)
        raise self._unavailable.setdefault(python, ServerUnavailable(last_words[-1]))

    def learn(self, python: str, family: str, job: Job, usage: Usage) -> None:
        contested = job.sources.packages if job.sources else {}  # each side needs its own
        libraries = tuple(n for n in usage.libraries if n.partition(".")[0] not in contested)
        # A library may read a variable as it is imported, so the project's code must come first.
        if usage.sets_variables or not job.case.device.may_fork:
            self._libraries[python, family] = ()
        elif len(libraries) >= _WORTH_PRELOADING:
            self._libraries.setdefault((python, family), libraries)

    def close(self) -> None:
        for preloaded in self._library_servers.values():
            preloaded.ours.close()
        for server in self._servers.values():
            server.close()

    def _server(self, python: str, job: Job) -> _Server:
        device = job.case.device
        key = python, device.threads, device.name  # importing XLA changes torch's settings
        if python in self._unavailable:
            raise self._unavailable[python]
        if key not in self._servers or self._servers[key].process.poll() is not None:
            self._servers[key] = _Server(python, device, self.machine)
        return self._servers[key]

    def _library_server(self, key: tuple[str, str], server: _Server, job: Job) -> _Line | None:
        if not (libraries := self._libraries.get(key)):
            return None
        if not (preloaded := self._library_servers.pop(key, None)):
            others = (names for family, names in self._libraries.items() if family != key)
            preloaded = server.nearest(job, libraries, others).start_library_server(job, libraries)
        self._library_servers[key] = preloaded
        if len(self._library_servers) > _MAX_LIBRARY_SERVERS:
            self._library_servers.pop(next(iter(self._library_servers))).ours.close()
        return preloaded


def next_notice(lifeline: socket.socket) -> Notice:
    return connection.receive(lifeline, Notice)[0]
