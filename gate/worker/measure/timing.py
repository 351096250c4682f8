"""The last phase of a warmed-up worker: it times, forks or scores as the controller orders.

A block is a number of iterations that are timed as one. Each timing sample needs a process of its
own, so where that is safe the worker forks, and the fork takes its own orders. The controller
decides which side runs when, and for how long.
"""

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
from ..process.heap import release_free_pages
from ..process.layout import move_tensors, shuffle_heap
from ..process.threads import threads_apart
from ..tasks.trial import Trial
from ..workloads.base import Workload

# The warm-up's limits. Each is a choice: longer gives a better first estimate, but every timing
# sample pays for it. It ends with a block that takes this long,
_WARM_UP_SECONDS = 0.005
# or with the first iteration if that takes this long, since it is slower than later ones,
_FIRST_ITERATION_SECONDS = 4 * _WARM_UP_SECONDS
# or with a block of this many iterations.
_MAX_WARM_UP_ITERATIONS = 10_000

# A nap has to outlast one tick of the kernel's accounts of processor time.
_NAP_SECONDS = 0.005
# These add up to 300 ms. Intel's OpenMP spins for 200 ms.
_MAX_NAPS = 60
# A choice: threads are idle once they use less than this share of a nap. One that spins uses all.
_IDLE_SHARE = 0.25


def take_orders(trial: Trial, channel: Channel) -> None:
    """Tells the controller that this worker is ready and whether it can fork, then obeys it."""
    gc.freeze()  # or a collection would charge one block for scanning all of torch
    side = trial.side
    hardware = side.copy.hardware
    has_own_threads = trial.candidate.has_own_threads or hardware.has_own_threads
    can_fork = False
    if hardware.device.type == "cpu" and not has_own_threads:
        can_fork = forking.is_safe(lambda: side.run(side.prepare(1)))
    if not can_fork:  # this very process will be timed, so it needs a heap layout of its own
        shuffle_heap()
    channel.send(Message(reply=Reply(can_fork=can_fork)))
    has_two_thread_pools = has_own_threads and trial.case.device.threads > 1
    _obey(trial, channel, waits_for_idle_threads=has_two_thread_pools)


def _obey(trial: Trial, channel: Channel, *, waits_for_idle_threads: bool) -> None:
    """Answers each order until the last, then verifies that the backend never fell back."""
    examples = Examples(trial.case, trial.candidate.nested)
    for order, descriptors in channel.orders():
        side = trial.reference if order.is_eager else trial.side
        if waits_for_idle_threads:
            _wait_for_idle_threads()
        if order.action is Action.FORK:
            [descriptor] = descriptors
            reply = Reply(pid=_fork(trial, side, order, channel, descriptor))
        elif order.action is Action.SCORE:
            trial.enter(Stage.SCORE)
            eager = trial.reference if order.is_eager else None
            reply = examples.score(order, trial.side, eager)
        elif order.action is Action.TIME_EACH:
            reply = Reply(blocks=tuple(side.time(1) for _ in range(order.iterations)))
        elif order.iterations:
            reply = Reply(blocks=(side.time(order.iterations),))
        else:
            reply = Reply(blocks=(_warm_up(side),))
        channel.send(Message(reply=reply))
    trial.candidate.verify()


def _fork(
    trial: Trial, side: Workload, order: Order, parent_channel: Channel, descriptor: int
) -> int:
    """Runs the order's iterations, forks a process for one timing sample, and returns its id.

    `descriptor` is the socket on which that process talks to the controller.
    """

    def take_a_sample() -> None:
        parent_channel.close()
        channel = Channel(socket.socket(fileno=descriptor))
        failure = None
        try:
            if not order.warms_up:
                # Or it would copy as many pages as its parent happens to have left free.
                release_free_pages()
            # Forks that kept their parent's memory layout would all share its luck.
            shuffle_heap()
            with threads_apart():
                move_tensors((side.copy.model, trial.candidate.weights, side.copy.samples))
                estimates = (_warm_up(side),) if order.warms_up else ()
            channel.send(Message(reply=Reply(blocks=estimates)))
            _obey(trial, channel, waits_for_idle_threads=False)
        except BaseException as error:  # a model's `sys.exit()` too
            failure = describe(error, Stage.TIME)
        channel.send(Message(measurement=Measurement(failure=failure)))

    if order.iterations:
        with threads_apart():
            side.run(side.prepare(order.iterations))
    pid = forking.fork_warm(take_a_sample)
    os.close(descriptor)
    return pid


def _warm_up(side: Workload) -> Block:
    """Times blocks of doubling length, and returns the last as an estimate of the model's speed.

    The first iteration pays for the pages that a fork copies, so a quick model needs more.
    """
    iterations = 1
    block = side.time(iterations)
    enough_seconds = _FIRST_ITERATION_SECONDS
    # A block has the seconds per iteration under the empty name.
    while block[""] * iterations < enough_seconds and iterations < _MAX_WARM_UP_ITERATIONS:
        iterations *= 2
        block = side.time(iterations)
        enough_seconds = _WARM_UP_SECONDS
    return block


def _wait_for_idle_threads() -> None:
    """Sleeps until the threads that ran last have stopped spinning, and so left the cores free."""
    for _ in range(_MAX_NAPS):
        before = time.process_time()
        time.sleep(_NAP_SECONDS)
        if time.process_time() - before < _IDLE_SHARE * _NAP_SECONDS:
            return
