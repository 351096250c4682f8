"""Copies of a model that start equal and share no state.

A copy comes from another call of the factory, since only that separates what closures hold. A
factory that caches its model, or has randomness that we can't seed, gets a deep copy instead.
A large model is built only once, and its copies share its weights while nothing writes to them.
"""

import copy
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from ...catalog.workloads import GENERATION, TRAINING
from ...records import DType, ModelCase, Status
from ..devices import Hardware, open_base
from ..process.clock import imports_discounted, loading_seconds
from ..process.failures import CaseFailed, headline
from .blind_spots import Fill, constants, fill_constants
from .factories import Factory, call_factory, samples_of
from .modes import Mode, disable_dropout, dropout_rates, modes_that_matter
from .original import Original
from .placement import cast, move
from .randomness import seed_all
from .samples import Sample, copy_samples
from .state import State, find_state, storage_of

Model = Callable[..., Any]

# A choice: a model with this many bytes of parameters is large. A smaller one is cheap to build
# again, which separates its copies more surely.
_LARGE_MODEL_BYTES = 2**25
# A choice: a large model shares only the parameters of this size. Smaller ones would save little.
_LARGE_WEIGHT_BYTES = 2**16


@dataclass(frozen=True)
class Copy:
    """A model and its samples, ready to run on `hardware` in the case's dtype and mode."""

    model: Model
    samples: list[Sample]
    dropout: dict[str, float]  # its rates in training, also where they were switched off
    hardware: Hardware


@dataclass(eq=False, repr=False)
class Copies:
    """Hands out copies of one case's model. Make it with `Copies.from_factory`.

    A *candidate* copy runs on the case's device. A *reference* copy is the one that it is compared
    with, and runs on the same device unless the spec gives a `base_device`.
    """

    _factory: Factory
    _case: ModelCase
    _hardware: Hardware
    _base_hardware: Hardware
    _original: Original  # never run beside a copy
    _samples: list[Sample]
    seconds: float  # how long the factory's first call took, without its imports
    modes_as_built: dict[str, Mode]  # by path: the modes in which the factory left its modules
    constants: Collection[str]  # the paths of the tensors whose values would hide a fault
    fills: list[Fill]  # the values of `fill` that are worth trying, the fullest first

    # Callers set these two, for the copies that they take afterwards.
    fill: Fill = Fill.NOTHING  # which of the constants get seeded values
    keeps_dropout: bool = False

    @classmethod
    def from_factory(
        cls, factory: Factory, case: ModelCase, hardware: Hardware, *, may_share: bool = True
    ) -> "Copies":
        """Calls the factory once. With `may_share`, a large model's copies share its weights."""
        base_hardware = open_base(hardware)
        start = loading_seconds()
        with imports_discounted():
            model, given_samples = _build(factory, case, hardware)
        seconds = loading_seconds() - start

        samples = samples_of(case, given_samples)
        state = find_state(model)
        modes = modes_that_matter(state.modules)
        # A decoder's constant buffers are its cache, which starts empty for a reason.
        fullest = Fill.PARAMETERS if case.mode == GENERATION else Fill.BUFFERS
        constant_paths = constants(model, fullest).keys()
        fills = _fills_to_try(model, fullest, len(constant_paths))

        shared_paths: list[str] = []
        if may_share and case.mode != TRAINING:
            shared_paths = _large_weights(state, constant_paths)
        if shared_paths:
            # The copies can only use these weights as they are, in the right dtype and place.
            _place(model, case, base_hardware)
            state = find_state(model)

        return cls(
            _factory=factory,
            _case=case,
            _hardware=hardware,
            _base_hardware=base_hardware,
            _original=Original.capture(model, state, shared_paths),
            _samples=samples,
            seconds=seconds,
            modes_as_built=modes,
            constants=constant_paths,
            fills=fills,
        )

    @property
    def shares_weights(self) -> bool:
        return bool(self._original.shared_weights)

    @property
    def shared_addresses(self) -> set[int]:
        """The addresses of the storages that the copies share."""
        weights = self._original.shared_weights.values()
        return {weight.untyped_storage().data_ptr() for weight in weights}

    def constants_as_built(self) -> dict[str, torch.Tensor]:
        """Returns the values that the constants had before any was filled, by path."""
        tensors = self._original.state.tensors
        return {path: self._original.first_values[id(tensors[path])] for path in self.constants}

    def were_weights_written(self) -> bool:
        """Tells whether a shared weight has changed, which spoils every copy."""
        return self._original.were_weights_written()

    def reference(self, precision: torch.dtype | None = None, *, as_built: bool = False) -> Copy:
        """Returns a new reference copy. With `as_built`, its constants are not filled.

        With `precision`, it holds the values of the case's dtype in that wider one. Shared weights
        stay narrow, so such a copy has to run inside `precision.widened`.
        """
        model = self._new_model(share_weights=True)
        return self._prepare(model, self._base_hardware, precision=precision, as_built=as_built)

    def quick_reference(self) -> Copy:
        """Returns a new reference copy, without calling the factory if a deep copy will do."""
        self.restore()
        if isinstance(self._original.model, nn.Module):
            model = self._original.deep_copy(share_weights=True)
            if model is not None:
                return self._prepare(model, self._base_hardware)
        return self.reference()

    def candidate(self, *, may_write: bool = False) -> Copy:
        """Returns a new candidate copy. With `may_write`, it has weights of its own."""
        model = self._new_model(share_weights=not may_write)
        if self._hardware.device == self._base_hardware.device:
            return self._prepare(model, self._hardware)
        # A tensor that the reference holds too, such as a global, must stay on its device.
        return self._prepare(model, self._hardware, unmoved_ids=self._original.first_values.keys())

    def only(self) -> Copy:
        """Returns the original model itself, for a process that needs no other copy."""
        return self._prepare(self._original.model, self._hardware)

    def restore(self) -> None:
        """Undoes what a copy did to tensors and modules that all copies reach, such as globals."""
        self._original.restore()

    def _new_model(self, *, share_weights: bool) -> Model:
        """Returns a model that equals the original and is separate from it."""
        self.restore()
        if self.shares_weights:
            model = self._original.deep_copy(share_weights=share_weights)
            if model is not None:
                return model
        model, _ = _build(self._factory, self._case, self._hardware)
        if self.shares_weights:
            _place(model, self._case, self._base_hardware)  # as the original was
        if not self._original.is_equalled_by(model):
            model = _deep_copy_or_fail(self._original.model)
        self._original.separate_memory(model, share_weights=share_weights)
        return model

    def _prepare(
        self,
        model: Model,
        hardware: Hardware,
        *,
        precision: torch.dtype | None = None,
        unmoved_ids: Collection[int] = (),
        as_built: bool = False,
    ) -> Copy:
        """Gives a model its samples, dtype, device and mode."""
        samples = copy_samples(self._samples)
        fill = Fill.NOTHING if as_built else self.fill
        _place(model, self._case, hardware, fill=fill, unmoved_ids=unmoved_ids)
        _place(samples, self._case, hardware)
        if precision:
            shared = {weight.data_ptr() for weight in self._original.shared_weights.values()}
            cast(model, precision, except_addresses=shared)
            cast(samples, precision)
        hardware.wait()

        is_training = self._case.mode == TRAINING
        modules = find_state(model).modules
        for module in _outermost_modules(model, modules.values()):
            with suppress(NotImplementedError):  # an exported module's mode is fixed
                module.train(is_training)
        rates = dropout_rates(modules) if is_training else {}
        if not self.keeps_dropout:
            disable_dropout(modules, rates)
        return Copy(model, samples, rates, hardware)


def _build(factory: Factory, case: ModelCase, hardware: Hardware) -> tuple[Model, object]:
    """Calls the factory under a fixed seed, and returns its model and samples."""
    seed_all()
    built = call_factory(factory, case)
    hardware.configure()  # the factory may have changed torch's settings
    return built


def _place(
    root: object,
    case: ModelCase,
    hardware: Hardware,
    *,
    fill: Fill = Fill.NOTHING,
    unmoved_ids: Collection[int] = (),
) -> None:
    """Casts a model or its samples to the case's dtype, fills its constants, and moves it."""
    if case.dtype is not DType.DEFAULT:
        cast(root, getattr(torch, case.dtype))
    if fill != Fill.NOTHING:
        fill_constants(root, fill)
    move(root, hardware.device, except_ids=unmoved_ids)


def _fills_to_try(model: Model, fullest: Fill, constant_count: int) -> list[Fill]:
    """Returns ever smaller fills, since some models are only valid with their constants."""
    if constant_count == 0:
        return [Fill.NOTHING]
    zeros_and_ones = constants(model, Fill.ZEROS_AND_ONES)
    if 0 < len(zeros_and_ones) < constant_count:
        return [fullest, Fill.ZEROS_AND_ONES, Fill.NOTHING]
    return [fullest, Fill.NOTHING]


def _large_weights(state: State, constant_paths: Collection[str]) -> list[str]:
    """Returns the paths of the weights to share. Each copy fills its constants, so keeps those."""
    sizes = {
        path: tensor.nbytes
        for path, tensor in state.tensors.items()
        if type(tensor) is nn.Parameter and storage_of(tensor) and path not in constant_paths
    }
    if sum(sizes.values()) < _LARGE_MODEL_BYTES:
        return []
    return [path for path, size in sizes.items() if size >= _LARGE_WEIGHT_BYTES]


def _deep_copy_or_fail(model: Model) -> Model:
    try:
        return copy.deepcopy(model)
    except Exception as error:
        raise CaseFailed(
            Status.MODEL_FAIL_TO_LOAD,
            f"the factory gives no second, equal model, and copying failed with "
            f"{headline(error)}. Build the model anew, from seeded values, in each call",
        ) from error


def _outermost_modules(model: Model, modules: Collection[nn.Module]) -> list[nn.Module]:
    """Returns the model if it is a module, or else those of `modules` that are no other's child."""
    if isinstance(model, nn.Module):
        return [model]
    child_ids: set[int] = set()
    for module in modules:
        child_ids.update(id(child) for child in module.children())
    return [module for module in modules if id(module) not in child_ids]
