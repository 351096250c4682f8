"""What an iteration does: its FLOPs, and where its time goes."""

from collections import Counter
from pathlib import Path
from typing import Any

import torch
from torch.autograd import profiler
from torch.utils import flop_counter

from ...records import Operator
from ..process.failures import headline
from ..workloads.base import Workload

_PROFILED_ITERATIONS = 3
_PYTHON = "Python and other runtimes"
_WAITING = "the card waiting for the host"
_COMPILED = "compiled kernels"
_COMPILED_REGIONS = ("Torch-Compiled Region", "## Call CompiledFxGraph", "CompiledFunction")
_COMPILER_OVERHEAD = ("TorchDynamo Cache Lookup", "Pregraph bytecode", "AOTDispatcher Runtime")


def count_flops(side: Workload) -> int | None:
    """In matrix products, convolutions and attention, as PyTorch counts them."""
    aten = torch.ops.aten
    cpu_attention: dict[Any, Any] = {
        aten._scaled_dot_product_flash_attention_for_cpu: (
            lambda q, k, v, *_, **__: flop_counter.sdpa_flop_count(q, k, v)
        ),
        aten._scaled_dot_product_flash_attention_for_cpu_backward: (
            lambda grad, q, k, v, *_, **__: flop_counter.sdpa_backward_flop_count(grad, q, k, v)
        ),
    }
    has_fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # one fused operator, which has no formula
    try:
        with flop_counter.FlopCounterMode(display=False, custom_mapping=cpu_attention) as counter:
            side.run(side.prepare(1))
        return int(counter.get_total_flops())
    except Exception as error:  # the counter's limits are not the model's fault
        print(f"torchgate: FLOPs were not counted: {headline(error)}")
        return None
    finally:
        torch.backends.mha.set_fastpath_enabled(has_fast_path)


def profile(side: Workload, trace: Path | None = None) -> tuple[Operator, ...]:
    """Of the fastest of a few iterations, which noise has touched least."""
    seconds, recording = min(
        (_profile_once(side) for _ in range(_PROFILED_ITERATIONS)), key=lambda found: found[0]
    )
    if trace:
        recording.export_chrome_trace(str(trace))
    calls: Counter[str] = Counter()
    microseconds: Counter[str] = Counter()
    on_card = side.copy.hardware.device.type == "cuda"
    # A kernel's time counts for the operator that launched it, so its own event is left out.
    for event in (e for e in recording.function_events if e.device_type.name == "CPU"):
        spent = event.self_device_time_total if on_card else event.self_cpu_time_total
        if event.name.startswith(_COMPILED_REGIONS):
            microseconds[_COMPILED] += spent
        elif not event.name.startswith(_COMPILER_OVERHEAD):
            # What an operator calls in turn is its own business, so it counts as that operator.
            outermost = _outermost_operator(event)
            calls[outermost.name] += outermost is event
            microseconds[outermost.name] += spent
    total = max(microseconds.total(), seconds * 1e6, 1)
    microseconds[_WAITING if on_card else _PYTHON] = round(total - microseconds.total())
    return tuple(
        Operator(name, calls[name], time / total, time / 1e3) for name, time in microseconds.items()
    )


def _profile_once(side: Workload) -> tuple[float, Any]:
    iteration = side.prepare(1)
    device = "cuda" if side.copy.hardware.device.type == "cuda" else None
    with profiler.profile(use_kineto=True, use_device=device) as recording:
        seconds = side.run(iteration)
    return seconds, recording


def _outermost_operator(event: Any) -> Any:
    while event.cpu_parent and event.cpu_parent.name.startswith("aten::"):
        event = event.cpu_parent
    return event
