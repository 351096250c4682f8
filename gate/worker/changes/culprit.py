"""Names the submodule in which a change starts."""

import functools
from collections.abc import Iterable, Sequence

from ..correctness.compare import Pair
from ..correctness.trace import Call, describe, find_culprit, source_of
from ..model.copies import Model
from ..model.state import find_state
from .sketch import are_among, is_further


def of_outputs(before: Sequence[Call], now: list[Call], share: float) -> str:
    """`share` is by how much two tensors may differ, and still agree."""
    return find_culprit(list(before), now, functools.partial(are_among, share=share))


def of_gradients(pairs: Iterable[Pair], model: Model, calls: list[Call]) -> str:
    """The layer nearest the output, since the backward pass starts there."""
    order = {call["path"]: call["start"] for call in reversed(calls)}
    last = max((pair.path for pair in pairs), key=lambda p: order.get(p.rpartition(".")[0], 0))
    return of_tensor(last, model, calls)


def of_lost_precision(exact: Sequence[Call], before: Sequence[Call], now: list[Call]) -> str:
    """`exact` and `before` are the base's calls in its wide run, and in its own dtype."""
    by_call = {(call["path"], call["number"]): call for call in exact}
    both = [
        call | {end: (call[end], by_call[key][end]) for end in ("inputs", "outputs")}
        for call in before
        if (key := (call["path"], call["number"])) in by_call
    ]
    return find_culprit(both, now, lambda old, new: not is_further(new, *old))


def of_tensor(name: str, model: Model, calls: list[Call]) -> str:
    return of_module(name.rpartition(".")[0], model, calls)


def of_module(path: str, model: Model, calls: list[Call]) -> str:
    module = find_state(model).modules.get(path)
    site = next((call["site"] for call in calls if call["path"] == path), "")
    return "" if module is None else describe(path, source_of(module) or site)
