"""Sends the calls that a model's own `generate` makes through a backend."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

from ...model.copies import Model
from .decoders import parameters_of


@contextmanager
def routed(model: Model, call: Model, watch: Callable[[Any], object]) -> Iterator[None]:
    """`watch` gets each output. While `call` runs, the model is as it was."""
    if not isinstance(model, nn.Module):
        yield
        return
    attributes = vars(model)
    own = {name: attributes[name] for name in attributes.keys() & {"forward"}}
    target, names = model.forward, parameters_of(model)

    def restore() -> None:
        attributes.pop("forward", None)
        attributes.update(own)

    @functools.wraps(model.forward)
    def forward(*args: Any, **kwargs: Any) -> Any:
        restore()
        named = dict(zip(names, args, strict=False))  # as all our other calls pass them
        output = target(*args, **kwargs) if call is model else call(**named, **kwargs)
        attributes["forward"] = forward
        watch(output)
        return output

    attributes["forward"] = forward
    try:
        yield
    finally:
        restore()
