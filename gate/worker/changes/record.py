"""The base's part: it leaves its weights, inputs and results for this tree."""

import traceback
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from ...records import Demand
from ..correctness.closeness import distance
from ..correctness.compare import pairs
from ..model.blind_spots import constants
from ..model.copies import Copy
from ..model.digests import digest_of
from ..model.modes import Mode
from ..model.snapshot import Recording, Role, Snapshot, are_equal
from ..process.failures import headline
from .exchange import Entry, NotPlain, Writer
from .independent import call_with_draws, in_order
from .module_errors import module_errors
from .origins import Origins
from .rounding import is_faithful
from .runs import Run, Runs
from .scope import leaf_key
from .weights import (
    checkpoint,
    generation_settings,
    in_order_of_use,
    named_inputs,
    named_tensors,
    named_weights,
    ties,
)


@dataclass(frozen=True)
class Weights:
    keys: dict[str, tuple[int, ...]]  # of the checkpoint, with their shapes
    metadata: dict[str, Any]  # which a module's own loading may need
    ties: tuple[tuple[str, ...], ...]
    # The rest is empty where both sides are known to have the same.
    as_built: dict[str, Entry] = field(default_factory=dict)
    filled: dict[str, Entry] = field(default_factory=dict)  # the constants, with seeded values
    unsaved: tuple[str, ...] = ()  # the names outside the checkpoint, in the order of their use


@dataclass(frozen=True)
class StoredRun:
    recording: tuple[Entry, ...]
    draws: dict[str, int]
    calls: tuple[dict[str, Any], ...]
    coarse: tuple[str, ...]
    no_backward: str


@dataclass(frozen=True)
class Manifest:
    fill: int
    draws_random_numbers: bool
    dropout: dict[str, float]
    modes: dict[str, Mode]  # in which the factory leaves its modules
    generation: dict[str, str]  # the settings of its own `generate`
    given: str  # a digest of its weights and inputs
    origins: Origins | None
    weights: Weights
    inputs: dict[str, Entry]
    samples: tuple[Entry, ...] | None  # the whole calls, unless they hold objects
    native: StoredRun
    # By how much each leaf differs from itself in another run, by its role and path.
    unsteady: dict[str, float]
    independent: tuple[Entry, ...] = ()  # a call in which no two draws are equal, if it draws
    precision: str = ""
    wide: StoredRun | None = None
    module_errors: dict[str, float] = field(default_factory=dict)
    problem: str = ""  # why it has no float64 run


def record(runs: Runs, origins: Origins | None, folder: Path) -> None:
    """`origins` is None where both sides are known to have the same weights and inputs."""
    writer = Writer(folder)
    native = runs.fullest_native()
    unsteady = _unsteady(runs, native.recording)
    weights = _write_weights(runs, origins, writer)
    copy = runs.copies.reference()
    inputs = named_inputs(copy.samples)
    manifest = Manifest(
        fill=int(runs.copies.fill),
        draws_random_numbers=runs.draws_random_numbers,
        dropout=copy.dropout,
        modes=runs.copies.modes_as_built,
        generation=generation_settings(copy.model, runs.case),
        given=digest_of(named_tensors(copy.model) | inputs)[:6],
        origins=origins,
        weights=weights,
        inputs={name: writer.tensor(tensor) for name, tensor in inputs.items()},
        samples=_write_samples(copy, writer),
        native=_write_run(replace(native, calls=runs.calls()), writer),
        unsteady=unsteady,
        independent=writer.recording(
            call_with_draws(runs, in_order) if runs.draws_random_numbers else []
        ),
    )
    # Only the outputs are needed from here on, and training's gradients are large.
    leader = [s if s.role is Role.OUTPUT else Snapshot(*s.key, {}) for s in native.recording]
    del native, copy
    writer.finish(_with_wide_run(manifest, runs, leader, writer))


def _unsteady(runs: Runs, first: Recording) -> dict[str, float]:
    """A kernel that sums with atomics may agree with itself once, so `identical` tries more."""
    found: dict[str, float] = {}
    for _ in range(3 if runs.case.results is Demand.IDENTICAL else 1):
        again = {snapshot.key: snapshot for snapshot in runs.native(first).recording}
        for snapshot in (s for s in first if s.key in again):
            for _, path, one, other in pairs(again[snapshot.key].leaves, snapshot):
                are_tensors = isinstance(one, torch.Tensor) and isinstance(other, torch.Tensor)
                if are_tensors and one.shape == other.shape and not are_equal(one, other):
                    gap = float(distance(one, other).nan_to_num(0, 0, 0).max())
                    key = leaf_key(snapshot.role, path)
                    found[key] = max(gap, found.get(key, 0.0))
    return found


def _write_weights(runs: Runs, origins: Origins | None, writer: Writer) -> Weights:
    copy = runs.copies.reference(as_built=True)
    saved = checkpoint(copy.model)
    weights = Weights(
        keys={key: tuple(getattr(value, "shape", ())) for key, value in saved.items()},
        metadata=getattr(saved, "_metadata", {}),
        ties=tuple(map(tuple, ties(copy.model))),
    )
    if not origins:
        return weights
    as_built = {}
    values, constant = named_weights(copy.model), constants(copy.model, runs.copies.fill).values()
    for name, value in values.items():
        origin = origins.weights.get(name)
        if name in saved or (origin and (origin.is_random or origin.is_parameter)):
            with suppress(NotPlain):
                as_built[name] = writer.weight(value)
    is_filled = set(map(id, constant))
    names = [name for name, value in values.items() if id(value) in is_filled]
    values = named_weights((copy := runs.copies.reference()).model)
    filled = {name: writer.weight(values[name]) for name in names}
    if unsaved := [name for name in as_built if name not in saved]:
        unsaved = in_order_of_use(copy, runs.case, unsaved)
    return replace(weights, as_built=as_built, filled=filled, unsaved=tuple(unsaved))


def _write_samples(copy: Copy, writer: Writer) -> tuple[Entry, ...] | None:
    with suppress(NotPlain):
        return tuple(writer.value(tuple(sample)) for sample in copy.samples)
    return None


def _write_run(run: Run, writer: Writer) -> StoredRun:
    recording = writer.recording(run.recording)
    return StoredRun(recording, run.draws, tuple(run.calls), tuple(run.coarse), run.no_backward)


def _with_wide_run(manifest: Manifest, runs: Runs, leader: Recording, writer: Writer) -> Manifest:
    for precision in (torch.float64, torch.float32):
        try:
            run = runs.wide(precision, leader)
            if not is_faithful(run.recording, leader):
                raise ValueError("its results there are nothing like its own")
            wide = _write_run(run, writer)
        except Exception as error:
            traceback.print_exc(limit=-1)
            manifest = replace(manifest, problem=manifest.problem or headline(error))
            continue
        del run
        manifest = replace(manifest, precision=str(precision).removeprefix("torch."), wide=wide)
        with suppress(Exception):  # the whole model's error still judges
            return replace(manifest, module_errors=module_errors(runs, precision))
        break
    return manifest
