"""Sends the calls that a model's own `generate` makes through a backend.

`generate` calls the eager model that it belongs to. So that model's `forward` is replaced for a
while, by an attribute of the instance, with one that calls what the backend made of it.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

from ...model.copies import Model
from .decoders import parameters_of


@contextmanager
def routed(
    model: Model, prefill: Model, call: Model, watch: Callable[[Any], object] | None
) -> Iterator[None]:
    """Has `prefill` run in place of the model's `forward` once, and `call` from then on.

    `watch` gets each output. A model that is no `nn.Module` has no `forward`, and is left as it is.
    """
    if not isinstance(model, nn.Module):
        yield
        return
    attributes = vars(model)
    had_own_forward = "forward" in attributes  # as opposed to its class's
    original_forward = model.forward
    parameters = parameters_of(model)
    calls = itertools.chain([prefill], itertools.repeat(call))

    def restore() -> None:
        attributes.pop("forward", None)
        if had_own_forward:
            attributes["forward"] = original_forward

    @functools.wraps(original_forward)
    def forward(*args: Any, **kwargs: Any) -> Any:
        restore()  # `call` may itself call the model, and must find it as it was
        current = next(calls)
        if current is model:
            output = original_forward(*args, **kwargs)
        else:
            by_name = dict(zip(parameters, args, strict=False))  # as our other calls pass them
            output = current(**by_name, **kwargs)
        attributes["forward"] = forward
        if watch is not None:
            watch(output)
        return output

    attributes["forward"] = forward
    try:
        yield
    finally:
        restore()
