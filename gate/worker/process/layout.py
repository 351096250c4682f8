"""Gives each worker a heap of its own shape.

Forks of one server that run the same code would put every tensor in the same place. The few percent
that a layout is worth would then show in all of a side's processes, and pass for a real change.
"""

import random

import numpy

_BLOCKS, _OBJECTS = 100, 2000
_SMALLEST, _LARGEST = 5, 21  # powers of two
_LARGEST_OBJECT = 480  # Python keeps those up to about here in pools of its own
_KEPT: list[object] = []


def shuffle_heap() -> None:
    """Allocates at random and frees half, which leaves holes for what comes later."""
    draw = random.Random()
    sizes = (round(2 ** draw.uniform(_SMALLEST, _LARGEST)) for _ in range(_BLOCKS))
    blocks: list[object] = [numpy.empty(size, numpy.uint8) for size in sizes]
    blocks += [bytes(draw.randrange(_LARGEST_OBJECT)) for _ in range(_OBJECTS)]
    _KEPT.extend(block for block in blocks if draw.getrandbits(1))
