"""Seeds the generators of Python, numpy and torch, as far as the command has imported them."""

import functools
import itertools
import random
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from .imports import after_import


class Seeds:
    """Holds the seed in force, which a library also gets when it is imported later."""

    def __init__(self) -> None:
        self._seed = 0
        self._generators = itertools.count()  # those that were made without a seed, since then

    def install(self) -> None:
        random.seed(self._seed)
        after_import("numpy.random", self._on_numpy)
        after_import("torch", lambda torch: torch.manual_seed(self._seed))

    def seed_for(self, name: str) -> None:
        """Seeds by a name, so that what a test draws doesn't depend on the tests before it."""
        self._seed = zlib.crc32(name.encode(errors="replace"))
        self._generators = itertools.count()
        random.seed(self._seed)
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed(self._seed)
        if torch := sys.modules.get("torch"):
            _seed_torch(torch, self._seed)

    @contextmanager
    def set_aside(self, name: str) -> Iterator[None]:
        """Seeds by a name for a block, and then goes on as if that had drawn nothing."""
        own = self._seed, self._generators
        restores = [functools.partial(random.setstate, random.getstate())]
        if numpy_random := sys.modules.get("numpy.random"):
            restores.append(functools.partial(numpy_random.set_state, numpy_random.get_state()))
        if torch := sys.modules.get("torch"):
            restores.append(functools.partial(_seed_torch, torch, torch.initial_seed()))
            restores.append(functools.partial(torch.set_rng_state, torch.get_rng_state()))
        self.seed_for(name)
        try:
            yield
        finally:
            self._seed, self._generators = own
            for restore in restores:
                restore()

    def _on_numpy(self, numpy_random: ModuleType) -> None:
        numpy_random.seed(self._seed)
        make = numpy_random.default_rng

        def default_rng(seed: Any = None) -> Any:
            if seed is None:
                # torch's seed differs between a loader's workers, as the system's entropy would.
                torch = sys.modules.get("torch")
                worker = torch.initial_seed() if hasattr(torch, "initial_seed") and torch else 0
                seed = [self._seed, worker, next(self._generators)]
            return make(seed)

        vars(numpy_random)["default_rng"] = default_rng


def _seed_torch(torch: ModuleType, seed: int) -> None:
    """`torch.manual_seed` would format the stack for each kind of device that isn't in use."""
    torch.default_generator.manual_seed(seed)
    if accelerator := torch.accelerator.current_accelerator():
        module = torch.get_device_module(accelerator)
        getattr(module, "manual_seed_all", module.manual_seed)(seed)
