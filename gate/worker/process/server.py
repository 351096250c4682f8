"""The fork server: imports torch once, then forks a fresh worker for each job.

It runs no operator and touches no device, since neither threads nor devices survive a fork.
Between it and each worker stands a supervisor, which ends whatever that worker leaves behind.
"""

import faulthandler
import gc
import importlib
import os
import resource
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from ...protocol import Job, Notice, Request, connection
from ...records import codec
from ...system import processes
from ...system.files import write_text
from ..tasks import perform, preload
from .channel import Channel
from .clock import PAUSES


def serve(descriptor: int) -> NoReturn:
    controller = socket.socket(fileno=descriptor)
    with suppress(EOFError, ConnectionError):  # the controller has finished, or was killed
        while True:
            _answer(controller)
    os._exit(0)  # torch's own shutdown takes a second


def work_afresh(job_file: str, channel: int) -> NoReturn:
    _show_stack_on_signals()
    _work(codec.loads(Job, Path(job_file).read_text()), channel)
    os._exit(0)


def _work(job: Job, channel: int) -> None:
    os.set_inheritable(channel, False)
    sys.dont_write_bytecode = True  # the user's tree stays as it is
    perform(job, Channel(socket.socket(fileno=channel)))


def _answer(controller: socket.socket) -> None:
    request, descriptors = connection.receive(controller, Request)
    processes.reap_children()
    (_start_library_server if request.imports else _start_supervisor)(
        request, controller, *descriptors
    )
    for descriptor in descriptors:
        os.close(descriptor)


def _start_library_server(request: Request, controller: socket.socket, descriptor: int) -> None:
    """A further server, which pays for one factory's libraries once. If it can't, it just ends."""

    def preloaded() -> None:
        controller.close()
        threads = _count_threads()
        for name in request.imports:
            with suppress(ImportError):  # some modules only exist under an alias
                importlib.import_module(name)
        contested = request.job.sources.packages if request.job.sources else ()
        if _count_threads() == threads and not any(map(sys.modules.__contains__, contested)):
            serve(descriptor)

    preload(request.job)
    _fork(preloaded)


def _count_threads() -> int:
    return len(list(Path("/proc/self/task").glob("*"))) or threading.active_count()


def _start_supervisor(
    request: Request, controller: socket.socket, lifeline: int, channel: int, log: int
) -> None:
    job = request.job
    preload(job)

    def supervise() -> None:
        controller.close()
        _supervise(job, socket.socket(fileno=lifeline), channel, log)

    _fork(supervise)


def _supervise(job: Job, lifeline: socket.socket, channel: int, log: int) -> None:
    """Sleeps throughout, so that it takes no time from the worker."""

    def work() -> None:
        lifeline.close()
        _isolate(job, log)
        if job.case.device.is_accelerator:  # its driver may not survive a fork, even unused
            os.set_inheritable(channel, True)
            write_text(file := Path(job.cache, f"{os.getpid()}.json"), codec.dumps(job))
            os.execv(sys.executable, [sys.executable, sys.argv[0], str(file), str(channel)])
        _work(job, channel)

    def kill_when_cut_off() -> None:
        with suppress(OSError):
            lifeline.recv(1)
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)

    processes.adopt_orphans()
    pid = _fork(work)
    os.close(channel)
    with suppress(ConnectionError):
        try:
            connection.send(lifeline, Notice(pid=pid))
            threading.Thread(target=kill_when_cut_off, daemon=True).start()
            _, status = os.waitpid(pid, 0)
        finally:
            processes.end_descendants(pid)
        exit_code = os.waitstatus_to_exitcode(status)
        connection.send(lifeline, Notice(exit_code=exit_code))


def _fork(child: Callable[[], None]) -> int:
    gc.freeze()  # or each child's first collection would scan, and so copy, all of torch
    if pid := os.fork():
        return pid
    exit_code = 1
    try:
        child()
        exit_code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(exit_code)  # waits for none of the model's threads or exit handlers


def _isolate(job: Job, log: int) -> None:
    os.setsid()
    processes.volunteer_for_oom_killer()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.dup2(log, sys.stdout.fileno())
    os.dup2(log, sys.stderr.fileno())
    os.close(log)
    _show_stack_on_signals()
    os.chdir(job.folder)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = job.cache
    if job.pauses:
        os.environ[PAUSES] = job.pauses


def _show_stack_on_signals() -> None:
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGUSR1, all_threads=False)  # sent before a kill, to show where
