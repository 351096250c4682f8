"""Names the submodule in which a change starts, with its file and line, or returns "".

A `Call` is one traced call of a submodule. It holds a projection of each input and output: a few
numbers that are about as far apart as the tensors are.
"""

import functools
from collections.abc import Iterable, Sequence

from ..correctness.trace import Call, describe, find_culprit, source_of
from ..model.copies import Model
from ..model.state import find_state
from .projections import Projection, are_among, is_further
from .weights import parent_path


def of_outputs(before: Sequence[Call], now: list[Call], tolerance: float) -> str:
    """Names the first submodule whose inputs agree within `tolerance`, and whose outputs don't."""
    return find_culprit(list(before), now, functools.partial(are_among, tolerance=tolerance))


def of_gradients(parameters: Iterable[str], model: Model, calls: list[Call]) -> str:
    """Names the parameters' layer that is nearest the output, where the backward pass starts."""
    first_starts: dict[str, int] = {}
    for call in calls:
        first_starts.setdefault(call["path"], call["start"])
    last = max(parameters, key=lambda name: first_starts.get(parent_path(name), 0))
    return of_tensor(last, model, calls)


def of_lost_precision(exact: Sequence[Call], before: Sequence[Call], now: list[Call]) -> str:
    """Names the first submodule whose outputs, but not its inputs, are less precise than before.

    `exact` has the base's calls in float64, and `before` has them in the case's own dtype.
    """
    exact_calls = {(call["path"], call["number"]): call for call in exact}
    # Each of the base's calls, with a pair for its inputs and outputs: its own, and the exact ones.
    paired = []
    for call in before:
        exact_call = exact_calls.get((call["path"], call["number"]))
        if exact_call is not None:
            inputs = call["inputs"], exact_call["inputs"]
            outputs = call["outputs"], exact_call["outputs"]
            paired.append(call | {"inputs": inputs, "outputs": outputs})

    def is_as_precise(
        pair: tuple[list[Projection], list[Projection]], new: list[Projection]
    ) -> bool:
        old, true = pair
        return not is_further(new, old, true)

    return find_culprit(paired, now, is_as_precise)


def of_tensor(name: str, model: Model, calls: list[Call]) -> str:
    """Names the module that holds the tensor."""
    return of_module(parent_path(name), model, calls)


def of_module(path: str, model: Model, calls: list[Call]) -> str:
    """Names the module with its `forward`'s line or, for one of torch's own, its caller's line."""
    module = find_state(model).modules.get(path)
    if module is None:
        return ""
    call_site = next((call["site"] for call in calls if call["path"] == path), "")
    return describe(path, source_of(module) or call_site)
