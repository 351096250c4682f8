"""Takes timing samples. Each has processes of its own: forks of warm ones, or else fresh ones."""

import functools
import math
import random
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from ...protocol import Action, Block, Order, Reply, Task
from ...records import Failure, Series, Timing
from ..workers.launch import Launch
from ..workers.server import ServerUnavailable
from ..workers.worker import Worker, WorkerEnded
from .interleave import Stopwatch, time_interleaved
from .pinning import pin

_MIN_SINGLES, _MAX_SINGLES = 20, 2000
# A fresh process is dear, so it is timed for longer.
_EFFORT_WHEN_FRESH = 2
_ADVANCE_SECONDS = 0.03


class SideFailed(Exception):
    def __init__(self, is_base: bool, failure: Failure) -> None:
        self.is_base, self.failure = is_base, failure


class Sample(NamedTuple):
    duel: Timing | None
    speedup: Timing | None


class Timer:
    def __init__(self, head: Launch, base: Launch | None) -> None:
        """Until `close`, it owns the workers in `warm`, which are by whether they are the base."""
        self.warm: dict[bool, Worker] = {}
        self.takes_turns = False
        self._launches, self._log = {False: head, True: base}, head.log
        self._case, self._machine = head.job.case, head.servers.machine
        self._forks = True
        self._parent = 1
        self._advance = 0

    def close(self) -> None:
        while self.warm:
            self.warm.popitem()[1].close()
        self._parent += 1

    def sample(self, has_base: bool, has_eager: bool) -> Sample:
        """Raises SideFailed."""
        sides = [False, True] if has_base else [False]
        if self.takes_turns and has_base:
            return self._in_turns(has_eager)
        self._warm_up(sides)
        if self._forks and all(self.warm[side].can_fork for side in sides):
            try:
                return self._forked(sides, has_eager)
            except WorkerEnded:  # fresh processes will show whether the model is to blame
                self._forks = False
                self._log.write(b"torchgate: a fork failed, so fresh processes follow\n")
                self.close()
                self._warm_up(sides)
        with self._used_up(sides) as workers, self._alone(workers):
            duel = self._time(workers, None, _EFFORT_WHEN_FRESH).duel if has_base else None
            own = self._time(workers[:1], workers[0], _EFFORT_WHEN_FRESH) if has_eager else None
        return Sample(duel, own and own.speedup)

    def ask(self, is_base: bool, order: Order) -> Reply:
        """For work that is not timed. Raises SideFailed."""
        if self.takes_turns and is_base not in self.warm:
            self.close()
        self._warm_up([is_base])
        try:
            return self.warm[is_base].ask(order)
        except WorkerEnded as ended:
            failure = ended.worker.finish().measurement.failure
            self.close()
            assert failure
            raise SideFailed(is_base, failure) from ended

    def _forked(self, sides: list[bool], has_eager: bool) -> Sample:
        needs_eager = has_eager and not self._case.is_own_reference
        with ExitStack() as stack:
            # Or every fork would be at the same call, and a stall every so many could go unseen.
            order = Order(Action.FORK, self._advance * (len(sides) > 1))
            orders = [(self.warm[side], order) for side in sides]
            orders += [(self.warm[False], Order(Action.FORK, is_eager=True))] * needs_eager
            forks = self._fork(orders, stack)
            with self._alone(forks):
                found = self._time(
                    forks[: len(sides)], forks[-1] if needs_eager else None, 1, has_eager
                )
            for fork in forks:
                if fork.finish().measurement.failure:
                    raise WorkerEnded(fork)
        return Sample(*(timing and replace(timing, parent=self._parent) for timing in found))

    def _fork(self, orders: list[tuple[Worker, Order]], stack: ExitStack) -> list[Worker]:
        """In random order, since the kernel treats the first and the last of them differently."""
        forks = {}
        for index in random.SystemRandom().sample(range(len(orders)), len(orders)):
            parent, order = orders[index]
            forks[index] = stack.enter_context(parent.fork(order))
            if self._case.device.threads > 1:  # two pools that spin would stall each other
                forks[index].wait_until_ready()
        for fork in forks.values():
            fork.wait_until_ready()
        return [forks[index] for index in sorted(forks)]

    def _in_turns(self, has_eager: bool) -> Sample:
        self.close()
        blocks, speedup, disturbance = {}, None, ""
        for side in random.SystemRandom().sample([False, True], 2):
            self._warm_up([side])
            with self._used_up([side]) as [worker], self._alone([worker]):
                [blocks[side]] = time_interleaved([_stopwatch(worker)], _EFFORT_WHEN_FRESH)
                disturbance = self._machine.disturbance(worker.card) or disturbance
                if has_eager and not side:
                    speedup = self._time([worker], worker, _EFFORT_WHEN_FRESH).speedup
        rounds = min(map(len, blocks.values()))
        duel = _timing(blocks[True][:rounds], blocks[False][:rounds])
        return Sample(replace(duel, disturbance=disturbance), speedup)

    def _time(
        self,
        workers: Sequence[Worker],
        eager: Worker | None,
        effort: float,
        has_speedup: bool = False,
    ) -> Sample:
        """`workers` are this tree's, and any base's. Eager is never timed against itself."""
        watches = [_stopwatch(worker, is_base=worker is not workers[0]) for worker in workers]
        if eager and not self._case.is_own_reference:
            watches.append(_stopwatch(eager, is_eager=True))
        start = self._machine.clock()
        own, *others = time_interleaved(watches, effort)
        facts: dict[str, Any] = {
            "seconds": self._machine.clock() - start,
            "disturbance": self._machine.disturbance(workers[0].card),
        }
        pace = watches[0].rough[""]
        self._advance = min(len(own) + 1, math.ceil(_ADVANCE_SECONDS / pace)) if pace > 0 else 0
        duel = replace(_timing(others.pop(0), own), **facts) if len(workers) > 1 else None
        if not eager and not has_speedup:
            return Sample(duel, None)
        return Sample(
            duel,
            replace(
                _timing(others[0] if others else own, own),
                singles=self._singles(workers[0]),
                **facts,
            ),
        )

    def _singles(self, worker: Worker) -> tuple[float, ...]:
        if (percentile := self._case.thresholds.percentile) is None:
            return ()
        # Enough for two iterations to lie beyond the percentile.
        wanted = min(_MAX_SINGLES, max(_MIN_SINGLES, math.ceil(200 / (100 - percentile))))
        return tuple(block[""] for block in worker.ask(Order(Action.TIME_EACH, wanted)).blocks)

    def _warm_up(self, sides: list[bool]) -> None:
        """Side by side."""
        fresh = [side for side in sides if side not in self.warm]
        for side in fresh:
            launch = self._launches[side]
            assert launch
            try:
                self.warm[side] = launch.doing(task=Task.TIME, kernels=None).start()
            except ServerUnavailable as error:
                raise SideFailed(side, error.failure) from error
        for side in fresh:
            if failure := self.warm[side].prepare().measurement.failure:
                self.close()
                raise SideFailed(side, failure)

    @contextmanager
    def _used_up(self, sides: list[bool]) -> Iterator[list[Worker]]:
        """The warm workers themselves, which give one sample."""
        workers = {self.warm[side]: side for side in sides}
        try:
            ending = list(workers)
            try:
                yield list(workers)
            except WorkerEnded as ended:
                ending = [ended.worker]
            for worker in ending:
                if failure := worker.finish().measurement.failure:
                    raise SideFailed(workers[worker], failure)
        finally:
            self.close()

    @contextmanager
    def _alone(self, workers: Sequence[Worker]) -> Iterator[None]:
        with self._machine.alone(workers):
            pin(workers)
            yield


def _stopwatch(worker: Worker, is_eager: bool = False, is_base: bool = False) -> Stopwatch:
    def time(action: Action, iterations: int = 0) -> Block:
        return worker.ask(Order(action, iterations, is_eager)).blocks[0]

    rough = worker.rough or time(Action.WARM_UP)
    return Stopwatch(functools.partial(time, Action.TIME), rough, is_base)


def _timing(reference: Sequence[Block], candidate: Sequence[Block]) -> Timing:
    series = {
        name: Series(*(tuple(block[name] for block in side) for side in (reference, candidate)))
        for name in reference[0].keys() & candidate[0].keys()
    }
    whole = series.pop("")
    return Timing(whole.reference, whole.candidate, series=series)
