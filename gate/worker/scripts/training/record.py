"""Keeps what has been seen of the coming step, and writes it as a `Step`.

A step *begins* with its first forward pass. It takes in every optimizer that then steps in a row.
"""

import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NoReturn

import torch
from torch import nn

from ....protocol.steps import Example, Reading, Step, Tensors
from ....protocol.watching import Event
from ...changes.exchange import dtype_name
from . import randomness, shards
from .averages import find_averages
from .exact import ExactGradients
from .models import Models, Named
from .readings import Readings
from .shards import Spread
from .stopping import rank, stop

if TYPE_CHECKING:
    from ..watcher import Watcher


@dataclass
class Gathered:
    """What has been seen of the coming step. `Step` describes most of these."""

    has_begun: bool = False
    is_updating: bool = False  # an optimizer may run further passes, through its closure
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


class Record:
    def __init__(self, watcher: "Watcher", models: Models) -> None:
        self.seen = Gathered()
        self.named = Named()  # as the last step began
        self.counts: Counter[str] = Counter()  # of the steps, by the weight's name
        self.loss_scale: float | None = None
        self.exact: ExactGradients | None = None
        self._watcher = watcher
        self._models = models
        self._stepping = watcher.watch.stepping
        self._position = self._stepping.first_position
        self._renamed: dict[str, str] = {}
        # These are set at the first reading, as a process only then knows its rank.
        self._readings: Readings | None = None
        self._rank = 0
        self._process = 0

    def begin(self) -> Named:
        """Reads the weights that a step starts from, unless that has been done."""
        seen = self.seen
        if seen.has_begun:
            return self.named
        seen.has_begun = True
        seen.generator = randomness.generator_checksum()
        self.named = self._find_tensors()
        for weight in self.named.weights.values():
            seen.computes_in(weight.dtype)
        self.read(Tensors.WEIGHTS, self.named.weights)
        self.read(Tensors.COPIES, self.named.copies)
        if self._stepping.by_recipe:
            self.write()
            stop(self._watcher)
        if self.exact:
            self.exact.begin_step()
        if self._stepping.perturbs:
            self._own_readings().perturb(self._position, self.named.weights)
        return self.named

    def undo_perturbing(self) -> None:
        if self._stepping.perturbs and not self.seen.optimizers:
            self._own_readings().restore(self._position, self.named.weights)

    def read(self, kind: Tensors, tensors: Mapping[str, Spread], factor: float = 1.0) -> None:
        readings = self._own_readings().read(self._position, kind, tensors, factor)
        self.seen.readings.setdefault(kind, {}).update(readings)

    def number(self, names: Iterable[str]) -> int:
        """Returns the number of the last step that any of these weights was in."""
        return self._stepping.steps_before + max((self.counts[name] for name in names), default=0)

    def finish_any_step(self) -> None:
        """Writes a step for which further optimizers were still awaited."""
        if self.seen.optimizers and not self.seen.is_updating:
            self.write()

    def write(self) -> None:
        seen, self.seen = self.seen, Gathered()
        self._own_readings().finish(self._position, dtype_name(seen.dtype))
        step = Step(
            self.number(seen.groups or self.counts),
            self._position,
            self._rank,
            self._stepping.command,
            optimizers=tuple(dict.fromkeys(seen.optimizers)),
            batches=tuple(seen.batches),
            examples=tuple(seen.examples),
            generator=seen.generator,
            draws=seen.draws,
            follows_evaluation=bool(seen.evaluated),
            in_evaluation_mode=tuple(self.named.in_evaluation_mode),
            dtype=dtype_name(seen.dtype),
            has_loss_scale=self.loss_scale is not None,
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

    def stop(self) -> NoReturn:
        """Ends the command, after a last look at the buffers that its last step moved."""
        self.finish_any_step()
        if not self.seen.has_begun:
            self.read(Tensors.COPIES, self._find_tensors().copies)
            self.write()
        stop(self._watcher)

    def on_exit(self) -> None:
        """Writes what the script did after its last step."""
        if self._process != os.getpid() or not self.counts:
            return
        self.finish_any_step()
        is_sharded = any(map(shards.is_sharded, self.named.weights.values()))  # ranks may be gone
        if self._models.optimizers and not is_sharded and not self.seen.has_begun:
            with unobserved():
                named = self._find_tensors()
                self.read(Tensors.WEIGHTS, named.weights)
                self.read(Tensors.COPIES, named.copies)
        self.write()

    def _find_tensors(self) -> Named:
        named = self._models.named()
        averages = find_averages(
            named.weights.values(),
            named.copies.values(),
            self._models.optimizers,
            self._watcher.tracer.name_in_tree,
        )
        return Named(
            self._under_leaders_names(Tensors.WEIGHTS, named.weights),
            self._under_leaders_names(Tensors.COPIES, {**named.copies, **averages}),
            named.in_evaluation_mode,
        )

    def _under_leaders_names(
        self, kind: Tensors, tensors: Mapping[str, Spread]
    ) -> dict[str, Spread]:
        if self._renamed.keys().isdisjoint(tensors):
            self._renamed |= self._own_readings().leaders_names(self._position, kind, tensors)
        return {self._renamed.get(name, name): tensor for name, tensor in tensors.items()}

    def _own_readings(self) -> Readings:
        if not self._readings:
            self._rank, self._process = rank(), os.getpid()
            self._readings = Readings.of_rank(self._stepping, self._watcher.folder, self._rank)
        return self._readings


@contextmanager
def unobserved() -> Iterator[None]:
    """Hides our operators from autograd and Dynamo. A sharded tensor still needs its dispatch."""
    frames = torch._C._dynamo.eval_frame
    callback = frames.set_eval_frame(None)
    try:
        with torch.no_grad(), torch._C._DisableAutocast():
            yield
    finally:
        frames.set_eval_frame(callback)
