"""The task behind `torchgate init`, which finds out what is needed to write a model's spec.

The user names a model on a hub, a factory (a function that returns a model and its samples), or a
module's class. A bare module has no samples, so inputs are guessed from its first layers, and
tried until one runs.
"""

import inspect
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ...catalog.workloads import GENERATION
from ...protocol import Message
from ...records import Description, Hub, Input, ModelCase, Status
from ..devices import Hardware
from ..model import hub
from ..model.copies import Copy, Model
from ..model.loading import load_function
from ..model.samples import parse_samples
from ..process.failures import CaseFailed, headline
from ..workloads import workload
from .assignment import Assignment

# The sizes of a guessed input. Each is a choice: small, so that a guess is quick to try.
_BATCH_SIZE = 2
_SEQUENCE_LENGTH = 16
# Common sides of an image, in the order in which they are tried: CIFAR has 32, MNIST 28, and most
# ImageNet models 224.
_IMAGE_SIDES = (32, 28, 64, 224)
# A choice: the first layer to be defined isn't always the first to run, but a late one rarely is.
_MAX_LAYERS_TO_GUESS_FROM = 5
# Where torch's linear, recurrent, attention and batch norm layers keep their width.
_WIDTH_ATTRIBUTES = ("in_features", "input_size", "embed_dim", "num_features")


def describe_model(work: Assignment) -> None:
    """Sends the controller a description of the case's model.

    The case's `params` hold the `arguments` to build it with, and any `inputs` that the user gave.
    """
    if work.case.hub:
        description = _describe_hub_model(work.case.hub, work.case)
    else:
        description = _describe_own_model(work.case)
    work.channel.send(Message(description=description))


def project_import_path() -> tuple[str, ...]:
    """Returns the folders on `sys.path` that are not part of Python's installation."""
    prefixes = (sys.prefix, sys.base_prefix)
    return tuple(
        entry for entry in sys.path if not entry.startswith(prefixes) and Path(entry).is_dir()
    )


def _describe_hub_model(source: Hub, case: ModelCase) -> Description:
    model, inputs = hub.load(source)
    _call_once(model.eval(), inputs, by_name=True)
    generates = _can_generate(model, hub.make_call(inputs, model), case)
    return Description(class_name=type(model).__name__, inputs=tuple(inputs), generates=generates)


def _describe_own_model(case: ModelCase) -> Description:
    arguments = case.params["arguments"]
    build = load_function(case.factory, Path.cwd())
    file_or_module, _, name = case.factory.rpartition(":")
    how_to_import = Description(
        module=_imported_name(file_or_module), import_path=project_import_path(), class_name=name
    )

    if isinstance(build, type) and issubclass(build, nn.Module):
        missing = [needed for needed in _required_parameters(build) if needed not in arguments]
        if missing:  # it can't be built, so only the names of its inputs are known
            input_names = _required_parameters(build.forward)[1:]  # the first is `self`
            inputs = [Input(input_name, shape=()) for input_name in input_names]
            return replace(how_to_import, missing=tuple(missing), inputs=tuple(inputs))

    try:
        built = build(**arguments)
    except TypeError as error:
        cause = f"{headline(error)}. Give its arguments as `--param NAME=VALUE`"
        raise CaseFailed(Status.MODEL_FAIL_TO_LOAD, cause) from error

    if isinstance(built, tuple | list) and len(built) == 2 and callable(built[0]):  # a factory
        model, samples = built
        parse_samples(samples)  # raises if they are malformed
        return Description(generates=_can_generate(model, samples, case))
    if not isinstance(built, nn.Module):
        cause = f"it gives a {type(built).__name__}. Name a module's class, or a factory"
        raise CaseFailed(Status.MODEL_FAIL_TO_LOAD, cause)

    given = [Input("", tuple(shape), below) for shape, below in case.params["inputs"]]
    inputs = _find_inputs(built.eval(), given)
    tensors = tuple(hub.make_tensor(item) for item in inputs)
    generates = _can_generate(built, tensors, case)
    return replace(how_to_import, inputs=tuple(inputs), generates=generates)


def _imported_name(file_or_module: str) -> str:
    """Returns the name in `sys.modules` of a file or module that has been imported."""
    if not file_or_module.endswith(".py"):
        return file_or_module
    file = str(Path(file_or_module).resolve())
    modules = list(sys.modules.items())
    return next(name for name, module in modules if vars(module).get("__file__") == file)


def _required_parameters(function: Callable[..., Any]) -> list[str]:
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return [
        parameter.name
        for parameter in inspect.signature(function).parameters.values()
        if parameter.default is parameter.empty and parameter.kind not in variadic
    ]


def _can_generate(model: Model, samples: object, case: ModelCase) -> bool:
    """Tells whether the model runs in `mode: generation`, by trying it on the first sample."""
    with suppress(Exception):
        first_sample = parse_samples(samples)[:1]
        copy = Copy(model, samples=first_sample, dropout={}, hardware=Hardware(case.device))
        generation = workload(copy, replace(case, mode=GENERATION))
        return bool(generation.observe())
    return False


def _find_inputs(model: nn.Module, given: list[Input]) -> list[Input]:
    """Returns the given inputs if the model runs on them. Without any, it tries its guesses."""
    input_count = max(1, len(_required_parameters(model.forward)))
    attempts: Iterable[list[Input]]
    if given:
        attempts = [given]
        refusal = "it takes not those inputs"
    else:
        attempts = ([guess] * input_count for guess in _guess_inputs(model))
        refusal = "it takes none of the usual inputs"

    problem = "none of its layers shows a shape"
    for inputs in attempts:
        try:
            _call_once(model, inputs, by_name=False)
            return inputs
        except Exception as error:
            problem = headline(error)
    remedy = "Give each one's shape, such as `--input 8x3x64x64`, or `--input 8x16:1000` for ids"
    raise CaseFailed(Status.MODEL_FAIL_TO_LOAD, f"{refusal}: {problem}. {remedy}")


def _guess_inputs(model: nn.Module) -> Iterator[Input]:
    """Yields inputs that would fit one of the model's first layers with parameters."""
    layers = [module for module in model.modules() if list(module.parameters(recurse=False))]
    for layer in layers[:_MAX_LAYERS_TO_GUESS_FROM]:
        yield from _inputs_that_fit(layer)


def _inputs_that_fit(layer: Any) -> Iterator[Input]:
    if isinstance(layer, nn.Embedding):
        yield Input("", (_BATCH_SIZE, _SEQUENCE_LENGTH), below=layer.num_embeddings)
        return
    if hasattr(layer, "in_channels"):  # a convolution
        for side in _IMAGE_SIDES:
            spatial_sizes = [side] * len(layer.kernel_size)
            yield Input("", (_BATCH_SIZE, layer.in_channels, *spatial_sizes))
        return
    widths = [getattr(layer, name) for name in _WIDTH_ATTRIBUTES if hasattr(layer, name)]
    if not widths:
        widths = [math.prod(getattr(layer, "normalized_shape", (1,)))]
    for width in widths:
        flat = Input("", (_BATCH_SIZE, width))
        sequence = Input("", (_BATCH_SIZE, _SEQUENCE_LENGTH, width))
        if isinstance(layer, nn.Linear):
            yield from (flat, sequence)
        else:
            yield from (sequence, flat)


def _call_once(model: nn.Module, inputs: list[Input], *, by_name: bool) -> None:
    """Calls the model on made-up tensors, and so raises if it doesn't take such inputs."""
    tensors = [hub.make_tensor(item) for item in inputs]
    with torch.no_grad():
        if by_name:
            model(**{item.name: tensor for item, tensor in zip(inputs, tensors, strict=True)})
        else:
            model(*tensors)
