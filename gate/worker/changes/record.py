"""The base's part: it leaves its weights, inputs and results for this tree."""

import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from ..model.digests import checksum, digest_of
from ..model.snapshot import Snapshot
from ..process.failures import headline
from .exchange import NotPlain, Writer
from .runs import Runs
from .weights import checkpoint, named_inputs, named_tensors, ties


def record(runs: Runs, folder: Path, has_same_weights: bool) -> None:
    writer = Writer(folder)
    native = runs.native_or_unfilled()
    copy = runs.copies.reference()
    tensors, inputs, saved = (
        named_tensors(copy.model),
        named_inputs(copy.samples),
        checkpoint(copy.model),
    )
    manifest: dict[str, Any] = {
        "fills": runs.copies.fills,
        "draws_random_numbers": runs.draws_random_numbers,
        "dropout": copy.dropout,
        "keys": {key: list(getattr(value, "shape", ())) for key, value in saved.items()},
        "metadata": getattr(saved, "_metadata", {}),
        "ties": ties(copy.model),
        "random": sorted(runs.random),
        "given": digest_of({k: v for k, v in tensors.items() if k in runs.random} | inputs)[:6],
        "weights": {
            name: writer.tensor(tensor) | {"checksum": checksum(tensor)}
            for name, tensor in tensors.items()
            if not has_same_weights and (name in saved or name in runs.random)
        },
        "inputs": {name: writer.tensor(tensor) for name, tensor in inputs.items()},
        "native": writer.snapshots(native),
    }
    with suppress(NotPlain):
        manifest["samples"] = [writer.value(tuple(sample)) for sample in copy.samples]
    leader = [Snapshot(s.role, s.moment, {}) for s in native]
    del native, copy, tensors, saved
    writer.finish(manifest | _wide(runs, leader, writer))


def _wide(runs: Runs, leader: list[Snapshot], writer: Writer) -> dict[str, Any]:
    problem = ""
    for precision in (torch.float64, torch.float32):
        try:
            snapshots, calls = runs.wide(precision, leader)
            wide = writer.snapshots(snapshots)
            return {
                "precision": str(precision)[6:],
                "wide": wide,
                "calls": calls,
                "native_calls": runs.calls(),
                "problem": problem,
            }
        except Exception as error:
            traceback.print_exc(limit=-1)
            problem = problem or headline(error)
    return {"calls": runs.calls(), "problem": problem}
