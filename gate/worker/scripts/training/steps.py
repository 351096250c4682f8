"""Starts watching once a script makes an optimizer, and reads what each update gets and does."""

import atexit
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from types import FrameType
from typing import TYPE_CHECKING

from torch.optim import Optimizer

from ....protocol.steps import Tensors
from ...model.draws import building_by_recipe
from ..tracer import Callee, OnReturn
from . import optimizers, randomness
from .exact import ExactGradients
from .models import Models
from .passes import Passes
from .record import Record, unobserved
from .shards import parameter_of

if TYPE_CHECKING:
    from ..watcher import Watcher


class Steps:
    def __init__(self, watcher: "Watcher", is_wanted: Callable[[], bool]) -> None:
        self._is_wanted = is_wanted
        self._stepping = watcher.watch.stepping
        self._models = Models()
        self._record = Record(watcher, self._models)
        self._passes: Passes | None = None  # once there is an optimizer
        self._modes = ExitStack()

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
        return bool(self._record.counts or self._stepping.limit or self._stepping.leader)

    def enter(self, frame: FrameType, callee: Callee) -> OnReturn | None:
        return self._passes.enter(frame, callee) if self._passes else None

    def _on_optimizer(self) -> None:
        if self._passes or not self._is_wanted():
            return
        record, isolation = self._record, randomness.Isolation()
        self._passes = Passes(record, isolation)
        optimizers.Updates(self._before_update, self._after_update).install()
        randomness.draw_as_eager_when_compiled()
        if self._stepping.isolates_evaluation:
            isolation.install()
        if self._stepping.is_exact:
            exact = ExactGradients(on_dtype=lambda dtype: record.seen.computes_in(dtype))
            record.exact = self._modes.enter_context(exact)
        atexit.register(record.on_exit)

    def _before_update(self, optimizer: Optimizer) -> None:
        record, limit = self._record, self._stepping.limit
        if not self._is_wanted():
            return
        with unobserved():
            if record.seen.groups.keys() & self._groups_of(optimizer).keys():
                record.write()
            weights = record.begin().weights
            groups, seen = self._groups_of(optimizer), record.seen
            if limit and groups and record.number(groups) >= limit:  # as a GAN's critic may be
                record.stop()
            record.undo_perturbing()
            seen.is_updating = True
            seen.groups |= {name: len(seen.settings) + index for name, index in groups.items()}
            seen.settings += map(optimizers.settings_of, optimizer.param_groups)

            gradients = {name: weights[name].grad for name in groups}
            present = {name: each for name, each in gradients.items() if each is not None}
            if record.exact:
                record.exact.settle(present)
            record.read(Tensors.GRADIENTS, present, optimizers.gradient_factor(optimizer))

    def _after_update(self, optimizer: Optimizer) -> None:
        record, limit = self._record, self._stepping.limit
        if not self._is_wanted():
            return
        with unobserved():
            seen, names = record.seen, self._groups_of(optimizer).keys()
            record.read(Tensors.UPDATED, {name: record.named.weights[name] for name in names})
            record.counts.update(names)
            seen.optimizers.append(type(optimizer).__name__)
            seen.is_updating = False

            trained = self._names_among(self._models.trained())
            if limit and trained and all(record.number([name]) >= limit for name in trained):
                record.stop()
            if seen.groups.keys() >= set(trained):  # or another optimizer may follow at once
                record.write()

    def _groups_of(self, optimizer: Optimizer) -> dict[str, int]:
        """Returns the index of the group of each weight that an optimizer trains."""
        indexes = {
            id(parameter): index
            for index, group in enumerate(optimizer.param_groups)
            for parameter in group["params"]
        }
        weights = self._record.named.weights
        names = self._names_among(indexes)
        return {name: indexes[id(parameter_of(weights[name]))] for name in names}

    def _names_among(self, ids: Mapping[int, object]) -> list[str]:
        return [
            name
            for name, weight in self._record.named.weights.items()
            if id(parameter_of(weight)) in ids and (weight.requires_grad or weight.grad is not None)
        ]
