"""The base's part of the comparison: it writes its weights, inputs and results to a folder.

Its *native* run is in the case's own dtype. Its *wide* run is in float64 or, failing that, in
float32, and gives the exact results that both sides' rounding is measured against.
"""

import traceback
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch

from ...records import Demand
from ..correctness.closeness import distance
from ..correctness.compare import pairs
from ..model.blind_spots import constants
from ..model.copies import Copy
from ..model.digests import digest_of
from ..model.snapshot import Recording, Role, Snapshot, are_equal
from ..process.failures import headline
from . import independent
from .error_measures import UNFAITHFUL, is_faithful
from .exchange import Entry, NotWritable, Writer, dtype_name
from .manifest import BaseRun, BaseWeights, Manifest
from .module_errors import module_errors
from .origins import Origins
from .runs import Run, Runs
from .scope import leaf_key
from .weights import (
    checkpoint,
    generation_settings,
    in_order_of_use,
    named_inputs,
    named_tensors,
    named_weights,
    shapes_of,
    tied_keys,
)

_GIVEN_LENGTH = 6  # hex digits of the digest of weights and inputs, as signatures have them
# How often the native run is repeated under `results: identical`, in place of once. A choice: a
# kernel that sums with atomics may agree with itself once by luck, but each repeat costs a run.
_REPEATS_FOR_IDENTICAL = 3


def record(runs: Runs, origins: Origins | None, folder: Path) -> None:
    """Runs the base, and writes all that this tree needs of it into `folder`.

    `origins` is None if both sides are known to have the same weights and inputs.
    """
    writer = Writer.create(folder)
    native = runs.native_with_constants_filled()
    manifest = _write_all_but_wide_run(runs, origins, native, writer)
    outputs = _only_outputs(native.recording)
    del native  # training's gradients are large
    writer.finish(_add_wide_run(manifest, runs, outputs, writer))


def _write_all_but_wide_run(
    runs: Runs, origins: Origins | None, native: Run, writer: Writer
) -> Manifest:
    noise = _run_to_run_noise(runs, native.recording)
    weights = _write_weights(runs, origins, writer)
    copy = runs.copies.reference()
    inputs = named_inputs(copy.samples)
    return Manifest(
        fill=int(runs.copies.fill),
        draws_random_numbers=runs.draws_random_numbers,
        dropout=copy.dropout,
        modes=runs.copies.modes_as_built,
        generation=generation_settings(copy.model, runs.case),
        given=digest_of(named_tensors(copy.model) | inputs)[:_GIVEN_LENGTH],
        origins=origins,
        weights=weights,
        inputs={name: writer.write_tensor(tensor) for name, tensor in inputs.items()},
        samples=_write_samples(copy, writer),
        native=_write_run(replace(native, calls=runs.trace_calls()), writer),
        run_to_run_noise=noise,
        independent_call=_write_independent_call(runs, writer),
    )


def _run_to_run_noise(runs: Runs, first: Recording) -> dict[str, float]:
    """Repeats the native run, and returns the largest difference of each leaf that has any."""
    repeats = _REPEATS_FOR_IDENTICAL if runs.case.results is Demand.IDENTICAL else 1
    noise: dict[str, float] = {}
    for _ in range(repeats):
        repeated = {snapshot.key: snapshot for snapshot in runs.native(first).recording}
        for snapshot in first:
            if snapshot.key not in repeated:
                continue
            for pair in pairs(repeated[snapshot.key].leaves, snapshot):
                if _have_other_values(pair.actual, pair.expected):
                    largest = distance(pair.actual, pair.expected).nan_to_num(0, 0, 0).max()
                    key = leaf_key(snapshot.role, pair.path)
                    noise[key] = max(float(largest), noise.get(key, 0.0))
    return noise


def _have_other_values(one: object, other: object) -> bool:
    if not isinstance(one, torch.Tensor) or not isinstance(other, torch.Tensor):
        return False
    return one.shape == other.shape and not are_equal(one, other)


def _write_weights(runs: Runs, origins: Origins | None, writer: Writer) -> BaseWeights:
    """Describes the checkpoint, and writes the weights unless this tree has the same anyway."""
    copy = runs.copies.reference(as_built=True)
    saved = checkpoint(copy.model)
    described = BaseWeights(
        shapes=shapes_of(saved),
        metadata=getattr(saved, "_metadata", {}),
        ties=tuple(tuple(keys) for keys in tied_keys(copy.model)),
    )
    if not origins:
        return described

    weights = named_weights(copy.model)
    constant_ids = {id(tensor) for tensor in constants(copy.model, runs.copies.fill).values()}
    constant_names = [name for name, value in weights.items() if id(value) in constant_ids]
    as_built = {}
    for name, value in weights.items():
        origin = origins.weights.get(name)
        # A computed table outside the checkpoint is part of the code, so each side keeps its own.
        if name in saved or (origin and (origin.is_random or origin.is_parameter)):
            with suppress(NotWritable):
                as_built[name] = writer.write_weight(value)

    filled_copy = runs.copies.reference()
    filled_weights = named_weights(filled_copy.model)
    filled = {name: writer.write_weight(filled_weights[name]) for name in constant_names}
    unsaved = [name for name in as_built if name not in saved]
    if unsaved:
        unsaved = in_order_of_use(filled_copy, runs.case, unsaved)
    return replace(described, as_built=as_built, filled=filled, unsaved=tuple(unsaved))


def _write_samples(copy: Copy, writer: Writer) -> tuple[Entry, ...] | None:
    try:
        return tuple(writer.write_value(tuple(sample)) for sample in copy.samples)
    except NotWritable:
        return None


def _write_run(run: Run, writer: Writer) -> BaseRun:
    return BaseRun(
        recording=writer.write_recording(run.recording),
        draws=run.draws,
        calls=tuple(run.calls),
        narrow_values=tuple(run.narrow_values),
        no_backward=run.no_backward,
    )


def _write_independent_call(runs: Runs, writer: Writer) -> tuple[Entry, ...]:
    if not runs.draws_random_numbers:
        return ()
    return writer.write_recording(independent.record_call(runs))


def _only_outputs(recording: Recording) -> Recording:
    """Empties every snapshot but the outputs'. Their moments still show which calls were made."""
    return [
        snapshot if snapshot.role is Role.OUTPUT else Snapshot(snapshot.role, snapshot.moment, {})
        for snapshot in recording
    ]


def _add_wide_run(manifest: Manifest, runs: Runs, native: Recording, writer: Writer) -> Manifest:
    """Adds a run in the widest dtype that works, if any, with each submodule's error against it."""
    for precision in (torch.float64, torch.float32):
        try:
            wide = _write_wide_run(runs, precision, native, writer)
        except Exception as error:
            traceback.print_exc(limit=-1)
            if not manifest.no_float64:
                manifest = replace(manifest, no_float64=headline(error))
            continue
        manifest = replace(manifest, wide=wide, wide_dtype_name=dtype_name(precision))
        with suppress(Exception):  # without these, the whole model's error is still judged
            manifest = replace(manifest, module_errors=module_errors(runs, precision))
        break
    return manifest


def _write_wide_run(
    runs: Runs, precision: torch.dtype, native: Recording, writer: Writer
) -> BaseRun:
    run = runs.wide(precision, native)
    if not is_faithful(run.recording, native):
        raise ValueError(UNFAITHFUL)
    return _write_run(run, writer)
