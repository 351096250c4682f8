"""A warm worker times blocks, forks or scores examples, as the controller orders."""

import gc
import os
import socket
import time

from ...protocol import Action, Block, Message, Order, Reply, Stage
from ...records import Measurement
from ..correctness.quality import Examples
from ..process import forking
from ..process.channel import Channel
from ..process.failures import describe
from ..process.layout import move_tensors, shuffle_heap
from ..process.threads import threads_apart
from ..tasks.trial import Trial
from ..workloads.base import Workload

_WARM_UP_SECONDS, _MAX_WARM_UP = 0.005, 10_000
# A nap outlasts a tick of the kernel's accounts. Intel's OpenMP spins for 200 ms.
_NAP_SECONDS, _MAX_NAPS = 0.005, 60


def take_orders(trial: Trial, channel: Channel) -> None:
    gc.freeze()  # or a collection would charge one block for scanning all of torch
    side, device = trial.side, trial.side.copy.hardware
    has_own_threads = trial.candidate.has_own_threads or device.has_own_threads
    is_forkable = device.device.type == "cpu" and not has_own_threads
    can_fork = is_forkable and forking.is_safe(lambda: side.run(side.prepare(1)))
    if not can_fork:  # so it will be timed itself
        shuffle_heap()
    channel.send(Message(reply=Reply(can_fork=can_fork)))
    _obey(trial, channel, rests=has_own_threads and trial.case.device.threads > 1)


def _obey(trial: Trial, channel: Channel, rests: bool = False) -> None:
    """With `rests`, a block waits until the other side's idle threads have stopped spinning."""
    examples = Examples(trial.case, trial.candidate.nested)
    for order, descriptors in channel.orders():
        side = trial.reference if order.is_eager else trial.side
        if rests:
            _wait_for_idle_threads()
        if order.action is Action.FORK:
            reply = Reply(pid=_fork(trial, side, order, channel, *descriptors))
        elif order.action is Action.SCORE:
            trial.enter(Stage.SCORE)
            reply = examples.score(order, trial.side, side if order.is_eager else None)
        elif order.action is Action.TIME_EACH:
            reply = Reply(tuple(side.time(1) for _ in range(order.iterations)))
        else:
            reply = Reply((side.time(order.iterations) if order.iterations else _warm_up(side),))
        channel.send(Message(reply=reply))
    trial.candidate.verify()


def _fork(trial: Trial, side: Workload, order: Order, parents: Channel, descriptor: int) -> int:
    def take_a_sample() -> None:
        parents.close()
        channel, failure = Channel(socket.socket(fileno=descriptor)), None
        try:
            shuffle_heap()
            with threads_apart():
                move_tensors((side.copy.model, trial.candidate.weights, side.copy.samples))
                rough = _warm_up(side)
            channel.send(Message(reply=Reply((rough,))))
            _obey(trial, channel)
        except BaseException as error:
            failure = describe(error, Stage.TIME)
        channel.send(Message(measurement=Measurement(failure=failure)))

    if order.iterations:
        with threads_apart():
            side.run(side.prepare(order.iterations))
    pid = forking.fork_warm(take_a_sample)
    os.close(descriptor)
    return pid


def _warm_up(side: Workload) -> Block:
    """The first iteration pays for the pages that a fork copies. A quick model gets more."""
    iterations, block = 1, side.time(1)
    while block[""] * iterations < 4 * _WARM_UP_SECONDS and iterations < _MAX_WARM_UP:
        block = side.time(iterations := iterations * 2)
        if not block[""] * iterations < _WARM_UP_SECONDS:
            break
    return block


def _wait_for_idle_threads() -> None:
    for _ in range(_MAX_NAPS):
        before = time.process_time()
        time.sleep(_NAP_SECONDS)
        if time.process_time() - before < _NAP_SECONDS / 4:
            return
