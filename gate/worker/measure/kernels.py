"""Digests the kernels in a profile, so that two sides can be shown to do the same native work.

A *kernel* is one of torch's own operators, or a graph that Inductor compiled. Only its own time
counts, without what it calls. All else, such as Python, an extension or a custom operator, is
*other* time, of which the digest says nothing.
"""

import json
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

from ...records import Kernels
from ...system.files import digest
from ..backends.cache import project_mentions_internals

# Inductor names a graph by its cache key, which is "None" for a graph that it can't hash.
_KERNEL = re.compile(r"aten::|## Call CompiledFxGraph (?!None )")
# What a trace says of a call's arguments. The last has those that are no tensors.
_ARGUMENTS = ("Input Dims", "Input Strides", "Input type", "Concrete Inputs")
# How the variables start that steer torch, its libraries of kernels, its threads and `malloc`.
_STEERING_VARIABLES = re.compile(r"(ATEN|MKL|MKLDNN|ONEDNN|DNNL|OPENBLAS|G?OMP|KMP|MALLOC)_")
_DENORMAL = 1e-40  # below 1.2e-38, the smallest normal float32
_DIGEST_LENGTH = 16  # hex digits. A choice: 64 bits rule out chance


def find_kernels(recording: Any, seconds: float) -> Kernels | None:
    """Describes an iteration of so many seconds, from a stopped profiler that recorded shapes.

    Returns None if the project may have changed what an operator or a graph's key stands for.
    """
    if project_mentions_internals():
        return None
    events = [event for event in recording.function_events if _KERNEL.match(event.name)]
    calls = _calls_in(recording)
    threads = {event.thread for event in events}  # the times of several would overlap
    if len(threads) != 1 or len(calls) < len(events):
        return None
    kernel_seconds = sum(event.self_cpu_time_total for event in events) / 1e6
    return Kernels(
        digest(calls, _settings())[:_DIGEST_LENGTH],
        calls=len(calls),
        other_seconds=max(0.0, seconds - kernel_seconds),
    )


def _calls_in(recording: Any) -> list[tuple[object, ...]]:
    """Lists each kernel's name and arguments. Only the Chrome trace has strides in every torch."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "trace.json")
        recording.export_chrome_trace(str(file))
        try:
            entries = json.loads(file.read_bytes())["traceEvents"]
        except (OSError, ValueError):  # the profiler doesn't escape every name
            return []
    kernels = [entry for entry in entries if _KERNEL.match(entry.get("name", ""))]
    kernels.sort(key=lambda entry: (entry["ts"], -entry["dur"]))
    return [(entry["name"], [entry["args"].get(key) for key in _ARGUMENTS]) for entry in kernels]


def _settings() -> tuple[object, ...]:
    """Returns what else chooses a kernel's code or speed, for the whole process."""
    mkldnn: Any = torch.backends.mkldnn
    return (
        sys.prefix,
        torch.__file__,
        torch.get_num_threads(),
        torch.are_deterministic_algorithms_enabled(),
        torch.backends.quantized.engine,
        mkldnn.enabled,
        mkldnn.deterministic,
        [kind.fp32_precision for kind in (mkldnn.matmul, mkldnn.conv, mkldnn.rnn)],
        bool(torch.tensor(_DENORMAL, dtype=torch.float32, device="cpu") * 1),  # or they are flushed
        sorted(item for item in os.environ.items() if _STEERING_VARIABLES.match(item[0])),
    )
