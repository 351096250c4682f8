"""Measures what the operators of one iteration do: their FLOPs, and the time that each takes."""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.autograd import profiler
from torch.utils import flop_counter

from ...records import Kernels, Operator
from ..process.failures import headline
from ..process.forking import starting_idle_threads
from ..workloads.base import Workload
from .kernels import find_kernels

# A choice: more iterations give a steadier profile, but every profiled case pays for them.
_PROFILED_ITERATIONS = 3

# A profile's entries for the time that belongs to no single operator.
_PYTHON = "Python and other runtimes"
_WAITING = "the card waiting for the host"
_COMPILED = "compiled kernels"

# How torch's profiler starts the names of compiled code, and of the work of getting into it.
_COMPILED_REGIONS = ("Torch-Compiled Region", "## Call CompiledFxGraph", "CompiledFunction")
_COMPILER_OVERHEAD = ("TorchDynamo Cache Lookup", "Pregraph bytecode", "AOTDispatcher Runtime")


class _ProfiledIteration(NamedTuple):
    seconds: float
    recording: Any  # torch's profiler, once it has stopped


def start_profilers_thread() -> None:
    """Has torch's profiler start its thread, which wakes every 5 s, so that forks can ignore it."""
    with starting_idle_threads(), profiler.profile():
        pass


def count_flops(side: Workload) -> int | None:
    """Counts the FLOPs of matrix products, convolutions and attention, with PyTorch's counter.

    Returns None, and says why in the log, if the counter fails on this model.
    """
    aten = torch.ops.aten
    # The counter has formulas for attention, but doesn't apply them to the CPU's operators.
    cpu_attention: dict[Any, Any] = {
        aten._scaled_dot_product_flash_attention_for_cpu: _attention_flops,
        aten._scaled_dot_product_flash_attention_for_cpu_backward: _attention_backward_flops,
    }
    had_fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # one fused operator, which has no formula
    try:
        with flop_counter.FlopCounterMode(display=False, custom_mapping=cpu_attention) as counter:
            side.run(side.prepare(1))
        return int(counter.get_total_flops())
    except Exception as error:  # the counter's limits are not the model's fault
        print(f"torchgate: FLOPs were not counted: {headline(error)}")
        return None
    finally:
        torch.backends.mha.set_fastpath_enabled(had_fast_path)


def profile(side: Workload, trace: Path | None = None) -> tuple[Operator, ...]:
    """Returns each operator's calls and time, and with `trace` writes a Chrome trace there.

    It takes the fastest of a few iterations, which noise has touched least. On a card, the times
    are the card's.
    """
    on_card = side.copy.hardware.device.type == "cuda"
    iterations = (_profile_once(side, on_card=on_card) for _ in range(_PROFILED_ITERATIONS))
    fastest = min(iterations, key=lambda iteration: iteration.seconds)
    if trace:
        fastest.recording.export_chrome_trace(str(trace))
    return _operators_of(fastest, on_card=on_card)


def profile_with_kernels(side: Workload) -> tuple[tuple[Operator, ...], Kernels | None]:
    """Profiles one iteration on the CPU, and returns its operators and its kernels."""
    iteration = _profile_once(side, on_card=False, with_shapes=True)
    kernels = find_kernels(iteration.recording, iteration.seconds)
    return _operators_of(iteration, on_card=False), kernels


def _operators_of(iteration: _ProfiledIteration, *, on_card: bool) -> tuple[Operator, ...]:
    calls: Counter[str] = Counter()
    microseconds: Counter[str] = Counter()
    for event in iteration.recording.function_events:
        if event.device_type.name != "CPU":
            continue  # a kernel's time already counts for the operator that launched it
        spent = event.self_device_time_total if on_card else event.self_cpu_time_total
        if event.name.startswith(_COMPILED_REGIONS):
            microseconds[_COMPILED] += spent
        elif not event.name.startswith(_COMPILER_OVERHEAD):
            # What an operator calls in turn counts as that operator's time, and not as a call.
            outermost = _outermost_operator(event)
            if outermost is event:
                calls[outermost.name] += 1
            microseconds[outermost.name] += spent

    total = max(microseconds.total(), iteration.seconds * 1e6, 1)
    remainder = _WAITING if on_card else _PYTHON
    microseconds[remainder] = round(total - microseconds.total())
    return tuple(
        Operator(name, calls[name], share=spent / total, milliseconds=spent / 1e3)
        for name, spent in microseconds.items()
    )


def _attention_flops(query: Any, key: Any, value: Any, *_: Any, **__: Any) -> Any:
    return flop_counter.sdpa_flop_count(query, key, value)


def _attention_backward_flops(
    gradient: Any, query: Any, key: Any, value: Any, *_: Any, **__: Any
) -> Any:
    return flop_counter.sdpa_backward_flop_count(gradient, query, key, value)


def _profile_once(
    side: Workload, *, on_card: bool, with_shapes: bool = False
) -> _ProfiledIteration:
    iteration = side.prepare(1)
    device = "cuda" if on_card else None
    with profiler.profile(
        use_kineto=True, use_device=device, record_shapes=with_shapes
    ) as recording:
        seconds = side.run(iteration)
    return _ProfiledIteration(seconds, recording)


def _outermost_operator(event: Any) -> Any:
    while event.cpu_parent and event.cpu_parent.name.startswith("aten::"):
        event = event.cpu_parent
    return event
