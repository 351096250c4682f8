"""Copies of a model that start equal and share no state.

Calling the factory again is the only way to separate what closures hold, so that comes first.
A factory that caches its model, or has randomness that we can't seed, gets a deep copy instead.
Tensors that are shared even then, such as globals, are put back to their first values.

A large model is built once. Its copies share its weights, for as long as nothing writes to them.
"""

import copy
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ...catalog.workloads import GENERATION, TRAINING
from ...records import DType, ModelCase, Status
from ..devices import Hardware, open_base
from ..process.clock import imports_discounted, loading_seconds
from ..process.failures import CaseFailed, headline
from .blind_spots import Fill, constants, fill_constants
from .digests import checksum
from .placement import cast, move
from .randomness import disable_dropout, dropout_rates, modes_that_matter, seed_all
from .sample_files import load_samples
from .samples import Sample, copy_samples, parse_samples
from .state import State, find_state, storage_of

Model = Callable[..., Any]

_LARGE_MODEL, _LARGE_TENSOR = 2**25, 2**16  # bytes


@dataclass(frozen=True)
class Copy:
    model: Model
    samples: list[Sample]
    dropout: dict[str, float]  # its rates in training, also where they were switched off
    hardware: Hardware


class Copies:
    def __init__(
        self,
        factory: Callable[..., Any],
        case: ModelCase,
        hardware: Hardware,
        may_share: bool = True,
    ) -> None:
        self.fill = Fill.NOTHING  # which of a copy's constants get seeded values
        self.keeps_dropout = False
        self._factory = factory
        self._hardware, self._base_hardware = hardware, open_base(hardware)
        self._case = case
        self._shared: dict[str, torch.Tensor] = {}
        start = loading_seconds()
        with imports_discounted():
            self._original, samples = self._build()  # never run beside a copy
        self.seconds = loading_seconds() - start
        self._samples = samples_of(case, samples)
        self._state = find_state(self._original)
        self.modes_as_built = modes_that_matter(self._state.modules)
        # A decoder's constant buffers are its cache, which starts empty for a reason.
        fullest = Fill.PARAMETERS if case.mode == GENERATION else Fill.BUFFERS
        self.constants = constants(self._original, fullest).keys()
        # To try in turn, since some models are only valid with their constants.
        self.fills = [Fill.NOTHING]
        if self.constants:
            self.fills[:0] = [fullest]
            if 0 < len(constants(self._original, Fill.ZEROS_AND_ONES)) < len(self.constants):
                self.fills[1:1] = [Fill.ZEROS_AND_ONES]
        if may_share and case.mode != TRAINING and (shared := self._large_weights()):
            self._place(self._original, self._base_hardware)
            self._state = find_state(self._original)
            self._shared = {path: self._state.tensors[path] for path in shared}
        self._shared_digest = self._quick_digest()
        self._first_settings = [
            (module, {k: v for k, v in vars(module).items() if isinstance(v, bool | float)})
            for module in self._state.modules.values()
        ]
        self._first_values = {
            id(tensor): tensor.data for tensor in self._state.tensors.values() if storage_of(tensor)
        }

    @property
    def shares_weights(self) -> bool:
        return bool(self._shared)

    @property
    def shared_addresses(self) -> set[int]:
        return {tensor.untyped_storage().data_ptr() for tensor in self._shared.values()}

    def constants_as_built(self) -> dict[str, torch.Tensor]:
        return {path: self._first_values[id(self._state.tensors[path])] for path in self.constants}

    def were_weights_written(self) -> bool:
        return self._quick_digest() != self._shared_digest

    def reference(self, precision: torch.dtype | None = None, as_built: bool = False) -> Copy:
        """A new copy. With `precision`, the case's very values are held in that wider type.

        Shared weights stay narrow, so such a copy has to run `widened`.
        """
        return self._prepare(
            self._separate_model(), self._base_hardware, precision, as_built=as_built
        )

    def quick_reference(self) -> Copy:
        """A new copy, without calling the factory if a deep copy will do."""
        self.restore()
        model = self._deep_copy(shares=True) if isinstance(self._original, nn.Module) else None
        return self.reference() if model is None else self._prepare(model, self._base_hardware)

    def candidate(self, may_write: bool = False) -> Copy:
        is_elsewhere = self._hardware.device != self._base_hardware.device
        model = self._separate_model(shares=not may_write)
        return self._prepare(
            model, self._hardware, shared=self._first_values if is_elsewhere else ()
        )

    def only(self) -> Copy:
        """The factory's own model, for a process that needs no other."""
        return self._prepare(self._original, self._hardware)

    def restore(self) -> None:
        """Gives shared tensors their first values back, and modules their mode and dropout."""
        for module, settings in self._first_settings:
            vars(module).update(settings)
        for tensor in self._state.tensors.values():
            if id(tensor) in self._first_values:
                tensor.grad, tensor.data = None, self._first_values[id(tensor)]

    def _prepare(
        self,
        model: Model,
        hardware: Hardware,
        precision: torch.dtype | None = None,
        shared: Collection[int] = (),
        as_built: bool = False,
    ) -> Copy:
        samples = copy_samples(self._samples)
        self._place(model, hardware, shared, Fill.NOTHING if as_built else self.fill)
        self._place(samples, hardware)
        if precision:
            cast(model, precision, but={tensor.data_ptr() for tensor in self._shared.values()})
            cast(samples, precision)
        hardware.wait()
        training = self._case.mode == TRAINING
        modules = find_state(model).modules
        for module in [model] if isinstance(model, nn.Module) else _outermost([*modules.values()]):
            with suppress(NotImplementedError):  # an exported module's mode is fixed
                module.train(training)
        rates = dropout_rates(modules) if training else {}
        if not self.keeps_dropout:
            disable_dropout(modules, rates)
        return Copy(model, samples, rates, hardware)

    def _place(
        self,
        root: object,
        hardware: Hardware,
        shared: Collection[int] = (),
        fill: Fill = Fill.NOTHING,
    ) -> None:
        if self._case.dtype is not DType.DEFAULT:
            cast(root, getattr(torch, self._case.dtype))
        if fill:
            fill_constants(root, fill)
        move(root, hardware.device, shared)

    def _build(self) -> tuple[Model, object]:
        seed_all()
        built = call_factory(self._factory, self._case)
        self._hardware.configure()
        return built

    def _large_weights(self) -> list[str]:
        sizes = {
            path: tensor.nbytes
            for path, tensor in self._state.tensors.items()
            if type(tensor) is nn.Parameter and storage_of(tensor) and path not in self.constants
        }
        large = [path for path, size in sizes.items() if size >= _LARGE_TENSOR]
        return large if sum(sizes.values()) >= _LARGE_MODEL else []

    def _quick_digest(self) -> list[str]:
        return list(map(checksum, self._shared.values()))

    def _separate_model(self, shares: bool = True) -> Model:
        self.restore()
        if self._shared and (model := self._deep_copy(shares)) is not None:
            return model
        model, _ = self._build()
        if self._shared:
            self._place(model, self._base_hardware)
        if model is self._original or not _are_twins(find_state(model), self._state):
            try:
                model = copy.deepcopy(self._original)
            except Exception as error:
                raise CaseFailed(
                    Status.MODEL_FAIL_TO_LOAD,
                    f"the factory gives no second, equal model, and copying failed with "
                    f"{headline(error)}. Build the model anew, from seeded values, in each call",
                ) from error
        original_memory = {
            data.untyped_storage().data_ptr() for data in self._first_values.values()
        }
        memo: dict[Any, Any] = {}
        for path, tensor in find_state(model).tensors.items():
            if shares and path in self._shared:
                tensor.data = self._shared[path].data
            elif (storage := storage_of(tensor)) and storage.data_ptr() in original_memory:
                tensor.data = copy.deepcopy(tensor.data, memo)
        return model

    def _deep_copy(self, shares: bool) -> Model | None:
        """None where a closure or a global would lead from the copy back to the original."""
        if any(tensor._backward_hooks for tensor in self._state.tensors.values()):
            return None  # a copy would lack them
        memo: dict[int, Any] = {}
        for tensor in self._shared.values() if shares else ():
            memo[id(tensor)] = nn.Parameter(tensor.data, tensor.requires_grad)
            vars(memo[id(tensor)]).update(vars(tensor))
        with suppress(Exception):
            state = find_state(model := copy.deepcopy(self._original, memo))
            # A library's activation may be a global module, which every build would share too.
            root = self._original
            own = root.modules() if isinstance(root, nn.Module) else self._state.modules.values()
            originals = {*map(id, (*self._state.tensors.values(), *own))}
            reached = map(id, (*state.tensors.values(), *state.modules.values()))
            return model if originals.isdisjoint(reached) else None
        return None


def call_factory(factory: Callable[..., Any], case: ModelCase) -> tuple[Model, object]:
    result = factory(**copy.deepcopy(case.params))
    if case.samples and callable(result):
        result = result, None
    if not isinstance(result, tuple | list) or len(result) != 2 or not callable(result[0]):
        cause = f"the factory returned a {type(result).__name__}. Return `(model, samples)`"
        raise CaseFailed(Status.MODEL_FAIL_TO_LOAD, f"{cause}, with a callable model")
    _materialise(result[0], case, result[1])
    return result[0], result[1]


def _materialise(model: Model, case: ModelCase, samples: object) -> None:
    """A lazy module draws its weights in its first call. Until then they can't be compared."""
    state = find_state(model)
    if not any(map(nn.parameter.is_lazy, state.tensors.values())):
        return
    modes = [(module, module.training) for module in state.modules.values()]
    sample = samples_of(case, samples)[0]
    seed_all(1)  # as for a first call
    with suppress(Exception), torch.no_grad():  # the case's own first call reports any error
        for module, _ in modes:
            module.training = False
        model(*sample.args, **sample.kwargs)
    for module, was_training in modes:
        module.training = was_training


def samples_of(case: ModelCase, given: object) -> list[Sample]:
    recorded = [sample for file in case.samples for sample in load_samples(Path(file))]
    return recorded or copy_samples(parse_samples(given))


def _are_twins(one: State, other: State) -> bool:
    """Equal, but not made of the same modules."""
    if set(map(id, one.modules.values())) & set(map(id, other.modules.values())):
        return False
    return list(one.tensors) == list(other.tensors) and all(
        storage_of(tensor) is None or torch.equal(tensor, other.tensors[path])
        for path, tensor in one.tensors.items()
    )


def _outermost(modules: list[nn.Module]) -> list[nn.Module]:
    children = {id(child) for module in modules for child in module.children()}
    return [module for module in modules if id(module) not in children]
