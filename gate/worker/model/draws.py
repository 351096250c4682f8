"""Random numbers that follow from how each is drawn, and not from what was drawn before.

Under one seed, a reordered layer shifts every later draw. Here each random operator is seeded
afresh, so a tensor's values show its recipe: the distribution, and whatever was done to it since.
They are also the same in every dtype and layout, on every device, and for every form of dropout.
"""

import functools
import random
import sys
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any
from unittest import mock

import numpy
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten

# After so many equal draws in one place, we assume a loop that waits for another.
_MAX_ROUNDS, _UNSEEN_ROUND = 500, 0.05
_HOST_READS = (aten._local_scalar_dense, aten.is_nonzero, aten.nonzero)
_IN_PLACE = (aten.exponential_, aten.cauchy_, aten.log_normal_, aten.geometric_)
_NUMPY_DRAWS = (
    *("rand", "randn", "random", "random_sample", "randint", "uniform", "normal"),
    *("standard_normal", "choice", "permutation", "shuffle", "binomial", "beta", "gamma"),
)
_PYTHON_DRAWS = (
    "random",
    "uniform",
    "gauss",
    "randint",
    "randrange",
    "choice",
    "shuffle",
    "sample",
)


class FreshDraws(TorchDispatchMode):
    """A generator that the model passes in is left alone, as its values are the model's own."""

    def __init__(
        self,
        seed: Callable[[], int] = torch.initial_seed,
        place: Callable[[int], int] = lambda number: 0,
    ) -> None:
        """`place` is given how many draws of its kind came before. Equal places draw alike."""
        super().__init__()  # type: ignore[no-untyped-call]
        # Equal draws can't show that one is used twice, so they are counted, by distribution.
        self.counts: Counter[str] = Counter()
        self.kinds: Counter[str] = Counter()  # how many draws there were of each kind and size
        self._seed, self._place, self._repeats = seed, place, _Repeats()

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(op, "overloadpacket", None)
        self._repeats.has_read |= name in _HOST_READS
        is_random = torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())
        if not is_random or _has_own_generator(args, kwargs):
            return op(*args, **kwargs)
        given = _arguments(op, args, kwargs)
        if given.get("dropout_p") == 0:  # attention
            return op(*args, **kwargs)
        if name is aten.native_dropout and given["train"] is not False and given["p"] < 1:
            kept = self._draw("uniform", args[0]) < 1 - given["p"]
            return args[0] * kept * (1 / (1 - given["p"])), kept
        result = self._reseeded(op, args, kwargs)
        if not isinstance(result, torch.Tensor) or result.is_complex() or result.is_meta:
            return result
        if name in (aten.rand, aten.rand_like):
            return result.copy_(self._draw("uniform", result))
        if name in (aten.uniform_, aten.uniform):
            width = given["to"] - given["from"]
            return result.copy_(self._draw("uniform", result).mul_(width).add_(given["from"]))
        if name in (aten.bernoulli_, aten.bernoulli):
            return result.copy_(self._draw("uniform", result) < given.get("p", args[0]))
        if name in (aten.randn, aten.randn_like):
            return result.copy_(self._draw("normal", result))
        if name in (aten.normal_, aten.normal):
            return result.copy_(self._draw("normal", result)).mul_(given["std"]).add_(given["mean"])
        self._count(str(name), result)
        if name in _IN_PLACE:
            usual = torch.empty(result.shape, dtype=torch.float32)
            return result.copy_(self._reseeded(op, (usual, *args[1:]), kwargs))
        return result

    def _reseeded(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        usual = torch.initial_seed()
        self._repeats.note_draw()
        _seed_torch(self._seed_for(str(op.overloadpacket)))
        try:
            return op(*args, **kwargs)
        finally:
            _seed_torch(usual)

    def _draw(self, distribution: str, like: torch.Tensor) -> torch.Tensor:
        self._count(distribution, like)
        generator = torch.Generator().manual_seed(self._seed_for(f"{distribution} {like.numel()}"))
        draw = torch.rand if distribution == "uniform" else torch.randn
        return draw(like.shape, generator=generator, dtype=torch.float32, device="cpu").to(
            like.device
        )

    def _count(self, distribution: str, drawn: torch.Tensor) -> None:
        if torch._C._current_graph_task_id() < 0:  # activation checkpointing draws again
            self.counts[distribution] += drawn.numel()

    def _seed_for(self, kind: str) -> int:
        place = self._place(self.kinds[kind])
        self.kinds[kind] += 1
        return zlib.crc32(f"{self._seed()} {self._repeats.count} {place} {kind}".encode())


@contextmanager
def building_by_recipe() -> Iterator[None]:
    """For a factory. Its own seed says nothing about the model, unlike one that a module sets."""
    own_seeds: set[int] = set()
    manual_seed = torch.manual_seed

    def noting_seed(seed: int) -> torch.Generator:
        if any(isinstance(frame.f_locals.get("self"), nn.Module) for frame in _callers()):
            own_seeds.add(int(seed))
        return manual_seed(seed)

    def seed_in_force() -> int:
        return torch.initial_seed() if torch.initial_seed() in own_seeds else -1

    with ExitStack() as stack:
        for module in (torch, torch.random):
            stack.enter_context(mock.patch.object(module, "manual_seed", noting_seed))
        for library, names in ((numpy.random, _NUMPY_DRAWS), (random, _PYTHON_DRAWS)):
            repeats = _Repeats()
            for name in names:
                fresh = functools.partial(_draw_afresh, library, getattr(library, name), repeats)
                stack.enter_context(mock.patch.object(library, name, fresh))
        stack.enter_context(FreshDraws(seed_in_force))
        yield


class _Repeats:
    """Counts the rounds of a loop that draws until its values fit, which equal draws never do."""

    def __init__(self) -> None:
        self.count, self.has_read = 0, False
        self._initialiser: FrameType | None = None  # a running function of `torch.nn.init`
        self._rounds: dict[object, float] = defaultdict(float)  # by the place in the code
        self._overdue = self._own_draws = 0

    def note_draw(self) -> None:
        frames = list(_callers())
        initialiser = next((f for f in frames if f.f_code.co_filename == nn.init.__file__), None)
        if initialiser:
            self._own_draws = self._own_draws + 1 if initialiser is self._initialiser else 0
        else:
            # Such a loop looks at what it drew, though not always where we can see it.
            place = tuple((frame.f_code, frame.f_lineno) for frame in frames)
            self._rounds[place] += 1 if self.has_read else _UNSEEN_ROUND
            self._overdue += self._rounds[place] > _MAX_ROUNDS
        self.count = self._own_draws if initialiser else self._overdue
        self._initialiser, self.has_read = initialiser, False


def _draw_afresh(library: Any, draw: Any, repeats: _Repeats, *args: Any, **kwargs: Any) -> Any:
    repeats.note_draw()
    library.seed(1 + repeats.count)
    return draw(*args, **kwargs)


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(2)
    while frame:
        yield frame
        frame = frame.f_back


def _has_own_generator(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    generators = (value for value in (*args, *kwargs.values()) if type(value) is torch.Generator)
    return any(found._cdata != torch.default_generator._cdata for found in generators)  # type: ignore[attr-defined]


def _arguments(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    declared = op._schema.arguments
    defaults = {item.name: item.default_value for item in declared if item.has_default_value()}
    return defaults | dict(zip((item.name for item in declared), args, strict=False)) | kwargs


def _seed_torch(seed: int) -> None:
    """`torch.manual_seed` is slow, as it queues a call for each kind of device."""
    torch.default_generator.manual_seed(seed)
    for accelerator in (torch.cuda, torch.xpu):
        if accelerator.is_initialized():
            accelerator.manual_seed_all(seed)
