"""Random numbers that follow from how each is drawn, and not from what was drawn before.

Under one seed, a reordered layer shifts every later draw. Here each random operator is seeded
afresh, so a tensor's values show its *recipe*: the distribution, and whatever was done to it since.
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
from typing import Any, NamedTuple
from unittest import mock

import numpy
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from .state import storage_of

aten = torch.ops.aten

# A choice: after so many equal draws in one place, we assume a loop that waits for another value.
# Fewer would take a stack of equal layers for such a loop, and more would make a real one slow.
_MAX_ROUNDS = 500
# A choice: a draw counts as this much of a round if Python was not seen to read a value before it.
_UNREAD_ROUND_WEIGHT = 0.05
# Any range will do that is wide enough for two states of a generator never to give the same number.
_STATE_RANGE = 2**62
# Stands for any seed that no module set itself. `torch.initial_seed()` is never negative.
_NO_MODULE_SEED = -1

# The operators through which Python code reads a tensor's values.
_HOST_READS = (aten._local_scalar_dense, aten.is_nonzero, aten.nonzero)
# The other distributions that fill a tensor in place.
_IN_PLACE_DRAWS = (aten.exponential_, aten.cauchy_, aten.log_normal_, aten.geometric_)
# The functions of `numpy.random` and of `random` that are seeded afresh while a factory runs.
_NUMPY_DRAWS = (
    "rand",
    "randn",
    "random",
    "random_sample",
    "randint",
    "uniform",
    "normal",
    "standard_normal",
    "choice",
    "permutation",
    "shuffle",
    "binomial",
    "beta",
    "gamma",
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
    """While it is active, seeds each of torch's random operators by the kind of its draw.

    A draw's *kind* is its distribution and its number of elements. A generator that the model
    passes in is left alone, as its values are the model's own.
    """

    def __init__(
        self,
        seed: Callable[[], int] = torch.initial_seed,
        place: Callable[[int], int] = lambda number: 0,
    ) -> None:
        """`place` maps the number of earlier draws of a kind to a further part of the next's seed.

        Draws of one kind and place have equal values. By default, all have the same place.
        """
        super().__init__()  # type: ignore[no-untyped-call]
        # The elements drawn, by distribution. Equal values can't show that a draw is used twice.
        self.counts: Counter[str] = Counter()
        self._seed = seed
        self._place = place
        self._retries = _RetryCounter()
        self._draws_by_kind: Counter[str] = Counter()
        # Code that restores the global generator's state, as checkpointing does, repeats a draw.
        self._places_by_state: dict[int, int] = {}

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(op, "overloadpacket", None)
        if name in _HOST_READS:
            self._retries.note_read()
        is_random = torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())
        if not is_random or _has_own_generator(args, kwargs):
            return op(*args, **kwargs)

        named = _arguments_by_name(op, args, kwargs)
        if name is aten.native_dropout and named["train"] is not False and named["p"] < 1:
            is_kept = self._draw("uniform", args[0]) >= named["p"]
            return args[0] * is_kept * (1 / (1 - named["p"])), is_kept

        # A trial run gives the result's shape and dtype, and shows whether the operator draws.
        result, has_drawn = _run_seeded(0, op, args, kwargs)
        if not has_drawn:  # attention without dropout, for one
            return result

        # The common distributions are all derived from two, so that every spelling draws alike.
        first_output = tree_leaves(result)[0]
        is_real = not first_output.is_complex()
        if name in (aten.rand, aten.rand_like) and is_real:
            return result.copy_(self._draw("uniform", result))
        if name in (aten.uniform_, aten.uniform) and is_real:
            width = named["to"] - named["from"]
            return result.copy_(self._draw("uniform", result).mul_(width).add_(named["from"]))
        if name in (aten.bernoulli_, aten.bernoulli):
            probability = named.get("p", args[0])
            # This way round, it agrees with dropout that is written as `rand() > rate`.
            return result.copy_(self._draw("uniform", result) >= 1 - probability)
        if name in (aten.randn, aten.randn_like) and is_real:
            return result.copy_(self._draw("normal", result))
        if name in (aten.normal_, aten.normal) and is_real:
            return result.copy_(self._draw("normal", result)).mul_(named["std"]).add_(named["mean"])

        # Any other operator runs again, under a seed of its kind.
        seed = self._next_seed(str(name), first_output)
        if name in _IN_PLACE_DRAWS:
            in_float32 = torch.empty(result.shape, dtype=torch.float32)
            drawn = _run_seeded(seed, op, (in_float32, *args[1:]), kwargs).result
            return result.copy_(drawn)
        return _run_seeded(seed, op, args, kwargs).result

    def _draw(self, distribution: str, like: torch.Tensor) -> torch.Tensor:
        """Draws standard uniform or normal values, in float32 on the CPU whatever `like` is."""
        generator = torch.Generator().manual_seed(self._next_seed(distribution, like))
        draw = torch.rand if distribution == "uniform" else torch.randn
        values = draw(like.shape, generator=generator, dtype=torch.float32, device="cpu")
        return values.to(like.device)

    def _next_seed(self, distribution: str, like: torch.Tensor) -> int:
        self._retries.note_draw()
        kind = f"{distribution} {like.numel()}"
        # A number from the global generator both names its state and advances it.
        state = int(torch.randint(_STATE_RANGE, (), device="cpu"))
        if state not in self._places_by_state:
            self._places_by_state[state] = self._place(self._draws_by_kind[kind])
            self._draws_by_kind[kind] += 1
            self.counts[distribution] += like.numel()
        recipe = f"{self._seed()} {self._retries.count} {self._places_by_state[state]} {kind}"
        return zlib.crc32(recipe.encode())


class TracedDraws(FreshDraws):
    """Also numbers the draws, and follows each into the tensors that are made from it."""

    def __init__(self, seed: Callable[[], int]) -> None:
        super().__init__(seed)
        self._sources_by_address: dict[int, frozenset[int]] = {}

    def sources(self, *values: object) -> frozenset[int]:
        """Returns the numbers of the draws behind the tensors among `values`."""
        numbers: set[int] = set()
        for address in _storage_addresses(values):
            numbers.update(self._sources_by_address.get(address, ()))
        return frozenset(numbers)

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        draws_before = len(self._places_by_state)
        # A tensor that is made from Python's or numpy's data may lie where a drawn one was freed.
        is_from_outside = op is aten.lift_fresh.default
        sources = frozenset[int]() if is_from_outside else self.sources(args, kwargs)
        result = super().__torch_dispatch__(op, types, args, kwargs)
        if len(self._places_by_state) > draws_before:
            sources = frozenset([draws_before])
        for address in _storage_addresses(result):
            self._sources_by_address[address] = sources
        return result


@contextmanager
def building_by_recipe() -> Iterator[TracedDraws]:
    """Seeds every draw of torch, numpy and `random` afresh, for a factory that runs inside.

    A seed that the factory sets is ignored, since it says nothing about the model. One that a
    module sets is part of the model, and counts.
    """
    module_seeds: set[int] = set()
    real_manual_seed = torch.manual_seed

    def manual_seed(seed: int) -> torch.Generator:
        if any(isinstance(frame.f_locals.get("self"), nn.Module) for frame in _callers()):
            module_seeds.add(int(seed))
        return real_manual_seed(seed)

    def seed_in_force() -> int:
        seed = torch.initial_seed()
        return seed if seed in module_seeds else _NO_MODULE_SEED

    with ExitStack() as patches:
        for module in (torch, torch.random):
            patches.enter_context(mock.patch.object(module, "manual_seed", manual_seed))
        for library, names in ((numpy.random, _NUMPY_DRAWS), (random, _PYTHON_DRAWS)):
            retries = _RetryCounter()
            for name in names:
                fresh = functools.partial(_draw_afresh, library, getattr(library, name), retries)
                patches.enter_context(mock.patch.object(library, name, fresh))
        draws = TracedDraws(seed_in_force)
        with draws:
            yield draws


class _RetryCounter:
    """Detects a loop that draws until its values fit, which equal draws would never end.

    `count` is part of each seed. It stays 0 until there is such a loop, and then rises.
    """

    def __init__(self) -> None:
        self.count = 0
        self._has_read = False  # since the last draw
        self._initialiser: FrameType | None = None  # the call of `torch.nn.init` that drew last
        self._initialiser_retries = 0
        self._rounds_by_stack: dict[object, float] = defaultdict(float)
        self._other_retries = 0

    def note_read(self) -> None:
        """Notes that Python has read a tensor's value, as such a loop does to test it."""
        self._has_read = True

    def note_draw(self) -> None:
        frames = list(_callers())
        initialiser = _innermost_initialiser(frames)
        if initialiser:
            # Within one call of a function of `torch.nn.init`, any further draw is a retry.
            if initialiser is self._initialiser:
                self._initialiser_retries += 1
            else:
                self._initialiser_retries = 0
            self.count = self._initialiser_retries
        else:
            # Such a loop looks at what it drew, though not always where we can see it.
            stack = tuple((frame.f_code, frame.f_lineno) for frame in frames)
            self._rounds_by_stack[stack] += 1 if self._has_read else _UNREAD_ROUND_WEIGHT
            if self._rounds_by_stack[stack] > _MAX_ROUNDS:
                self._other_retries += 1
            self.count = self._other_retries
        self._initialiser = initialiser
        self._has_read = False


def _innermost_initialiser(frames: list[FrameType]) -> FrameType | None:
    for frame in frames:
        if frame.f_code.co_filename == nn.init.__file__:
            return frame
    return None


def _callers() -> Iterator[FrameType]:
    """Yields the frames above the one that iterates over this, the innermost first."""
    frame: FrameType | None = sys._getframe(2)
    while frame:
        yield frame
        frame = frame.f_back


def _draw_afresh(library: Any, draw: Any, retries: _RetryCounter, *args: Any, **kwargs: Any) -> Any:
    """Seeds `numpy.random` or `random`, and then calls its function `draw`."""
    retries.note_draw()
    library.seed(1 + retries.count)
    return draw(*args, **kwargs)


def _storage_addresses(values: object) -> list[int]:
    addresses = []
    for leaf in tree_leaves(values):
        if isinstance(leaf, torch.Tensor):
            storage = storage_of(leaf)
            if storage:
                addresses.append(storage.data_ptr())
    return addresses


def _has_own_generator(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    # The dispatcher may wrap the default generator in a new object, so compare what they wrap.
    default: Any = torch.default_generator
    generators: list[Any] = [
        value for value in (*args, *kwargs.values()) if type(value) is torch.Generator
    ]
    return any(generator._cdata != default._cdata for generator in generators)


def _arguments_by_name(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Returns all the arguments of an operator's call, including its defaults."""
    declared = op._schema.arguments
    defaults = {item.name: item.default_value for item in declared if item.has_default_value()}
    positional = {item.name: value for item, value in zip(declared, args, strict=False)}
    return defaults | positional | kwargs


class _SeededRun(NamedTuple):
    result: Any
    has_drawn: bool


def _run_seeded(seed: int, op: Any, args: tuple[Any, ...], kwargs: Any) -> _SeededRun:
    """Runs an operator under a seed, and leaves torch's generators as they were."""
    generators = [torch.default_generator]
    for accelerator in (torch.cuda, torch.xpu):
        if accelerator.is_initialized():
            generators.extend(accelerator.default_generators)
    saved_states = [generator.get_state() for generator in generators]
    seeded_states = [generator.manual_seed(seed).get_state() for generator in generators]
    try:
        result = op(*args, **kwargs)
        has_drawn = any(
            not torch.equal(state, generator.get_state())
            for generator, state in zip(generators, seeded_states, strict=True)
        )
        return _SeededRun(result, has_drawn)
    finally:
        for generator, state in zip(generators, saved_states, strict=True):
            generator.set_state(state)
