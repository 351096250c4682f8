"""The fork server: imports torch once, then forks a fresh worker for each job.

It runs no operator and touches no device, since neither threads nor devices survive a fork.
Between it and each worker stands a *supervisor*, which ends whatever that worker leaves behind.
The controller talks to a supervisor on its *lifeline*, and to a worker on its *channel*.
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
from .forking import fork
from .threads import count_threads


def serve(descriptor: int) -> NoReturn:
    """Answers the controller's requests on a socket, until that closes."""
    controller = socket.socket(fileno=descriptor)
    with suppress(EOFError, ConnectionError):  # the controller has finished, or was killed
        while True:
            _answer_request(controller)
    os._exit(0)  # torch's own shutdown takes a second


def work_afresh(job_file: str, channel: int) -> NoReturn:
    """Does one job in a new Python, for a device that doesn't work in a fork."""
    _show_stack_on_signals()
    job = codec.loads(Job, Path(job_file).read_text())
    _work(job, channel)
    os._exit(0)


def _work(job: Job, channel: int) -> None:
    gc.freeze()
    gc.enable()  # `boot.py` switched it off
    os.set_inheritable(channel, False)
    sys.dont_write_bytecode = True  # the user's tree stays as it is
    perform(job, Channel(socket.socket(fileno=channel)))


def _answer_request(controller: socket.socket) -> None:
    request, descriptors = connection.receive(controller, Request)
    processes.reap_children()
    if request.imports:
        _start_library_server(request, controller, *descriptors)
    else:
        _start_supervisor(request.job, controller, *descriptors)
    for descriptor in descriptors:
        os.close(descriptor)


def _start_library_server(request: Request, controller: socket.socket, descriptor: int) -> None:
    """Forks a further server, which imports one factory's libraries once for all its workers.

    If it would not be safe to fork afterwards, that server just ends.
    """

    def import_and_serve() -> None:
        controller.close()
        threads_before = count_threads()
        for name in request.imports:
            with suppress(ImportError):  # some modules only exist under an alias
                importlib.import_module(name)
        if count_threads() == threads_before and not _has_imported_changed_code(request.job):
            serve(descriptor)

    preload(request.job)
    fork(import_and_serve)


def _has_imported_changed_code(job: Job) -> bool:
    """Tells whether a package is loaded that each commit's workers must take from their tree."""
    if not job.sources:
        return False
    return any(package in sys.modules for package in job.sources.packages)


def _start_supervisor(
    job: Job, controller: socket.socket, lifeline: int, channel: int, log: int
) -> None:
    def supervise() -> None:
        controller.close()
        _supervise(job, socket.socket(fileno=lifeline), channel, log)

    preload(job)
    fork(supervise)


def _supervise(job: Job, lifeline: socket.socket, channel: int, log: int) -> None:
    """Forks a worker, reports its start and its end, and kills it if the lifeline closes.

    The supervisor sleeps throughout, so that it takes no time from the worker.
    """

    def work() -> None:
        lifeline.close()
        _isolate(job, log)
        if not _has_survived_the_fork(job.case.device):
            _restart_python(job, channel)
        _work(job, channel)

    processes.adopt_orphans()
    pid = fork(work)
    os.close(channel)
    with suppress(ConnectionError):
        try:
            connection.send(lifeline, Notice(pid=pid))
            threading.Thread(target=_kill_when_cut_off, args=(pid, lifeline), daemon=True).start()
            _, status = os.waitpid(pid, 0)
        finally:
            processes.end_descendants(pid)
        exit_code = os.waitstatus_to_exitcode(status)
        connection.send(lifeline, Notice(exit_code=exit_code))


def _kill_when_cut_off(pid: int, lifeline: socket.socket) -> None:
    with suppress(OSError):
        lifeline.recv(1)  # returns when the controller closes its end, or dies
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def _restart_python(job: Job, channel: int) -> NoReturn:
    """Replaces this process with a new run of `boot.py`, which calls `work_afresh`."""
    os.set_inheritable(channel, True)
    job_file = Path(job.cache, f"{os.getpid()}.json")
    write_text(job_file, codec.dumps(job))
    boot_script = sys.argv[0]
    os.execv(sys.executable, [sys.executable, boot_script, str(job_file), str(channel)])


def _has_survived_the_fork(device: Device) -> bool:
    """Tells whether a device works in this fork. CUDA does, unless the server has started it."""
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
    """Gives a worker its own session, log, folder, compile cache and card."""
    os.setsid()
    processes.volunteer_for_oom_killer()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash leaves no core dump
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
