"""Gathers one case's measurement, a process or a pair at a time."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from ...protocol import Behaviour, Task, built_kernels
from ...records import Duel, Failure, Sampling, Status
from ..provenance import sharing_advice, with_usage, with_wrong_source
from ..schedule import is_on_cpu
from ..workers import memory_guard
from ..workers.launch import Launch
from .duel import SideFailed, time_pair


class ModelSampler:
    def __init__(self, head: Launch, base: Launch | None, duel: Duel | None) -> None:
        self._clock = head.servers.machine.clock
        self._base: Launch | None = None
        self._report = head.run()
        self._head = head.doing(kernels=None, behaviour=self._report.behaviour or Behaviour())
        self.measurement = with_usage(self._report.measurement, head, self._report.usage)
        self.peak_resident = self._report.peak_resident
        if duel and not self.measurement.failure:
            duel = self._count(base, duel) if base else duel
            self.measurement = replace(self.measurement, duel=duel)

    def sample(self, what: Sampling) -> None:
        steps = {
            Sampling.DUEL: self._time_pair,
            Sampling.SPEEDUP: self._time_speedup,
            Sampling.COMPILE_TIME: self._compile_again,
        }
        steps[what]()
        if (failure := self.measurement.failure) and failure.status is Status.UNAVAILABLE:
            # It was there a moment ago, so this is no absent device.
            failure = replace(failure, status=Status.FAIL_TO_RUN)
            self.measurement = replace(self.measurement, failure=failure)

    def _count(self, base: Launch, duel: Duel) -> Duel:
        _share_kernels(Path(self._head.job.cache), Path(base.job.cache))
        base.log.write(b"torchgate: from here on, the base's side runs too\n")
        report = base.run()
        found = report.measurement
        if (
            found.failure
            and found.status is Status.UNAVAILABLE
            and base.python != self._head.python
        ):
            # Someone named that Python to have an upgrade judged, which must not pass unjudged.
            failure = replace(found.failure, remedy="Check the Python that was named for the base.")
            self.measurement = replace(self.measurement, failure=failure)
        if found.failure:
            return self._without_base(duel, found.failure, base)
        if (duel := with_wrong_source(duel, base, report.usage)).obstacle:
            return duel
        self._base = base.doing(behaviour=report.behaviour or Behaviour())
        # Those processes each held three copies of the model, and a duel's hold one.
        needed = (report.peak_resident + self._report.peak_resident) // 2
        return replace(duel, **found.observed(), took_turns=not memory_guard.has_room_for(needed))

    def _time_pair(self) -> None:
        duel, start = self.measurement.duel, self._clock()
        assert duel and self._base
        base, head = (launch.doing(task=Task.DUEL) for launch in (self._base, self._head))
        try:
            duel = replace(duel, pairs=(*duel.pairs, time_pair(base, head, duel.took_turns)))
        except SideFailed as failed:
            # Some devices, such as a TPU, admit one process at a time.
            is_crowded = failed.failure.status is Status.OOM or not is_on_cpu(head.job.case)
            if is_crowded and not duel.took_turns:
                duel = replace(duel, took_turns=True)
            elif failed.launch is base:
                duel = self._without_base(duel, failed.failure, base)
            else:
                self.measurement = replace(self.measurement, failure=failed.failure)
        duel = replace(duel, seconds=duel.seconds + self._clock() - start)
        self.measurement = replace(self.measurement, duel=duel)

    def _time_speedup(self) -> None:
        sofar, start = self.measurement, self._clock()
        more = self._head.doing(task=Task.TIME).run().measurement
        self.measurement = replace(
            sofar,
            failure=more.failure,
            timings=sofar.timings + more.timings,
            timing_seconds=sofar.timing_seconds + self._clock() - start,
        )

    def _compile_again(self) -> None:
        empty = tempfile.mkdtemp(dir=Path(self._head.job.cache).parent)
        more = self._head.doing(task=Task.TIME, cache=empty).run().measurement
        seconds = more.compilation.seconds if more.compilation else 0.0
        retries = (*self.measurement.compile_retries, seconds)
        self.measurement = replace(self.measurement, failure=more.failure, compile_retries=retries)

    def _without_base(self, duel: Duel, failure: Failure, base: Launch) -> Duel:
        if failure.status is Status.NOT_RUN:  # a full disk says nothing about the base
            self.measurement = replace(self.measurement, failure=failure)
        tree = f"{base.job.sources.tree}/" if base.job.sources else "\0"
        obstacle = f"it can't run on the base: {failure.status}: {failure.cause.replace(tree, '')}"
        remedy = sharing_advice(self.measurement, self._head, base)
        return replace(duel, obstacle=obstacle, status=failure.status, remedy=remedy)


def _share_kernels(source: Path, target: Path) -> None:
    """Built kernels are named by a hash of their source, so the base may reuse them.

    The cached graphs stay apart: their keys miss lowerings and passes that a project registers.
    """
    for name in built_kernels(source):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source / name, target / name)
