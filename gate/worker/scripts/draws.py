"""Draws weights that follow from their recipe alone, and not from the order of the layers.

If two sides agree on such weights, they differ only by the order of their draws. Any draw outside
a constructor, such as a test's input or dropout's mask, is seeded by its place among those.
"""

import itertools
import sys
import traceback
import weakref
import zlib
from collections import defaultdict

import torch
from torch import nn

from ..model.digests import checksum
from ..model.draws import FreshDraws
from .values import parameters_in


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

    def tell_apart(self, module: nn.Module) -> list[torch.Tensor]:
        """Rotates a module's equal weights, each by its name and once. Returns them.

        Weights of one shape and recipe are equal here, which would hide that two were swapped. A
        copy of a module that was told apart has none, and so stays a copy.
        """
        by_values = defaultdict(list)
        for name, weight in parameters_in(module).items():
            if id(weight) not in self._told_apart:
                self._told_apart[id(weight)] = weight
                by_values[checksum(weight.flatten())].append((name, weight))
        equal = [named for group in by_values.values() if len(group) > 1 for named in group]
        for name, weight in equal:
            shift = zlib.crc32(name.encode(errors="replace"))
            weight.data.copy_(weight.data.roll(shift % max(1, weight.numel())))
        return [weight for _, weight in equal]

    def _place_of_draw(self, _: int) -> int:
        for frame, _line in traceback.walk_stack(sys._getframe()):
            if frame.f_code.co_name == "__init__" or frame.f_globals is vars(nn.init):
                return -self._calls
        return next(self._other_draws)
