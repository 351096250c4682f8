"""The record in which the base describes all that it leaves for this tree.

An `Entry` stands for a value on disk, which an `exchange.Reader` reads. The *native* run is in the
case's own dtype, and the *wide* run in float64 or, failing that, in float32.
"""

from dataclasses import dataclass, field
from typing import Any

import torch

from ..model.modes import Mode
from .exchange import Entry, dtype_named
from .origins import Origins


@dataclass(frozen=True)
class BaseWeights:
    shapes: dict[str, tuple[int, ...]]  # for each key of the checkpoint
    metadata: dict[str, Any]  # the checkpoint's `_metadata`, which a module's loading may need
    ties: tuple[tuple[str, ...], ...]  # the groups of keys that are one tensor
    # The rest is empty if both sides are known to have the same weights.
    as_built: dict[str, Entry] = field(default_factory=dict)
    # The seeded values that replace constant weights, which would hide whether they are used.
    filled: dict[str, Entry] = field(default_factory=dict)
    unsaved: tuple[str, ...] = ()  # the names outside the checkpoint, in the order of their use


@dataclass(frozen=True)
class BaseRun:
    """A `runs.Run` with its recording on disk."""

    recording: tuple[Entry, ...]
    draws: dict[str, int]
    calls: tuple[dict[str, Any], ...]
    narrow_values: tuple[str, ...]
    no_backward: str


@dataclass(frozen=True)
class Manifest:
    fill: int  # the `Fill` that says which constant weights got seeded values
    draws_random_numbers: bool
    dropout: dict[str, float]  # the rates, by path
    modes: dict[str, Mode]  # the modes in which the factory leaves its modules
    generation: dict[str, str]  # the settings of the model's own `generate`
    given: str  # a digest of the weights and inputs
    origins: Origins | None  # None if both sides are known to have the same weights and inputs
    weights: BaseWeights
    inputs: dict[str, Entry]  # the samples' tensors
    samples: tuple[Entry, ...] | None  # each call's arguments, unless they can't all be written
    native: BaseRun
    # How far a leaf differs between two native runs, by its role and path. Most don't differ.
    run_to_run_noise: dict[str, float]
    # If the model draws random numbers, the outputs of a call in which no two draws are equal.
    independent_call: tuple[Entry, ...] = ()
    wide: BaseRun | None = None
    wide_dtype_name: str = ""
    module_errors: dict[str, float] = field(default_factory=dict)  # each submodule's own rounding
    no_float64: str = ""  # why the model could not run in float64

    @property
    def wide_dtype(self) -> torch.dtype | None:
        return dtype_named(self.wide_dtype_name) if self.wide_dtype_name else None
