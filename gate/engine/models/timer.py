"""Takes one timing sample: of the working tree against the base (a *duel*), against eager, or both.

A process's memory layout makes it faster or slower for its whole life, so each sample has processes
of its own. They are forks of the *warm* workers, which have loaded and compiled the model. Where
those can't fork, they are timed themselves, and fresh ones are started for the next sample.
"""

import math
import random
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace
from typing import NamedTuple

from ...protocol import WHOLE, Action, Block, Order
from ...records import Series, Timing
from ..workers.launch import Launch
from ..workers.worker import Worker, WorkerEnded
from .interleave import Stopwatch, time_interleaved
from .pinning import pin
from .slices import Slicing, time_in_slices
from .warm import Role, SideFailed, WarmWorkers

# How many iterations are timed one by one for a percentile. The bounds are a choice: the lower one
# steadies a low percentile, and the upper one limits the time that a high one takes.
_MIN_SINGLES = 20
_MAX_SINGLES = 2000
_SINGLES_BEYOND_PERCENTILE = 2  # a choice: with one, the percentile would be the maximum
_EFFORT_WHEN_FRESH = 2  # a choice: a fresh process costs more than a fork, so it is timed longer
_ADVANCE_SECONDS = 0.03  # a choice: the most that warm workers run on between two samples


class Sample(NamedTuple):
    duel: Timing | None  # the base is its reference
    speedup: Timing | None  # eager is its reference


class Timer:
    def __init__(self, head: Launch, warm: WarmWorkers) -> None:
        self._warm = warm
        self._log = head.log
        self._case = head.job.case
        self._machine = head.servers.machine
        self._may_fork = True  # until a fork has failed
        self._advance = 0  # the iterations that warm workers run before they next fork

    async def sample(self, slicing: Slicing | None, *, has_base: bool, has_eager: bool) -> Sample:
        """Times the working tree against the base, eager or both, or raises `SideFailed`.

        With `slicing`, forks are timed in slices of one iteration, and not in blocks.
        """
        if has_base and self._warm.takes_turns:
            return await self._sample_in_turns(has_eager=has_eager)
        roles = [Role.HEAD, Role.BASE] if has_base else [Role.HEAD]
        await self._warm.warm_up(roles)
        if self._may_fork and all(self._warm.by_role[role].can_fork for role in roles):
            try:
                return await self._sample_forks(roles, slicing, has_eager=has_eager)
            except WorkerEnded:  # fresh processes will show whether the model is to blame
                self._may_fork = False
                self._log.write(b"torchgate: a fork failed, so fresh processes follow\n")
                self._warm.close()
                await self._warm.warm_up(roles)
        return await self._sample_warm_workers(roles, has_eager=has_eager)

    async def _sample_forks(
        self, roles: list[Role], slicing: Slicing | None, *, has_eager: bool
    ) -> Sample:
        has_base = Role.BASE in roles
        has_eager_fork = has_eager and not self._case.is_own_reference
        # Unless a duel's workers run on, all their forks start at the same call, and a stall every
        # so many calls could go unseen.
        advance = self._advance if has_base else 0
        if slicing and not slicing.may_stall:
            advance = 0
        order = Order(Action.FORK, warms_up=not slicing)
        orders = [(role, replace(order, iterations=advance)) for role in roles]
        if has_eager_fork:
            orders.append((Role.HEAD, replace(order, is_eager=True)))
        with ExitStack() as cleanup:
            forks = await self._fork(orders, cleanup)
            async with self._alone(forks):
                duel, speedup = await self._time(
                    forks[0],
                    base=forks[1] if has_base else None,
                    eager=forks[-1] if has_eager_fork else None,
                    has_speedup=has_eager,
                    slicing=slicing,
                )
            for fork in forks:
                report = await fork.finish()
                if report.measurement.failure:
                    raise WorkerEnded(fork)
        if duel:
            duel = replace(duel, parent=self._warm.generation)
        if speedup:
            speedup = replace(speedup, parent=self._warm.generation)
        return Sample(duel, speedup)

    async def _fork(self, orders: list[tuple[Role, Order]], cleanup: ExitStack) -> list[Worker]:
        """Returns a warmed-up fork for each order, which `cleanup` will close."""
        indices = list(range(len(orders)))
        random.SystemRandom().shuffle(indices)  # the kernel treats the first and the last unalike
        forks: dict[int, Worker] = {}
        for index in indices:
            role, order = orders[index]
            fork = await self._warm.by_role[role].fork(order)
            forks[index] = cleanup.enter_context(fork)
            if self._case.device.threads > 1:  # two pools that spin would stall each other
                await fork.wait_until_warm()
        for fork in forks.values():
            await fork.wait_until_warm()
        return [forks[index] for index in sorted(forks)]

    async def _sample_warm_workers(self, roles: list[Role], *, has_eager: bool) -> Sample:
        duel = None
        speedup = None
        async with self._using_up(roles) as workers, self._alone(workers):
            head = workers[0]
            if Role.BASE in roles:
                duel, _ = await self._time(head, base=workers[1], effort=_EFFORT_WHEN_FRESH)
            if has_eager:
                speedup = await self._time_against_own_eager(head)
        return Sample(duel, speedup)

    async def _sample_in_turns(self, *, has_eager: bool) -> Sample:
        """Times one side after the other, for a model that doesn't fit into memory twice."""
        self._warm.close()
        blocks: dict[Role, list[Block]] = {}
        speedup = None
        disturbance = ""
        roles = [Role.HEAD, Role.BASE]
        random.SystemRandom().shuffle(roles)
        for role in roles:
            await self._warm.warm_up([role])
            async with self._using_up([role]) as [worker], self._alone([worker]):
                stopwatch = await _stopwatch(worker)
                [blocks[role]] = await time_interleaved([stopwatch], _EFFORT_WHEN_FRESH)
                disturbance = self._machine.disturbance(worker.card) or disturbance
                if has_eager and role is Role.HEAD:
                    speedup = await self._time_against_own_eager(worker)
        rounds = min(len(blocks[Role.BASE]), len(blocks[Role.HEAD]))
        duel = _timing(blocks[Role.BASE][:rounds], blocks[Role.HEAD][:rounds])
        return Sample(replace(duel, disturbance=disturbance), speedup)

    async def _time_against_own_eager(self, head: Worker) -> Timing | None:
        """Times the backend and eager in one process."""
        eager = None if self._case.is_own_reference else head
        sample = await self._time(head, eager=eager, has_speedup=True, effort=_EFFORT_WHEN_FRESH)
        return sample.speedup

    async def _time(
        self,
        head: Worker,
        *,
        base: Worker | None = None,
        eager: Worker | None = None,
        has_speedup: bool = False,
        effort: float = 1,
        slicing: Slicing | None = None,
    ) -> Sample:
        """Interleaves the given workers. A speedup without `eager` is `head` against itself."""
        start = self._machine.clock()
        if slicing:
            blocks = await time_in_slices(
                [side for side in (head, base, eager) if side], slicing, eager=eager
            )
        else:
            blocks = await time_interleaved(await _stopwatches(head, base, eager), effort)
        seconds = self._machine.clock() - start
        disturbance = self._machine.disturbance(head.card)
        head_blocks = blocks[0]
        self._advance = _next_advance(head_blocks[0][WHOLE], len(head_blocks))

        duel = None
        if base:
            duel = _timing(blocks[1], head_blocks)
            duel = replace(duel, seconds=seconds, disturbance=disturbance)
        speedup = None
        if has_speedup:
            speedup = _timing(blocks[-1] if eager else head_blocks, head_blocks)
            singles = await self._time_singles(head)
            speedup = replace(speedup, seconds=seconds, disturbance=disturbance, singles=singles)
        return Sample(duel, speedup)

    async def _time_singles(self, worker: Worker) -> tuple[float, ...]:
        """Times iterations one by one, if the case's thresholds are about a percentile."""
        percentile = self._case.thresholds.percentile
        if percentile is None:
            return ()
        needed = math.ceil(100 * _SINGLES_BEYOND_PERCENTILE / (100 - percentile))
        iterations = min(_MAX_SINGLES, max(_MIN_SINGLES, needed))
        reply = await worker.ask(Order(Action.TIME_EACH, iterations))
        return tuple(block[WHOLE] for block in reply.blocks)

    @asynccontextmanager
    async def _using_up(self, roles: list[Role]) -> AsyncIterator[list[Worker]]:
        """Yields the warm workers for one sample, then ends them and raises any `SideFailed`."""
        role_of = {self._warm.by_role[role]: role for role in roles}
        to_finish = list(role_of)
        try:
            try:
                yield list(role_of)
            except WorkerEnded as ended:
                to_finish = [ended.worker]
            for worker in to_finish:
                report = await worker.finish()
                if report.measurement.failure:
                    raise SideFailed(role_of[worker], report.measurement.failure)
        finally:
            self._warm.close()

    @asynccontextmanager
    async def _alone(self, workers: Sequence[Worker]) -> AsyncIterator[None]:
        async with self._machine.alone(workers):
            pin(workers)
            yield


async def _stopwatches(head: Worker, base: Worker | None, eager: Worker | None) -> list[Stopwatch]:
    stopwatches = [await _stopwatch(head)]
    if base:
        stopwatches.append(await _stopwatch(base, is_base=True))
    if eager:
        stopwatches.append(await _stopwatch(eager, is_eager=True))
    return stopwatches


async def _stopwatch(worker: Worker, *, is_eager: bool = False, is_base: bool = False) -> Stopwatch:
    """Returns a stopwatch for a worker, which it first warms up unless that is a fork."""

    async def time_block(iterations: int) -> Block:
        reply = await worker.ask(Order(Action.TIME, iterations, is_eager=is_eager))
        return reply.blocks[0]

    warm_up = worker.warm_up_block
    if not warm_up:
        reply = await worker.ask(Order(Action.WARM_UP, is_eager=is_eager))
        warm_up = reply.blocks[0]
    return Stopwatch(time_block, warm_up, is_base)


def _next_advance(seconds_per_iteration: float, rounds: int) -> int:
    if seconds_per_iteration > 0:
        return min(rounds + 1, math.ceil(_ADVANCE_SECONDS / seconds_per_iteration))
    return 0


def _timing(reference: Sequence[Block], candidate: Sequence[Block]) -> Timing:
    """Pairs two sides' blocks, for the whole call and for each series that both have."""
    series = {}
    for name in reference[0].keys() & candidate[0].keys():
        series[name] = Series(
            reference=tuple(block[name] for block in reference),
            candidate=tuple(block[name] for block in candidate),
        )
    whole = series.pop(WHOLE)
    return Timing(whole.reference, whole.candidate, series=series)
