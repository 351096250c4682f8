"""Finds the modules that compute otherwise in training mode, and switches dropout off.

Each function takes a model's modules by path, the outermost first.
"""

import inspect
from collections.abc import Iterable, Mapping

from torch import nn
from torch.nn.modules.dropout import _DropoutNd

from ...records import Word


class Mode(Word):
    TRAINING = "training"
    EVALUATION = "evaluation"
    FROZEN = "frozen"  # in evaluation mode, inside a model that is not


def modes_that_matter(modules: Mapping[str, nn.Module]) -> dict[str, Mode]:
    """Returns the mode of each module whose results depend on its mode, by path."""
    if not modules:
        return {}
    outermost = next(iter(modules.values()))
    modes = {}
    for path, module in modules.items():
        if not _depends_on_mode(module):
            continue
        if module.training:
            modes[path] = Mode.TRAINING
        elif outermost.training:
            modes[path] = Mode.FROZEN
        else:
            modes[path] = Mode.EVALUATION
    return modes


def dropout_rates(modules: Mapping[str, nn.Module]) -> dict[str, float]:
    """Returns each dropout rate by the path of its attribute, such as `block.dropout.p`."""
    rates = {}
    for path, module in modules.items():
        for name, value in vars(module).items():
            if _names_a_rate(module, name) and isinstance(value, float) and 0 < value < 1:
                rates[f"{path}.{name}".lstrip(".")] = value
    return rates


def disable_dropout(modules: Mapping[str, nn.Module], rate_paths: Iterable[str]) -> None:
    """Sets dropout rates to zero. Compiled dropout draws other numbers, so it can't be compared."""
    for rate_path in rate_paths:
        module_path, _, name = rate_path.rpartition(".")
        setattr(modules[module_path], name, 0.0)


def _depends_on_mode(module: nn.Module) -> bool:
    if isinstance(module, _DropoutNd):
        return module.p > 0
    if type(module).__module__.startswith("torch."):
        return bool(getattr(module, "track_running_stats", 0) or getattr(module, "dropout", 0))
    # Any other module does if its `forward` mentions `training`.
    forward = inspect.unwrap(type(module).forward)
    code = getattr(forward, "__code__", None)
    return code is not None and "training" in code.co_names


def _names_a_rate(module: nn.Module, attribute: str) -> bool:
    if isinstance(module, _DropoutNd):
        return attribute == "p"
    return "dropout" in attribute  # attention modules keep their rate as a bare float
