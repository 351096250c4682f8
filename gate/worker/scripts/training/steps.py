"""Gathers all that leads to each call of an optimizer's `step`, and writes it as a `Step`.

torch's global hooks show the optimizers, whichever trainer wraps them. The tracer shows the forward
and backward passes, since a hook on every module would break Dynamo's graphs.
"""

import atexit
import math
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from ....protocol.steps import Reading, Step, Tensors
from ....protocol.watching import Event
from ...changes.exchange import dtype_name
from ...model.draws import building_by_recipe
from ..tracer import Callee, OnReturn
from ..values import arguments_of, is_being_transformed
from . import batches, randomness
from .models import Models, Named, averages
from .readings import Readings
from .stopping import rank, stop

if TYPE_CHECKING:
    from ..watcher import Watcher

# Between two steps. A choice: enough to see a model left in training mode, and little to keep.
_MAX_EVALUATED = 4
_Arguments = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass
class _Gathered:
    """What has been seen since the last step."""

    named: Named | None = None  # set once the step has begun, with its first forward pass
    batches: list[str] = field(default_factory=list)
    examples: list[str] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    evaluated: int = 0
    dtype: torch.dtype = torch.float64
    settings: tuple[dict[str, str], ...] = ()
    groups: dict[str, int] = field(default_factory=dict)
    squares: float = 0.0  # the sum, over all gradients
    readings: dict[str, dict[str, Reading]] = field(default_factory=dict)

    def computes_in(self, dtype: torch.dtype) -> None:
        if dtype.is_floating_point and torch.finfo(dtype).eps > torch.finfo(self.dtype).eps:
            self.dtype = dtype


class Steps:
    def __init__(self, watcher: "Watcher", is_wanted: Callable[[], bool]) -> None:
        self._watcher = watcher
        self._is_wanted = is_wanted
        self._stepping = watcher.watch.stepping
        self._models = Models()
        self._evaluation = randomness.Evaluation()
        self._modes = ExitStack()
        self._readings: Readings | None = None
        self._rank = 0
        self._process = 0  # the one that trains, unlike its loaders' workers
        self._seen = _Gathered()
        self._position = self._stepping.calls_before
        self._counts: Counter[int] = Counter()  # of the steps, by the optimizer's id
        self._stepping_optimizer: Optimizer | None = None  # one may call another's `step`
        self._nested_steps = 0
        self._is_inside_call = False
        self._is_setting_mode = False
        self._loss_scale = 1.0
        self._has_hooks = False

    @classmethod
    def install(cls, watcher: "Watcher", is_wanted: Callable[[], bool]) -> "Steps":
        steps = cls(watcher, is_wanted)
        steps._models.install(steps._hook_optimizers)
        if not steps._stepping.has_dropout:
            randomness.switch_off_dropout()
        if steps._stepping.by_recipe:
            steps._modes.enter_context(building_by_recipe())
        return steps

    @property
    def is_training(self) -> bool:
        return bool(self._counts or self._stepping.limit or self._stepping.leader)

    def enter(self, frame: FrameType, callee: Callee) -> OnReturn | None:
        if callee is Callee.FUNCTION or not self._has_hooks:
            return None
        if callee is Callee.AUTOCAST:
            autocast = frame.f_locals["self"]
            if getattr(autocast, "_enabled", False):
                self._seen.computes_in(autocast.fast_dtype)
        elif callee is Callee.LOSS_SCALE:
            self._loss_scale = frame.f_locals["self"].get_scale()
        elif callee is Callee.MODE and not self._is_setting_mode:
            return self._on_mode(arguments_of(frame))
        elif callee in (Callee.MODULE, Callee.BACKWARD) and not self._is_inside_call:
            return None if is_being_transformed() else self._on_call(callee, arguments_of(frame))
        return None

    def _hook_optimizers(self) -> None:
        if not self._has_hooks and self._is_wanted():
            self._has_hooks = True
            randomness.draw_as_eager_when_compiled()
            register_optimizer_step_pre_hook(torch.compiler.disable(self._before_step))
            register_optimizer_step_post_hook(torch.compiler.disable(self._after_step))
            atexit.register(self._report_ending)

    def _on_mode(self, arguments: dict[str, Any]) -> OnReturn:
        def end(_: object) -> None:
            self._is_setting_mode = False

        self._is_setting_mode = True
        if self._stepping.isolates_evaluation and self._models.trains(arguments["self"]):
            self._evaluation.on_mode(is_training=bool(arguments["mode"]) or not self._counts)
        return end

    def _on_call(self, callee: Callee, arguments: dict[str, Any]) -> OnReturn:
        evaluated = ""
        is_learning = torch.is_grad_enabled()
        with _unobserved():
            if callee is Callee.BACKWARD:
                losses = batches.tensors_in(arguments["tensors"])
                self._seen.losses += [float(t) / self._loss_scale for t in losses if t.numel() == 1]
            elif is_learning:
                self._on_forward(arguments["self"], (arguments["args"], arguments["kwargs"]))
            elif self._counts and not self._seen.named and self._seen.evaluated < _MAX_EVALUATED:
                self._seen.evaluated += 1
                given = batches.batch_digest(
                    batches.data_in((arguments["args"], arguments["kwargs"]))
                )
                evaluated = f"call {self._seen.evaluated} on {given}"

        def end(result: Any) -> None:
            self._is_inside_call = False
            if evaluated:
                with _unobserved():
                    outputs = enumerate(batches.tensors_in(result))
                    self._read(Tensors.EVALUATED, {f"{evaluated} [{at}]": t for at, t in outputs})

        self._is_inside_call = True
        return end

    def _on_forward(self, module: nn.Module, arguments: _Arguments) -> None:
        has_weights = next(module.parameters(), None) is not None
        if has_weights and not any(map(nn.parameter.is_lazy, module.parameters())):
            self._begin()
        if data := batches.data_in(arguments):
            self._seen.batches.append(batches.batch_digest(data))
            if has_weights:
                self._seen.examples += batches.example_digests(data)

    def _begin(self) -> Named:
        """Reads the weights that a step starts from, unless that has been done."""
        if self._seen.named:
            return self._seen.named
        named = self._seen.named = self._models.named()
        for weight in named.weights.values():
            self._seen.computes_in(weight.dtype)
        self._read(Tensors.WEIGHTS, named.weights)
        if self._stepping.by_recipe:
            self._report(0, "")
            stop(self._watcher)
        if self._stepping.perturbs:
            self._own_readings().perturb(self._position, named.weights)
        return named

    def _before_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> _Arguments | None:
        self._nested_steps += 1
        # A fused optimizer is called even where the loss scaler has found an overflow.
        is_skipped = bool(getattr(optimizer, "found_inf", 0))
        if self._nested_steps > 1 or is_skipped or not self._is_wanted():
            return None
        limit = self._stepping.limit
        if limit and self._number_of(optimizer) >= limit:
            stop(self._watcher)
        self._stepping_optimizer = optimizer
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if not callable(closure):
            self._read_gradients(optimizer)
            return None

        def closure_then_read() -> Any:  # as under Lightning, whose closure makes both passes
            loss = closure()
            if Tensors.GRADIENTS not in self._seen.readings:
                self._read_gradients(optimizer)
            return loss

        if len(args) > 1:
            return (args[0], closure_then_read, *args[2:]), kwargs
        return args, kwargs | {"closure": closure_then_read}

    def _read_gradients(self, optimizer: Optimizer) -> None:
        with _unobserved():
            weights = self._begin().weights
            if self._stepping.perturbs:
                self._own_readings().restore(self._position, weights)
            names = {id(weight): name for name, weight in weights.items()}
            gradients = {}
            for index, group in enumerate(optimizer.param_groups):
                for weight in group["params"]:
                    if weight.requires_grad and id(weight) in names:
                        self._seen.groups[names[id(weight)]] = index
                    if weight.grad is not None and id(weight) in names:
                        gradients[names[id(weight)]] = weight.grad
            self._seen.settings = tuple(map(_settings_of, optimizer.param_groups))
            scale = getattr(optimizer, "grad_scale", None)  # a fused one unscales by itself
            readings = self._read(
                Tensors.GRADIENTS, gradients, 1 if scale is None else float(scale)
            )
            sizes = (
                readings[name].size ** 2 * gradient.numel() for name, gradient in gradients.items()
            )
            self._seen.squares = math.fsum(sizes)

    def _after_step(self, optimizer: Optimizer, *_: object) -> None:
        self._nested_steps -= 1
        if self._nested_steps or optimizer is not self._stepping_optimizer:
            return
        self._stepping_optimizer = None
        self._counts[id(optimizer)] += 1
        with _unobserved():
            named = self._begin()
            self._read(Tensors.UPDATED, {name: named.weights[name] for name in self._seen.groups})
            loose = averages(named.weights, self._watcher.tracer.name_in_tree)
            self._read(Tensors.COPIES, named.copies | loose)
        self._report(self._number_of(optimizer), type(optimizer).__name__)
        fewest = self._stepping.steps_before + min(self._counts.values())
        if self._stepping.limit and fewest >= self._stepping.limit:
            stop(self._watcher)

    def _number_of(self, optimizer: Optimizer) -> int:
        """Returns the number of an optimizer's last step."""
        return self._stepping.steps_before + self._counts[id(optimizer)]

    def _read(self, kind: Tensors, tensors: dict[str, Any], scale: float = 1) -> dict[str, Reading]:
        readings = self._own_readings().read(self._position, kind, tensors, scale)
        self._seen.readings.setdefault(kind, {}).update(readings)
        return readings

    def _own_readings(self) -> Readings:
        if not self._readings:
            self._rank, self._process = rank(), os.getpid()
            self._readings = Readings.of_rank(self._stepping, self._watcher.folder, self._rank)
        return self._readings

    def _report(self, number: int, optimizer: str) -> None:
        seen, self._seen = self._seen, _Gathered()
        self._own_readings().finish(self._position, dtype_name(seen.dtype))
        step = Step(
            number,
            self._position,
            self._rank,
            optimizer,
            batches=tuple(seen.batches),
            examples=tuple(seen.examples),
            loss=math.fsum(seen.losses)
            if seen.losses and math.isfinite(sum(seen.losses))
            else None,
            gradient_norm=math.sqrt(seen.squares),
            dtype=dtype_name(seen.dtype),
            is_flattened=bool(seen.named and seen.named.is_flattened),
            settings=seen.settings,
            groups=seen.groups,
            readings=seen.readings,
        )
        self._position += 1
        self._watcher.write(Event(step=step))

    def _report_ending(self) -> None:
        """Writes what the script evaluated after its last step."""
        if self._process == os.getpid() and self._seen.evaluated:
            self._report(self._stepping.steps_before + max(self._counts.values()), "")


def _settings_of(group: dict[str, Any]) -> dict[str, str]:
    """Returns a parameter group's numbers and switches as text, such as "0.9, 0.999"."""
    settings = {}
    for name, value in group.items():
        values = value if isinstance(value, tuple | list) and name != "params" else [value]
        numbers = [item.item() if _is_scalar(item) else item for item in values]
        if numbers and all(isinstance(number, int | float) for number in numbers):
            settings[name] = ", ".join(
                repr(n if isinstance(n, bool) else float(n)) for n in numbers
            )
    return settings


def _is_scalar(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.numel() == 1


@contextmanager
def _unobserved() -> Iterator[None]:
    """Hides our operators from autograd and Dynamo. A sharded tensor still needs its dispatch."""
    frames = torch._C._dynamo.eval_frame
    callback = frames.set_eval_frame(None)
    try:
        with torch.no_grad(), torch._C._DisableAutocast():
            yield
    finally:
        frames.set_eval_frame(callback)
