"""Keeps each side's worker *warm* between samples: loaded, compiled and waiting for orders."""

import enum
from collections.abc import Sequence
from dataclasses import replace

from ...protocol import Order, Reply, Task
from ...records import Failure
from ..workers.launch import Launch
from ..workers.server import ServerUnavailable
from ..workers.worker import Worker, WorkerEnded


class Role(enum.Enum):
    """Whose code a side runs."""

    HEAD = enum.auto()  # the working tree's
    BASE = enum.auto()  # the base commit's


class SideFailed(Exception):
    def __init__(self, role: Role, failure: Failure) -> None:
        self.role = role
        self.failure = failure


class WarmWorkers:
    """Owns at most one worker for each side, and starts a new one when that is needed."""

    def __init__(self, head: Launch, base: Launch | None) -> None:
        self.by_role: dict[Role, Worker] = {}
        self.takes_turns = False  # only one side may be in memory at a time
        self.generation = 1  # goes up whenever the workers are ended
        self._launches = {Role.HEAD: head, Role.BASE: base}

    def close(self) -> None:
        """Ends the workers. Later calls start fresh ones."""
        while self.by_role:
            _, worker = self.by_role.popitem()
            worker.close()
        self.generation += 1

    async def warm_up(self, roles: Sequence[Role]) -> None:
        """Gives each of these sides a warm worker, or raises `SideFailed`."""
        missing = [role for role in roles if role not in self.by_role]
        if missing and self.takes_turns:
            self.close()
        for role in missing:  # all start before any is awaited, so they prepare side by side
            self.by_role[role] = await self._start(role)
        for role in missing:
            report = await self.by_role[role].prepare()
            if report.measurement.failure:
                self.close()
                raise SideFailed(role, report.measurement.failure)

    async def ask(self, role: Role, order: Order) -> Reply:
        """Has a side do work that is not timed, or raises `SideFailed`."""
        await self.warm_up([role])
        try:
            return await self.by_role[role].ask(order)
        except WorkerEnded as ended:
            report = await ended.worker.finish()
            self.close()
            assert report.measurement.failure
            raise SideFailed(role, report.measurement.failure) from ended

    async def _start(self, role: Role) -> Worker:
        launch = self._launches[role]
        assert launch
        job = replace(launch.job, task=Task.TIME, kernels=None)
        try:
            return await launch.with_job(job).start()
        except ServerUnavailable as error:
            raise SideFailed(role, error.failure) from error
