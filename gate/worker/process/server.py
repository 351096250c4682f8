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
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import torch

from ...protocol import Job, Notice, Request, connection
from ...records import Device, codec
from ...system import processes
from ...system.files import write_text
from ..tasks import perform, preload
from .channel import Channel
from .clock import PAUSES
from .forking import count_threads, fork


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
    gc.freeze()
    gc.enable()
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
        threads = count_threads()
        for name in request.imports:
            with suppress(ImportError):  # some modules only exist under an alias
                importlib.import_module(name)
        contested = request.job.sources.packages if request.job.sources else ()
        if count_threads() == threads and not any(map(sys.modules.__contains__, contested)):
            serve(descriptor)

    preload(request.job)
    fork(preloaded)


def _start_supervisor(
    request: Request, controller: socket.socket, lifeline: int, channel: int, log: int
) -> None:
    job = request.job
    preload(job)

    def supervise() -> None:
        controller.close()
        _supervise(job, socket.socket(fileno=lifeline), channel, log)

    fork(supervise)


def _supervise(job: Job, lifeline: socket.socket, channel: int, log: int) -> None:
    """Sleeps throughout, so that it takes no time from the worker."""

    def work() -> None:
        lifeline.close()
        _isolate(job, log)
        if not _has_survived_the_fork(job.case.device):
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
    pid = fork(work)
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


def _has_survived_the_fork(device: Device) -> bool:
    """CUDA does, unless something has started its driver in the server."""
    if device.name != "cuda":
        return device.may_fork
    os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)
    try:
        torch.cuda.init()
        torch.empty(1, device="cuda")
    except Exception:
        return False
    return True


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
    if job.card is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = job.card
    if job.pauses:
        os.environ[PAUSES] = job.pauses


def _show_stack_on_signals() -> None:
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGUSR1, all_threads=False)  # sent before a kill, to show where
