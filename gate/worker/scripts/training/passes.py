"""Notes what each forward pass, backward pass and evaluation of a script is given and does.

The tracer shows them, since a hook on every module would break Dynamo's graphs. Only the outermost
calls count.
"""

from types import FrameType
from typing import Any

import torch
from torch import nn

from ....protocol.steps import Tensors
from ..tracer import Callee, OnReturn
from ..values import arguments_of, is_being_transformed
from . import batches, randomness, shards
from .models import title_of
from .record import Record, unobserved
from .shards import Spread

# Between two steps. A choice: enough to see a model left in training mode, and little to keep.
_MAX_EVALUATED = 4
_AUTOCAST_DEVICES = ("cpu", "cuda", "xpu")
_SAMPLED_ELEMENTS = 256  # of a gradient, to see if it was cleared. A choice: it only names a cause


class Passes:
    def __init__(self, record: Record, isolation: randomness.Isolation) -> None:
        self._record = record
        self._isolation = isolation
        self._is_inside_call = False
        self._is_setting_mode = False

    def enter(self, frame: FrameType, callee: Callee) -> OnReturn | None:
        if callee is Callee.FUNCTION or is_being_transformed():
            return None
        if callee is Callee.AUTOCAST:
            autocast = frame.f_locals["self"]
            if getattr(autocast, "_enabled", False) and torch.is_grad_enabled():
                self._record.seen.computes_in(autocast.fast_dtype)
        elif callee is Callee.LOSS_SCALE:
            scaler = frame.f_locals["self"]
            self._record.loss_scale = scaler.get_scale() if scaler.is_enabled() else None
        elif callee is Callee.MODE and not self._is_setting_mode:
            return self._on_mode(bool(frame.f_locals["mode"]))
        elif callee in (Callee.MODULE, Callee.BACKWARD) and not self._is_inside_call:
            return self._on_call(callee, arguments_of(frame))
        elif callee is Callee.COMPILED and not self._is_inside_call and torch.is_grad_enabled():
            self._on_compiled(arguments_of(frame))
        return None

    def _on_mode(self, is_training: bool) -> OnReturn:
        def end(_: object) -> None:
            self._is_setting_mode = False

        self._is_setting_mode = True
        if is_training:
            self._isolation.end()
        else:
            self._isolation.begin()
        return end

    def _on_call(self, callee: Callee, arguments: dict[str, Any]) -> OnReturn:
        has_gradients = torch.is_grad_enabled()
        on_return: OnReturn | None = None
        with unobserved():
            self._record.finish_any_step()
            if callee is Callee.BACKWARD:
                self._on_backward(arguments["tensors"])
            else:
                data = batches.data_in((arguments["args"], arguments["kwargs"]))
                watch = self._on_forward if has_gradients else self._on_evaluation
                on_return = watch(arguments["self"], data)
        for device in _AUTOCAST_DEVICES:  # one context may last for many steps
            if has_gradients and torch.is_autocast_enabled(device):
                self._record.seen.computes_in(torch.get_autocast_dtype(device))

        def end(result: Any) -> None:
            self._is_inside_call = False
            if on_return:
                with unobserved():
                    on_return(result)

        self._is_inside_call = True
        return end

    def _on_compiled(self, arguments: dict[str, Any]) -> None:
        """Begins a step where a compiled function gets data, as its forward pass is hidden."""
        with unobserved():
            data = batches.data_in((arguments["args"], arguments["kwargs"]))
            if data and not any(tensor.requires_grad for tensor in data):
                self._record.finish_any_step()
                self._record.begin()

    def _on_forward(self, module: nn.Module, data: list[torch.Tensor]) -> OnReturn:
        seen = self._record.seen
        parameters = list(module.parameters())
        if parameters and module.training:
            self._isolation.end()
        elif parameters:
            self._isolation.note_call()
        if parameters and not any(map(nn.parameter.is_lazy, parameters)):
            self._record.begin()
        if data:
            seen.batches.append(batches.batch_digest(data))
        if data and parameters and seen.model is None:
            seen.model = module
        if module is seen.model:
            seen.examples += batches.examples_in(data)
        generator = randomness.generator_checksum()

        def end(_: object) -> None:
            seen.draws |= randomness.generator_checksum() != generator

        return end

    def _on_evaluation(self, module: nn.Module, data: list[torch.Tensor]) -> OnReturn | None:
        seen = self._record.seen
        self._isolation.note_call()
        if seen.has_begun:
            return None
        seen.dtype = torch.float64  # any autocast so far was this call's
        if len(seen.evaluated) >= _MAX_EVALUATED:
            return None
        call = f"{title_of(module)} on {batches.batch_digest(data)}"
        seen.evaluated.append(call)
        name = f"{call}, call {seen.evaluated.count(call)}"

        def end(result: object) -> None:
            outputs = enumerate(batches.tensors_in(result).values())
            floats = {f"{name} [{at}]": each for at, each in outputs if each.is_floating_point()}
            self._record.read(Tensors.EVALUATED, floats)

        # Before the first step, the weights may have been drawn in another order.
        return end if self._record.counts else None

    def _on_backward(self, outputs: object) -> None:
        seen = self._record.seen
        self._isolation.cancel()
        weights = self._record.begin().weights
        if seen.uncleared is None:
            seen.uncleared = {name for name, weight in weights.items() if _has_gradient(weight)}
        for loss in batches.tensors_in(outputs).values():
            if loss.numel() == 1:
                seen.losses.append(float(loss) / (self._record.loss_scale or 1))


def _has_gradient(weight: Spread) -> bool:
    if weight.grad is None:
        return False
    gradient = shards.local(weight.grad)
    if gradient.layout is not torch.strided:
        return bool(gradient._nnz())
    return bool(gradient.reshape(-1)[:_SAMPLED_ELEMENTS].any())
