"""torchgate: a CI gate for PyTorch models. `commands/run.py` is the place to start reading.

This folder is installed under the name `torchgate`, so imports inside it are relative.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .api.differences import max_diff, measure_discrepancies
    from .api.inference import (
        CorrectnessDynamicShapeError,
        CorrectnessTensorShapeError,
        CorrectnessValueError,
        GraphSpec,
        OutputSpec,
        check_dynamic_shape_boundary_inference,
        check_inference_output_correctness,
    )
    from .api.recording import record_samples
    from .api.running import RunResult, run_spec
    from .api.sweeps import make_dataframe_from_benchmark_data, run_benchmark
    from .api.tolerance import ToleranceResult, check_tolerance, write_tolerance_csv
    from .compat.sweeps.configs import make_configs, multi_run
    from .compat.sweeps.machine import get_machine, get_processor_name
    from .errors import BenchmarkError, GateError

__version__ = "0.1.0"

__all__ = [
    "BenchmarkError",
    "CorrectnessDynamicShapeError",
    "CorrectnessTensorShapeError",
    "CorrectnessValueError",
    "GateError",
    "GraphSpec",
    "OutputSpec",
    "RunResult",
    "ToleranceResult",
    "check_dynamic_shape_boundary_inference",
    "check_inference_output_correctness",
    "check_tolerance",
    "get_machine",
    "get_processor_name",
    "make_configs",
    "make_dataframe_from_benchmark_data",
    "max_diff",
    "measure_discrepancies",
    "multi_run",
    "record_samples",
    "run_benchmark",
    "run_spec",
    "write_tolerance_csv",
]

# The modules that define those names. The ones that need no torch are searched first.
_HOMES = (
    "errors",
    "compat.sweeps.configs",
    "compat.sweeps.machine",
    "api.sweeps",
    "api.running",
    "api.recording",
    "api.differences",
    "api.inference",
    "api.tolerance",
)


def __getattr__(name: str) -> object:
    """Imports a name of the Python API on first use, since the command must not import torch."""
    if name in __all__:
        for home in _HOMES:
            module = importlib.import_module(f".{home}", __name__)
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
