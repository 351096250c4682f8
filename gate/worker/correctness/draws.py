"""Gives a precise run eager's random numbers: one seed draws other numbers in another dtype."""

from collections import defaultdict, deque
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map, tree_map_only

from ..model.randomness import generator_state


class SameDraws(TorchDispatchMode):
    """Records what random operators return, and once `replaying` is set, returns it again."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.replaying = False
        self._draws: dict[Any, deque[Any]] = defaultdict(deque)

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if torch.Tag.nondeterministic_seeded not in getattr(op, "tags", ()):
            return op(*args, **(kwargs or {}))
        state = generator_state()
        result = op(*args, **(kwargs or {}))
        if state == generator_state():  # attention without dropout, for one
            return result
        if self.replaying:
            return tree_map(lambda new, old: new.copy_(old), result, self._draws[op].popleft())
        self._draws[op].append(tree_map_only(torch.Tensor, torch.clone, result))
        return result
