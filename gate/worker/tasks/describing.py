"""For `init`: whether a name is a factory or a class, and which inputs its model takes."""

import inspect
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import torch
from torch import nn

from ...catalog.workloads import GENERATION
from ...records import Description, Input, ModelCase, Status
from ..devices import Hardware
from ..model import hub
from ..model.copies import Copy, Model
from ..model.loading import load_function
from ..model.samples import parse_samples
from ..process.failures import CaseFailed, headline
from ..workloads import workload

_BATCH, _LENGTH = 2, 16
_SIDES = (32, 28, 64, 224)


def describe_model(case: ModelCase) -> Description:
    """The case's `params` hold the `arguments` to call it with, and any `inputs` given."""
    if case.hub:
        model, inputs = hub.load(case.hub)
        _try(model.eval(), inputs, by_name=True)
        generates = _generates(model, hub.make_call(inputs, model), case)
        return Description("", (), type(model).__name__, tuple(inputs), generates=generates)
    source = load_function(case.factory, Path.cwd())
    named = Description(_module_of(case), project_import_path(), case.factory.rpartition(":")[2])
    is_class = isinstance(source, type) and issubclass(source, nn.Module)
    if is_class and (
        missing := [n for n in _required(source) if n not in case.params["arguments"]]
    ):
        inputs = [Input(name, ()) for name in _required(cast(Any, source).forward)[1:]]
        return replace(named, missing=tuple(missing), inputs=tuple(inputs))
    try:
        built = source(**case.params["arguments"])
    except TypeError as error:
        cause = f"{headline(error)}. Give its arguments as `--param NAME=VALUE`"
        raise CaseFailed(Status.MODEL_FAIL_TO_LOAD, cause) from error
    if isinstance(built, tuple | list) and len(built) == 2 and callable(built[0]):
        parse_samples(built[1])
        return Description(generates=_generates(built[0], built[1], case))
    if not isinstance(built, nn.Module):
        cause = f"it gives a {type(built).__name__}. Name a module's class, or a factory"
        raise CaseFailed(Status.MODEL_FAIL_TO_LOAD, cause)
    given = [Input("", tuple(shape), below) for shape, below in case.params["inputs"]]
    inputs = _find_inputs(built.eval(), given)
    generates = _generates(built, tuple(map(hub.make_tensor, inputs)), case)
    return replace(named, inputs=tuple(inputs), generates=generates)


def _module_of(case: ModelCase) -> str:
    source = case.factory.rpartition(":")[0]
    if not source.endswith(".py"):
        return source
    file = str(Path(source).resolve())
    return next(name for name, m in list(sys.modules.items()) if vars(m).get("__file__") == file)


def _required(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    kinds = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return [p.name for p in parameters if p.default is p.empty and p.kind not in kinds]


def _generates(model: Model, samples: object, case: ModelCase) -> bool:
    with suppress(Exception):
        copy = Copy(model, parse_samples(samples)[:1], {}, Hardware(case.device))
        return bool(workload(copy, replace(case, mode=GENERATION)).observe())
    return False


def project_import_path() -> tuple[str, ...]:
    prefixes = (sys.prefix, sys.base_prefix)
    return tuple(
        entry for entry in sys.path if not entry.startswith(prefixes) and Path(entry).is_dir()
    )


def _find_inputs(model: nn.Module, given: list[Input]) -> list[Input]:
    needed = len(_required(model.forward)) or 1
    problem = "none of its layers shows a shape"
    for inputs in [given] if given else ([guess] * needed for guess in _guesses(model)):
        try:
            _try(model, inputs, by_name=False)
            return inputs
        except Exception as error:
            problem = headline(error)
    cause = f"it takes {'not those inputs' if given else 'none of the usual inputs'}: {problem}"
    remedy = "Give each one's shape, such as `--input 8x3x64x64`, or `--input 8x16:1000` for ids"
    raise CaseFailed(Status.MODEL_FAIL_TO_LOAD, f"{cause}. {remedy}")


def _guesses(model: nn.Module) -> Iterator[Input]:
    """From what the first few layers take."""
    layers: list[Any] = [
        m for m in model.modules() if next(m.parameters(recurse=False), None) is not None
    ]
    for layer in layers[:5]:
        if isinstance(layer, nn.Embedding):
            yield Input("", (_BATCH, _LENGTH), layer.num_embeddings)
        elif hasattr(layer, "in_channels"):
            for side in _SIDES:
                yield Input("", (_BATCH, layer.in_channels, *[side] * len(layer.kernel_size)))
        else:
            names = ("in_features", "input_size", "embed_dim", "num_features")
            widths = [getattr(layer, name) for name in names if hasattr(layer, name)]
            for width in widths or [math.prod(getattr(layer, "normalized_shape", (1,)))]:
                flat, sequence = Input("", (_BATCH, width)), Input("", (_BATCH, _LENGTH, width))
                yield from (flat, sequence) if isinstance(layer, nn.Linear) else (sequence, flat)


def _try(model: nn.Module, inputs: list[Input], by_name: bool) -> None:
    tensors = list(map(hub.make_tensor, inputs))
    with torch.no_grad():
        if by_name:
            model(**{item.name: tensor for item, tensor in zip(inputs, tensors, strict=True)})
        else:
            model(*tensors)
