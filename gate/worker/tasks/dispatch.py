"""Runs the task that a job names, and reports its outcome to the controller.

A task is a function of an `Assignment`. A new one gets a line in `_TASKS`.
"""

from collections.abc import Callable
from contextlib import suppress

from ...protocol import Job, Message, Stage, Task
from .. import backends, devices
from ..model import hub
from ..process.channel import Channel
from ..process.failures import CaseFailed, print_traceback
from ..process.layout import shuffle_heap
from . import comparing, describing, measuring, submodules
from .assignment import Assignment


def _require_backend(work: Assignment) -> None:
    """Raises CaseFailed, with what to install, unless the case's backend is there."""
    backends.find(work.case).require(work.case)


_TASKS: dict[Task, Callable[[Assignment], None]] = {
    Task.PROBE: _require_backend,
    Task.DESCRIBE: describing.describe_model,
    Task.LIST_SUBMODULES: submodules.list_submodules,
    Task.PROFILE: measuring.profile_both,
    Task.TRACE: measuring.trace,
    Task.CHECK: measuring.check,
    Task.COUNT: measuring.count,
    Task.TIME: measuring.time_again,
    Task.LOAD: measuring.load,
    Task.RECORD: comparing.record_base,
    Task.COMPARE: comparing.compare_with_base,
}


def perform(job: Job, channel: Channel) -> None:
    """Does a worker's whole job. Whatever the task raises is reported as the case's failure."""
    # Only timing gets a random heap. A check must repeat, even where a stray write decides it.
    if job.task is Task.TIME:
        shuffle_heap()
    work = Assignment.start(job, channel)
    try:
        channel.send(Message(environment=work.hardware.describe()))
        work.trial.enter(Stage.LOAD)
        if job.case.hub:
            hub.require(job.case.hub)
        if job.task.uses_backend:
            _require_backend(work)
        _TASKS[job.task](work)
    except BaseException as error:  # a model's `sys.exit()` too
        if not isinstance(error, CaseFailed):
            print_traceback(error)
        work.trial.record_error(error)
    work.report()


def preload(job: Job) -> None:
    """Does in the fork server what each of a case's workers would otherwise repeat."""
    if not job.case.device.may_fork:
        return
    with suppress(Exception):  # the worker meets the same error, and reports it with its case
        devices.preload(job.case.device)
        if job.task.uses_backend:
            backends.find(job.case).preload()
