"""torchgate: a CI gate for PyTorch models. `flow/run.py` is the place to start reading.

Imports inside the package are relative, because workers load it under another name.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .api import *  # noqa: F403

__version__ = "0.1.0"

__all__ = [  # noqa: F405
    "CorrectnessDynamicShapeError",
    "CorrectnessTensorShapeError",
    "CorrectnessValueError",
    "GraphSpec",
    "OutputSpec",
    "ToleranceResult",
    "check_dynamic_shape_boundary_inference",
    "check_inference_output_correctness",
    "check_tolerance",
    "max_diff",
    "measure_discrepancies",
    "write_tolerance_csv",
]


def __getattr__(name: str) -> object:
    """The Python API imports torch, which the command must not, so it loads on first use."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(".api", __name__), name)
