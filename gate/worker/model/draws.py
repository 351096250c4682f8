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
from torch.utils._pytree import tree_leaves

from .state import storage_of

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
        self._seed, self._place, self._repeats = seed, place, _Repeats()
        self._kinds: Counter[str] = Counter()
        # By the generator's state. Code that restores it, as checkpointing does, repeats a draw.
        self._places: dict[int, int] = {}

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(op, "overloadpacket", None)
        self._repeats.has_read |= name in _HOST_READS
        is_random = torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())
        if not is_random or _has_own_generator(args, kwargs):
            return op(*args, **kwargs)
        given = _arguments(op, args, kwargs)
        if name is aten.native_dropout and given["train"] is not False and given["p"] < 1:
            kept = self._draw("uniform", args[0]) >= given["p"]
            return args[0] * kept * (1 / (1 - given["p"])), kept
        result, has_drawn = _run_seeded(0, op, args, kwargs)
        if not has_drawn:  # attention without dropout, for one
            return result
        first = tree_leaves(result)[0]
        if name in (aten.rand, aten.rand_like) and not first.is_complex():
            return result.copy_(self._draw("uniform", result))
        if name in (aten.uniform_, aten.uniform) and not first.is_complex():
            width = given["to"] - given["from"]
            return result.copy_(self._draw("uniform", result).mul_(width).add_(given["from"]))
        if name in (aten.bernoulli_, aten.bernoulli):
            # This way round, it agrees with dropout that is written as `rand() > rate`.
            return result.copy_(self._draw("uniform", result) >= 1 - given.get("p", args[0]))
        if name in (aten.randn, aten.randn_like) and not first.is_complex():
            return result.copy_(self._draw("normal", result))
        if name in (aten.normal_, aten.normal) and not first.is_complex():
            return result.copy_(self._draw("normal", result)).mul_(given["std"]).add_(given["mean"])
        seed = self._next_seed(str(name), first)
        if name in _IN_PLACE:
            usual = torch.empty(result.shape, dtype=torch.float32)
            return result.copy_(_run_seeded(seed, op, (usual, *args[1:]), kwargs)[0])
        return _run_seeded(seed, op, args, kwargs)[0]

    def _draw(self, distribution: str, like: torch.Tensor) -> torch.Tensor:
        generator = torch.Generator().manual_seed(self._next_seed(distribution, like))
        draw = torch.rand if distribution == "uniform" else torch.randn
        values = draw(like.shape, generator=generator, dtype=torch.float32, device="cpu")
        return values.to(like.device)

    def _next_seed(self, distribution: str, like: torch.Tensor) -> int:
        self._repeats.note_draw()
        kind, state = f"{distribution} {like.numel()}", int(torch.randint(2**62, (), device="cpu"))
        if state not in self._places:
            self._places[state] = self._place(self._kinds[kind])
            self._kinds[kind] += 1
            self.counts[distribution] += like.numel()
        recipe = f"{self._seed()} {self._repeats.count} {self._places[state]} {kind}"
        return zlib.crc32(recipe.encode())


class TracedDraws(FreshDraws):
    """Also follows each draw into the tensors that are made from it."""

    def __init__(self, seed: Callable[[], int]) -> None:
        super().__init__(seed)
        self._sources: dict[int, frozenset[int]] = {}  # by the address of a storage

    def sources(self, *values: object) -> frozenset[int]:
        """The numbers of the draws behind the tensors among `values`."""
        return frozenset().union(*(self._sources.get(a, ()) for a in _addresses(values)))

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        drawn, is_foreign = len(self._places), op is aten.lift_fresh.default
        sources = frozenset[int]() if is_foreign else self.sources(args, kwargs)
        result = super().__torch_dispatch__(op, types, args, kwargs)
        if len(self._places) > drawn:
            sources = frozenset([drawn])
        self._sources.update(dict.fromkeys(_addresses(result), sources))
        return result


def _addresses(values: object) -> list[int]:
    tensors = (leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor))
    return [storage.data_ptr() for storage in map(storage_of, tensors) if storage]


@contextmanager
def building_by_recipe() -> Iterator["TracedDraws"]:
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
        with (draws := TracedDraws(seed_in_force)):
            yield draws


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


def _run_seeded(seed: int, op: Any, args: tuple[Any, ...], kwargs: Any) -> tuple[Any, bool]:
    """The result, and whether it drew at all. The generators stay as they were."""
    generators = [torch.default_generator]
    for accelerator in (torch.cuda, torch.xpu):
        generators += accelerator.default_generators if accelerator.is_initialized() else ()
    usual = [generator.get_state() for generator in generators]
    seeded = [generator.manual_seed(seed).get_state() for generator in generators]
    try:
        result = op(*args, **kwargs)
        return result, not all(map(torch.equal, seeded, (g.get_state() for g in generators)))
    finally:
        for generator, state in zip(generators, usual, strict=True):
            generator.set_state(state)
