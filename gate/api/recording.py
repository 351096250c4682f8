"""Records a module's real inputs while the user's own code calls it, as a spec's `samples`."""

import inspect
import io
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from ..system.files import write_bytes


@contextmanager
def record_samples(
    module: torch.nn.Module, path: str | os.PathLike[str], calls: int = 4
) -> Iterator[None]:
    """Saves the module's first calls inside the block, as a file for the spec's `samples`."""
    if Path(path).suffix not in (".pt", ".pth"):
        raise ValueError(f"`{path}` must end in .pt")
    recorded: list[object] = []
    problems: list[TypeError] = []

    def record(_: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if len(recorded) + len(problems) >= calls:
            return
        try:
            sample = _as_sample(module, args, kwargs)
            recorded.append(_plain_copy(sample, "an argument"))  # before the call can change it
        except TypeError as error:  # raised in the end, so that the user's own run goes on
            problems.append(error)

    with module.register_forward_pre_hook(record, with_kwargs=True, prepend=True):
        yield
    if problems:
        raise problems[0]
    if not recorded:
        raise ValueError("nothing was recorded. Call the module itself, not its `forward`")
    content = io.BytesIO()
    torch.save(recorded, content)
    write_bytes(Path(path), content.getvalue())


def _as_sample(module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    """Returns a call's arguments as either a tuple or a dict, since a sample can't mix the two."""
    if not kwargs:
        return args
    names = [
        parameter.name
        for parameter in inspect.signature(module.forward).parameters.values()
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
    ]
    if len(names) < len(args):
        raise TypeError("a call mixes keywords with arguments that have no name. Use one kind")
    return dict(zip(names, args, strict=False)) | kwargs


def _plain_copy(value: Any, name: str) -> Any:
    """Copies a value to the CPU, in a form that loads without running code.

    Raises TypeError, which calls the value `name`, if it has no such form.
    """
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, Mapping):
        return {key: _plain_copy(item, f"`{key}`") for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(_plain_copy(item, name) for item in value)
    if value is None or type(value) in (bool, int, float, str, torch.dtype, torch.Size):
        return value
    raise TypeError(
        f"{name} is a {type(value).__name__}, but a samples file holds only tensors, numbers, text "
        "and plain containers. Make that argument in the factory instead"
    )
