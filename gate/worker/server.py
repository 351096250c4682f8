"""The fork server: imports torch once, then forks a fresh worker for each job.

It runs no operator and touches no device, since neither threads nor devices survive a fork.
"""

import faulthandler
import os
import resource
import signal
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import NoReturn

from .. import codec
from ..protocol import Job, Message, Notice
from . import backends, processes
from .job import perform

_POLL_SECONDS = 0.02


def serve(descriptor: int) -> NoReturn:
    controller = Connection(descriptor)
    os.set_inheritable(descriptor, False)
    processes.adopt_orphans()
    with suppress(EOFError, ConnectionError):  # the controller has finished, or was killed
        while True:
            job = codec.loads(Job, controller.recv_bytes())
            answers, log = recv_handle(controller), recv_handle(controller)
            backends.preload(job.case)
            pid = os.fork()
            if pid == 0:
                controller.close()
                _work(job, answers, log)
            os.close(answers)
            os.close(log)
            _supervise(pid, controller)
    os._exit(0)  # torch's own shutdown takes a second


def _supervise(pid: int, controller: Connection) -> None:
    try:
        controller.send_bytes(codec.dumps(Notice(pid=pid)).encode())
        while (ended := os.waitpid(pid, os.WNOHANG))[0] == 0:
            if controller.poll(_POLL_SECONDS):  # it is silent during a job, so this is its end
                raise EOFError
    finally:
        processes.end_descendants(pid)
    exit_code = os.waitstatus_to_exitcode(ended[1])
    controller.send_bytes(codec.dumps(Notice(exit_code=exit_code)).encode())


def _work(job: Job, answers: int, log: int) -> NoReturn:
    exit_code = 1
    try:
        _isolate(job, log)
        os.set_inheritable(answers, False)
        with os.fdopen(answers, "w", buffering=1) as pipe:

            def send(message: Message) -> None:
                pipe.write(codec.dumps(message) + "\n")

            perform(job, send)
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
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGUSR1, all_threads=False)  # sent before a kill, to show where
    os.chdir(job.folder)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = job.cache
    sys.dont_write_bytecode = True  # the user's tree stays as it is
