"""Gathers all that leads to each optimizer step, and writes it as a `Step`.

The tracer shows the forward and backward passes, since a hook on every module would break Dynamo's
graphs. Only the outermost calls count. A step *begins* with its first forward pass.
"""

import atexit
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch import nn
from torch.optim import Optimizer

from ....protocol.steps import Example, Reading, Step, Tensors
from ....protocol.watching import Event
from ...changes.exchange import dtype_name
from ...model.draws import building_by_recipe
from ..tracer import Callee, OnReturn
from ..values import arguments_of, is_being_transformed
from . import batches, optimizers, randomness, shards
from .averages import find_averages
from .exact import ExactGradients
from .models import Models, Named, title_of
from .readings import Readings
from .shards import Spread, parameter_of
from .stopping import rank, stop

if TYPE_CHECKING:
    from ..watcher import Watcher

# Between two steps. A choice: enough to see a model left in training mode, and little to keep.
_MAX_EVALUATED = 4
_AUTOCAST_DEVICES = ("cpu", "cuda", "xpu")
_SAMPLED_ELEMENTS = 256  # of a gradient, to see if it was cleared. A choice: it only names a cause


@dataclass
class _Gathered:
    """What has been seen of the coming step. `Step` describes most of these."""

    has_begun: bool = False
    evaluated: list[str] = field(default_factory=list)  # each call's module and inputs
    model: nn.Module | None = None  # the first that was given data
    batches: list[str] = field(default_factory=list)
    examples: list[Example] = field(default_factory=list)
    generator: str = ""
    draws: bool = False
    dtype: torch.dtype = torch.float64
    losses: list[float] = field(default_factory=list)
    uncleared: set[str] | None = None  # the weights with gradients before the first backward pass
    optimizers: list[str] = field(default_factory=list)
    settings: list[dict[str, str]] = field(default_factory=list)
    groups: dict[str, int] = field(default_factory=dict)
    readings: dict[str, dict[str, Reading]] = field(default_factory=dict)

    def computes_in(self, dtype: torch.dtype) -> None:
        if dtype.is_floating_point and torch.finfo(dtype).eps > torch.finfo(self.dtype).eps:
            self.dtype = dtype

    @property
    def gradient_norm(self) -> float:
        gradients = self.readings.get(Tensors.GRADIENTS, {}).values()
        return math.hypot(*(each.size * math.sqrt(math.prod(each.shape)) for each in gradients))


class Steps:
    def __init__(self, watcher: "Watcher", is_wanted: Callable[[], bool]) -> None:
        self._watcher = watcher
        self._is_wanted = is_wanted
        self._stepping = watcher.watch.stepping
        self._models = Models()
        self._updates = optimizers.Updates(self._before_update, self._after_update)
        self._isolation = randomness.Isolation()
        self._modes = ExitStack()
        self._exact: ExactGradients | None = None
        self._has_hooks = False
        # These are set at the first reading, as a process only then knows its rank.
        self._readings: Readings | None = None
        self._rank = 0
        self._process = 0

        self._position = self._stepping.first_position
        self._counts: Counter[str] = Counter()  # of the steps, by the weight's name
        self._named = Named()  # as the last step began
        self._renamed: dict[str, str] = {}
        self._seen = _Gathered()
        self._loss_scale: float | None = None
        self._is_inside_call = False
        self._is_setting_mode = False

    @classmethod
    def install(cls, watcher: "Watcher", is_wanted: Callable[[], bool]) -> "Steps":
        steps = cls(watcher, is_wanted)
        steps._models.install(steps._on_optimizer)
        if not steps._stepping.has_dropout:
            randomness.switch_off_dropout()
        if steps._stepping.by_recipe:
            steps._modes.enter_context(building_by_recipe())
        return steps

    @property
    def is_training(self) -> bool:
        return bool(self._counts or self._stepping.limit or self._stepping.leader)

    def enter(self, frame: FrameType, callee: Callee) -> OnReturn | None:
        if callee is Callee.FUNCTION or not self._has_hooks or is_being_transformed():
            return None
        if callee is Callee.AUTOCAST:
            autocast = frame.f_locals["self"]
            if getattr(autocast, "_enabled", False) and torch.is_grad_enabled():
                self._seen.computes_in(autocast.fast_dtype)
        elif callee is Callee.LOSS_SCALE:
            scaler = frame.f_locals["self"]
            self._loss_scale = scaler.get_scale() if scaler.is_enabled() else None
        elif callee is Callee.MODE and not self._is_setting_mode:
            return self._on_mode(bool(frame.f_locals["mode"]))
        elif callee in (Callee.MODULE, Callee.BACKWARD) and not self._is_inside_call:
            return self._on_call(callee, arguments_of(frame))
        elif callee is Callee.COMPILED and not self._is_inside_call and torch.is_grad_enabled():
            self._on_compiled(arguments_of(frame))
        return None

    def _on_optimizer(self) -> None:
        if not self._has_hooks and self._is_wanted():
            self._has_hooks = True
            randomness.draw_as_eager_when_compiled()
            self._updates.install()
            if self._stepping.isolates_evaluation:
                self._isolation.install()
            if self._stepping.is_exact:
                exact = ExactGradients(on_dtype=lambda dtype: self._seen.computes_in(dtype))
                self._exact = self._modes.enter_context(exact)
            atexit.register(self._on_exit)

    # The passes.

    def _on_mode(self, is_training: bool) -> OnReturn:
        def end(_: object) -> None:
            self._is_setting_mode = False

        self._is_setting_mode = True
        if is_training:
            self._isolation.end()
        elif self._stepping.isolates_evaluation:
            self._isolation.begin()
        return end

    def _on_call(self, callee: Callee, arguments: dict[str, Any]) -> OnReturn:
        has_gradients = torch.is_grad_enabled()
        on_return: OnReturn | None = None
        with _unobserved():
            self._finish_any_step()
            if callee is Callee.BACKWARD:
                self._on_backward(arguments["tensors"])
            else:
                data = batches.data_in((arguments["args"], arguments["kwargs"]))
                watch = self._on_forward if has_gradients else self._on_evaluation
                on_return = watch(arguments["self"], data)
        for device in _AUTOCAST_DEVICES:  # one context may last for many steps
            if has_gradients and torch.is_autocast_enabled(device):
                self._seen.computes_in(torch.get_autocast_dtype(device))

        def end(result: Any) -> None:
            self._is_inside_call = False
            if on_return:
                with _unobserved():
                    on_return(result)

        self._is_inside_call = True
        return end

    def _on_compiled(self, arguments: dict[str, Any]) -> None:
        """Begins a step where a compiled function gets data, as its forward pass is hidden."""
        with _unobserved():
            data = batches.data_in((arguments["args"], arguments["kwargs"]))
            if data and not any(tensor.requires_grad for tensor in data):
                self._finish_any_step()
                self._begin()

    def _on_forward(self, module: nn.Module, data: list[torch.Tensor]) -> OnReturn:
        seen = self._seen
        parameters = list(module.parameters())
        if parameters and module.training:
            self._isolation.end()
        elif parameters:
            self._isolation.note_call()
        if parameters and not any(map(nn.parameter.is_lazy, parameters)):
            self._begin()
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
        seen = self._seen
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
            self._read(Tensors.EVALUATED, floats)

        return end if self._counts else None  # the first weights may be drawn in another order

    def _on_backward(self, outputs: object) -> None:
        seen = self._seen
        self._isolation.cancel()
        weights = self._begin().weights
        if seen.uncleared is None:
            seen.uncleared = {name for name, weight in weights.items() if _has_gradient(weight)}
        for loss in batches.tensors_in(outputs).values():
            if loss.numel() == 1:
                seen.losses.append(float(loss) / (self._loss_scale or 1))

    def _begin(self) -> Named:
        """Reads the weights that a step starts from, unless that has been done."""
        seen = self._seen
        if seen.has_begun:
            return self._named
        seen.has_begun = True
        seen.generator = randomness.generator_checksum()
        named = self._models.named()
        averages = find_averages(
            named.weights.values(),
            named.copies.values(),
            self._models.optimizers,
            self._watcher.tracer.name_in_tree,
        )
        self._named = Named(
            self._under_leaders_names(Tensors.WEIGHTS, named.weights),
            self._under_leaders_names(Tensors.COPIES, {**named.copies, **averages}),
            named.in_evaluation_mode,
        )
        for weight in named.weights.values():
            seen.computes_in(weight.dtype)
        self._read(Tensors.WEIGHTS, self._named.weights)
        self._read(Tensors.COPIES, self._named.copies)
        if self._stepping.by_recipe:
            self._write()
            stop(self._watcher)
        if self._exact:
            self._exact.begin_step()
        if self._stepping.perturbs:
            self._own_readings().perturb(self._position, self._named.weights)
        return self._named

    def _under_leaders_names(
        self, kind: Tensors, tensors: Mapping[str, Spread]
    ) -> dict[str, Spread]:
        if self._renamed.keys().isdisjoint(tensors):
            self._renamed |= self._own_readings().leaders_names(self._position, kind, tensors)
        return {self._renamed.get(name, name): tensor for name, tensor in tensors.items()}

    # The updates.

    def _before_update(self, optimizer: Optimizer) -> None:
        if not self._is_wanted():
            return
        with _unobserved():
            if self._seen.groups.keys() & self._groups_of(optimizer).keys():
                self._write()
            weights = self._begin().weights
            groups, seen = self._groups_of(optimizer), self._seen
            limit = self._stepping.limit
            if limit and groups and self._number(groups) >= limit:  # as a GAN's critic may be
                self._stop()
            if self._stepping.perturbs and not seen.optimizers:
                self._own_readings().restore(self._position, weights)
            seen.groups |= {name: len(seen.settings) + index for name, index in groups.items()}
            seen.settings += map(optimizers.settings_of, optimizer.param_groups)
            gradients = {name: weights[name].grad for name in groups}
            present = {name: each for name, each in gradients.items() if each is not None}
            if self._exact:
                self._exact.settle(present)
            self._read(Tensors.GRADIENTS, present, optimizers.gradient_factor(optimizer))

    def _after_update(self, optimizer: Optimizer) -> None:
        if not self._is_wanted():
            return
        with _unobserved():
            seen, weights = self._seen, self._named.weights
            names = self._groups_of(optimizer)
            self._read(Tensors.UPDATED, {name: weights[name] for name in names})
            self._counts.update(names.keys())
            seen.optimizers.append(type(optimizer).__name__)

            trained = self._names_among(self._models.trained())
            limit = self._stepping.limit
            if limit and trained and all(self._number([name]) >= limit for name in trained):
                self._stop()
            if seen.groups.keys() >= set(trained):  # or another optimizer may follow at once
                self._write()

    def _groups_of(self, optimizer: Optimizer) -> dict[str, int]:
        """Returns the index of the group of each weight that an optimizer trains."""
        indexes = {
            id(parameter): index
            for index, group in enumerate(optimizer.param_groups)
            for parameter in group["params"]
        }
        weights = self._named.weights
        names = self._names_among(indexes)
        return {name: indexes[id(parameter_of(weights[name]))] for name in names}

    def _names_among(self, ids: Mapping[int, object]) -> list[str]:
        return [
            name
            for name, weight in self._named.weights.items()
            if id(parameter_of(weight)) in ids and (weight.requires_grad or weight.grad is not None)
        ]

    def _number(self, names: Iterable[str]) -> int:
        """Returns the number of the last step that any of these weights was in."""
        return self._stepping.steps_before + max((self._counts[name] for name in names), default=0)

    # The record.

    def _finish_any_step(self) -> None:
        """Writes a step for which further optimizers were still awaited."""
        if self._seen.optimizers and not self._updates.is_running:
            self._write()

    def _stop(self) -> NoReturn:
        self._finish_any_step()
        if not self._seen.has_begun:
            self._read(Tensors.COPIES, self._named.copies)
            self._write()
        stop(self._watcher)

    def _on_exit(self) -> None:
        """Writes what the script did after its last step."""
        if self._process != os.getpid() or not self._counts:
            return
        self._finish_any_step()
        state = {Tensors.WEIGHTS: self._named.weights, Tensors.COPIES: self._named.copies}
        with _unobserved():
            for kind, tensors in state.items():
                # The other ranks may be gone.
                local = {
                    name: each for name, each in tensors.items() if not shards.is_sharded(each)
                }
                if kind not in self._seen.readings:
                    self._read(kind, local)
        self._write()

    def _read(self, kind: Tensors, tensors: Mapping[str, Spread], factor: float = 1.0) -> None:
        readings = self._own_readings().read(self._position, kind, tensors, factor)
        self._seen.readings.setdefault(kind, {}).update(readings)

    def _own_readings(self) -> Readings:
        if not self._readings:
            self._rank, self._process = rank(), os.getpid()
            self._readings = Readings.of_rank(self._stepping, self._watcher.folder, self._rank)
        return self._readings

    def _write(self) -> None:
        seen, self._seen = self._seen, _Gathered()
        self._own_readings().finish(self._position, dtype_name(seen.dtype))
        step = Step(
            self._number(seen.groups or self._counts),
            self._position,
            self._rank,
            self._stepping.command,
            optimizers=tuple(dict.fromkeys(seen.optimizers)),
            batches=tuple(seen.batches),
            examples=tuple(seen.examples),
            generator=seen.generator,
            draws=seen.draws,
            follows_evaluation=bool(seen.evaluated),
            in_evaluation_mode=tuple(self._named.in_evaluation_mode),
            dtype=dtype_name(seen.dtype),
            has_loss_scale=self._loss_scale is not None,
            loss=sum(seen.losses) if seen.losses else None,
            has_old_gradients=not seen.groups.keys().isdisjoint(seen.uncleared or ()),
            gradient_norm=seen.gradient_norm,
            settings=tuple(seen.settings),
            groups=seen.groups,
            readings=seen.readings,
            renamed=self._renamed,
        )
        self._position += 1
        self._watcher.write(Event(step=step))


def _has_gradient(weight: Spread) -> bool:
    if weight.grad is None:
        return False
    gradient = shards.local(weight.grad)
    if gradient.layout is not torch.strided:
        return bool(gradient._nnz())
    return bool(gradient.reshape(-1)[:_SAMPLED_ELEMENTS].any())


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
