"""The controller's end of the fork servers, which import torch once and then fork each worker.

Cases that share a factory are a *family*. Once its first worker has shown which libraries it needs,
a family gets a *library server*: a fork of the fork server that has imported them too. What several
families need is imported once, by a *common server* between the two.
"""

import asyncio
import socket
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, NamedTuple

from ...protocol import Job, Notice, Request, Usage, connection
from ...records import Device, Failure, Status
from ..event_loop import wait_readable, wait_writable
from ..machine import Machine
from .environment import variables_for
from .logs import tail
from .trees import kill_tree

_BOOT_SCRIPT = Path(__file__).resolve().parents[2] / "worker/process/boot.py"
_START_SECONDS = 600  # a choice: far more than any import needs, so that only a hang reaches it
_NOTICE_SECONDS = 5  # a choice: the wait for a killed process, during which all cases stand still
_EXIT_SECONDS = 2  # a choice: the wait for the exit code of a server that has stopped answering
_MAX_LIBRARY_SERVERS = 4  # a choice: each saves its family's imports, but holds memory
_WORTH_PRELOADING = 30  # modules. A choice: fewer are too quick to import to be worth a server
# A library may ask whether there is a card as it is imported, which would start the driver.
_NO_DRIVER = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}


class ServerUnavailable(Exception):
    """The device's Python can't start workers."""

    def __init__(self, cause: str, status: Status = Status.UNAVAILABLE) -> None:
        self.failure = Failure(status, cause.rstrip("."))


class Started(NamedTuple):
    """A worker's process."""

    pid: int
    lifeline: socket.socket | None  # to its supervisor, if it has one. Closing it ends the worker
    has_libraries: bool = False  # it was forked from a library server


class _ServerKey(NamedTuple):
    python: str
    threads: int
    device: str  # since importing XLA changes torch's settings


class _Family(NamedTuple):
    python: str
    name: str


class _Line:
    """The socket to a server of any kind. Requests queue up on it, and closing it ends that."""

    def __init__(self, ours: socket.socket) -> None:
        self._socket = ours

    @classmethod
    def open(cls) -> tuple["_Line", socket.socket]:
        """Returns a new line, and the end of it that the server must get."""
        ours, servers_end = socket.socketpair()
        ours.setblocking(False)
        return cls(ours), servers_end

    def close(self) -> None:
        self._socket.close()

    async def request_library_server(self, job: Job, libraries: tuple[str, ...]) -> "_Line":
        line, servers_end = _Line.open()
        with servers_end:
            await self._send(Request(job, libraries), [servers_end.fileno()])
        return line

    async def request_worker(self, job: Job, channel: int, log: int) -> socket.socket:
        """Returns the lifeline, on which the worker's supervisor will announce it."""
        lifeline, supervisors_end = socket.socketpair()
        lifeline.settimeout(_NOTICE_SECONDS)
        with supervisors_end:
            await self._send(Request(job), [supervisors_end.fileno(), channel, log])
        return lifeline

    async def _send(self, request: Request, descriptors: Sequence[int]) -> None:
        """Sends a request. If that fails, it shows later as a worker that doesn't start."""
        data = connection.encode(request)
        deadline = time.monotonic() + _START_SECONDS
        while data:
            try:
                sent = connection.send_some(self._socket, data, descriptors)
            except BlockingIOError:  # the server is busy, and the socket's buffer is full
                seconds_left = deadline - time.monotonic()
                if seconds_left <= 0:
                    self.close()  # half a request would garble the next
                    return
                await wait_writable(self._socket.fileno(), seconds_left)
            except OSError:
                return
            else:
                data = data[sent:]
                descriptors = ()


class _CommonServer(NamedTuple):
    libraries: frozenset[str]
    line: _Line


class _ForkServer:
    def __init__(self, process: subprocess.Popen[bytes], line: _Line, output: IO[bytes]) -> None:
        self.process = process
        self.line = line
        self.output = output
        self.has_served = False
        self._common: _CommonServer | None = None

    @classmethod
    def start(cls, python: str, device: Device) -> "_ForkServer":
        variables = variables_for(device.threads)
        if device.name == "cuda":
            variables |= _NO_DRIVER
        line, servers_end = _Line.open()
        output = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            with servers_end:
                process = subprocess.Popen(
                    [python, str(_BOOT_SCRIPT), str(servers_end.fileno())],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=variables,
                    pass_fds=[servers_end.fileno()],
                    start_new_session=True,  # Ctrl-C reaches the controller alone
                )
        except OSError as error:
            line.close()
            output.close()
            cause = f"can't start {python}: {error.strerror}. Check the device's `python` key"
            raise ServerUnavailable(cause) from error
        return cls(process, line, output)

    async def parent_for(
        self, job: Job, libraries: tuple[str, ...], of_other_families: Sequence[tuple[str, ...]]
    ) -> _Line:
        """Returns the server to fork a library server from, which has no library but these.

        If another family needs many of them too, a new common server imports those first.
        """
        line = self.line
        imported: frozenset[str] = frozenset()
        if self._common and self._common.libraries.issubset(libraries):
            imported, line = self._common
        overlaps = [frozenset(libraries).intersection(other) for other in of_other_families]
        shared = max(overlaps, key=len, default=imported)
        if len(shared) < len(imported) + _WORTH_PRELOADING:
            return line
        in_order = tuple(name for name in libraries if name in shared)
        line = await line.request_library_server(job, in_order)
        self._end_common()
        self._common = _CommonServer(shared, line)
        return line

    def close(self) -> None:
        self._end_common()
        self.line.close()
        kill_tree(self.process.pid)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_NOTICE_SECONDS)
        self.output.close()

    def _end_common(self) -> None:
        if self._common:
            self._common.line.close()


class ForkServers:
    """A fork server for each Python, device and number of threads, started when first needed."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self._servers: dict[_ServerKey, _ForkServer] = {}
        self._unavailable: dict[str, ServerUnavailable] = {}  # by Python
        self._libraries: dict[_Family, tuple[str, ...]] = {}  # empty if it may have no server
        self._library_servers: dict[_Family, _Line] = {}  # the least recently used first
        # Held while a server is chosen and asked, so that requests never mix on a line.
        self._requesting = asyncio.Lock()

    async def start_worker(
        self, python: str, family: str, job: Job, channel: int, log: int
    ) -> Started:
        """Starts a worker that gets the two descriptors, or raises `ServerUnavailable`."""
        key = _Family(python, family)
        with self.machine.waiting_for_server():
            async with self._requesting:
                server = self._fork_server(python, job.case.device)
                library_server = await self._library_server(key, server, job)
                line = library_server or server.line
                lifeline = await line.request_worker(job, channel, log)
            started = await _wait_for_start(lifeline)
            if library_server:
                if started:
                    return started._replace(has_libraries=True)
                self._libraries[key] = ()  # a library server ends if it is not safe to fork
                async with self._requesting:
                    lifeline = await server.line.request_worker(job, channel, log)
                started = await _wait_for_start(lifeline)
        if not started:
            raise self._explain_silence(python, server)
        server.has_served = True
        return started

    def learn(self, python: str, family: str, job: Job, usage: Usage) -> None:
        """Notes which libraries a family's later workers may find imported."""
        key = _Family(python, family)
        # A library may read a variable as it is imported, so the project's code must come first.
        if usage.sets_variables or not job.case.device.may_fork:
            self._libraries[key] = ()
            return
        changed = job.sources.packages if job.sources else {}  # each tree must import its own
        libraries = tuple(name for name in usage.libraries if name.partition(".")[0] not in changed)
        if len(libraries) >= _WORTH_PRELOADING:
            self._libraries.setdefault(key, libraries)

    def close(self) -> None:
        for line in self._library_servers.values():
            line.close()
        for server in self._servers.values():
            server.close()

    def _fork_server(self, python: str, device: Device) -> _ForkServer:
        if python in self._unavailable:
            raise self._unavailable[python]
        key = _ServerKey(python, device.threads, device.name)
        if key not in self._servers or self._servers[key].process.poll() is not None:
            self._servers[key] = _ForkServer.start(python, device)
        return self._servers[key]

    async def _library_server(self, family: _Family, server: _ForkServer, job: Job) -> _Line | None:
        libraries = self._libraries.get(family)
        if not libraries:
            return None
        line = self._library_servers.pop(family, None)
        if not line:
            of_others = [names for other, names in self._libraries.items() if other != family]
            parent = await server.parent_for(job, libraries, of_others)
            line = await parent.request_library_server(job, libraries)
        self._library_servers[family] = line
        if len(self._library_servers) > _MAX_LIBRARY_SERVERS:
            least_recent = next(iter(self._library_servers))
            self._library_servers.pop(least_recent).close()
        return line

    def _explain_silence(self, python: str, server: _ForkServer) -> ServerUnavailable:
        """Returns the error for a fork server that started no worker."""
        output = tail(server.output).splitlines()
        last_words = output[-1] if output else f"{python} did not answer"
        with suppress(subprocess.TimeoutExpired):
            server.process.wait(_EXIT_SECONDS)
        # Only its own refusal makes a Python absent: a crash is never grounds for a skip.
        exit_code = server.process.returncode
        has_refused = not server.has_served and exit_code is not None and exit_code > 0
        if has_refused:
            return self._unavailable.setdefault(python, ServerUnavailable(last_words))
        kill_tree(server.process.pid)
        cause = f"the process that starts workers crashed: {last_words}"
        return ServerUnavailable(cause, Status.FAIL_TO_RUN)


def next_notice(lifeline: socket.socket) -> Notice:
    notice, _ = connection.receive(lifeline, Notice)
    return notice


async def _wait_for_start(lifeline: socket.socket) -> Started | None:
    """Returns the worker that a supervisor announces. Without one, it closes the lifeline."""
    with ExitStack() as on_failure, suppress(EOFError, OSError):
        on_failure.enter_context(lifeline)
        if await wait_readable([lifeline.fileno()], _START_SECONDS):
            pid = next_notice(lifeline).pid or 0
            on_failure.pop_all()
            return Started(pid, lifeline)
    return None
