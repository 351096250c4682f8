"""Draws weights that follow from their recipe alone, and not from the order of the layers.

If two sides agree on such weights, they differ only by the order of their draws. Any draw outside
a constructor, such as a test's input or dropout's mask, is seeded by its place among those.
"""

import itertools
import sys
import traceback
import weakref
import zlib

import torch
from torch import nn

from ..model.draws import FreshDraws
from .values import Found


class Draws(FreshDraws):
    def __init__(self) -> None:
        super().__init__(place=self._place_of_draw)
        self._other_draws = itertools.count(1)
        self._calls = 0
        self._told_apart: weakref.WeakValueDictionary[int, torch.Tensor]
        self._told_apart = weakref.WeakValueDictionary()

    def begin_call(self) -> None:
        """Gives a test's next call other weights, so that it shows if it fails to load any."""
        self._calls += 1

    def tell_apart(self, module: nn.Module) -> None:
        """Rotates each of a module's weights by its name, once.

        Weights of one shape and recipe are equal here, which would hide that two were swapped.
        """
        found = Found()
        found.add_state("", module)
        for name, weight in found.state.items():
            if isinstance(weight, nn.Parameter) and id(weight) not in self._told_apart:
                self._told_apart[id(weight)] = weight
                shift = zlib.crc32(name.encode(errors="replace"))
                weight.data.copy_(weight.data.roll(shift % max(1, weight.numel())))

    def _place_of_draw(self, _: int) -> int:
        for frame, _line in traceback.walk_stack(sys._getframe()):
            if frame.f_code.co_name == "__init__" or frame.f_globals is vars(nn.init):
                return -self._calls
        return next(self._other_draws)
