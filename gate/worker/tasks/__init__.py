"""What one worker does. Each task is a function of a trial, and has a line in `_TASKS`."""

from collections.abc import Callable
from contextlib import suppress

from ...protocol import Job, Stage, Task
from .. import backends, devices
from ..model import hub
from ..process.channel import Channel
from ..process.failures import CaseFailed, describe, print_traceback
from ..process.layout import shuffle_heap
from . import comparing, measuring, submodules
from .assignment import Assignment
from .describing import describe_model

_TASKS: dict[Task, Callable[[Assignment], None]] = {
    Task.PROBE: lambda work: backends.find(work.case).require(work.case),
    Task.DESCRIBE: lambda work: work.send(description=describe_model(work.case)),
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
    if job.task is Task.TIME:  # a check's outcome must repeat, even a stray write's
        shuffle_heap()
    work = Assignment(job, channel)
    try:
        work.send(environment=work.hardware.describe())
        work.trial.enter(Stage.LOAD)
        if job.case.hub:
            hub.require(job.case.hub)
        if job.task.uses_backend:
            backends.find(job.case).require(job.case)
        _TASKS[job.task](work)
    except BaseException as error:  # a model's `sys.exit()` too
        if not isinstance(error, CaseFailed):
            print_traceback(error)
        work.trial.record(failure=describe(error, work.trial.stage))
    work.report()


def preload(job: Job) -> None:
    """Does in the fork server what each of a case's workers would otherwise repeat."""
    if not job.case.device.may_fork:
        return
    with suppress(Exception):  # the worker meets the same error, and reports it with its case
        devices.preload(job.case.device)
        if job.task.uses_backend:
            backends.find(job.case).preload()
