"""Stored outputs: the only check that sees reference and candidate break together.

The file is an .npz without pickles. Its `manifest` is JSON that lists each call's leaves.
"""

import io
import json
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy
import torch

from ...records import Failure, Status, StoredOutputs
from ...system.files import write_bytes
from ..model.snapshot import Role, Snapshot, Structure
from ..process.failures import headline
from . import Checker
from .compare import Comparison
from .rules import Rules

FORMAT = 1
_MAX_ELEMENTS = 1024
# Spreads the picks evenly without falling in step with any axis.
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def compare_and_save(checker: Checker, stored: Path, new: Path) -> StoredOutputs:
    whole = checker.comparison
    now = _abridged(whole.expected)
    write_bytes(new, _encode(now))
    if not stored.exists():
        return StoredOutputs(found=False)
    try:
        then = _decode(stored)
    except (
        OSError,
        EOFError,
        ValueError,
        LookupError,
        TypeError,
        zipfile.error,
        zlib.error,
    ) as error:
        return _changed(f"`{stored.name}` can't be read: {headline(error)}")
    if len(then) != len(now):
        return _changed(f"{len(then)} calls are stored, but the model now makes {len(now)}")
    # What a backend may lose to quantising, eager may not lose against itself.
    case = whole.rules.case
    rules = tuple(rule for rule in case.outputs if not rule.cosine and not rule.top_k)
    comparison = Comparison(
        now,
        Rules(replace(case, outputs=rules)),
        precise=lambda: _abridged(whole.precise() or []),
        slack=lambda: _abridged(whole.slack() or []),
    )
    change = comparison.failure(then)
    return StoredOutputs(True, change and replace(change, cause=f"the stored {change.cause} now"))


def _changed(cause: str) -> StoredOutputs:
    return StoredOutputs(found=True, change=Failure(Status.FAIL_ACCURACY, cause))


def _abridged(snapshots: list[Snapshot]) -> list[Snapshot]:
    """The outputs alone, with large tensors sampled and whatever isn't a tensor as text."""
    abridged = []
    for snapshot in snapshots:
        if snapshot.role is not Role.OUTPUT or snapshot.resized:
            continue
        leaves: dict[str, Any] = {}
        for path, leaf in snapshot.leaves.items():
            if not isinstance(leaf, torch.Tensor):
                leaves[path] = Structure(repr(leaf))
            elif leaf.numel() <= _MAX_ELEMENTS:
                leaves[path] = leaf
            else:
                shares = torch.arange(_MAX_ELEMENTS, dtype=torch.float64) * _GOLDEN_RATIO % 1
                leaves[f"{path}.shape"] = Structure(str(tuple(leaf.shape)))
                leaves[f"{path}[sampled]"] = leaf.reshape(-1)[(shares * leaf.numel()).long()]
        abridged.append(replace(snapshot, leaves=leaves))
    return abridged


def _encode(snapshots: list[Snapshot]) -> bytes:
    arrays: dict[str, Any] = {}

    def entry(leaf: Any) -> dict[str, Any]:
        if not isinstance(leaf, torch.Tensor):
            return {"text": repr(leaf)}
        is_narrow = leaf.is_floating_point() and leaf.element_size() < 4  # numpy lacks most
        arrays[name := str(len(arrays))] = (leaf.float() if is_narrow else leaf).numpy(force=True)
        return {"array": name, "dtype": str(leaf.dtype).removeprefix("torch.")}

    calls = [{path: entry(leaf) for path, leaf in s.leaves.items()} for s in snapshots]
    manifest = json.dumps({"format": FORMAT, "calls": calls}).encode()
    file = io.BytesIO()
    numpy.savez_compressed(file, manifest=numpy.frombuffer(manifest, numpy.uint8), **arrays)
    return file.getvalue()


def _decode(path: Path) -> list[Snapshot]:
    with numpy.load(path, allow_pickle=False) as arrays:
        manifest = json.loads(arrays["manifest"].tobytes())
        if manifest["format"] > FORMAT:
            raise ValueError("a newer torchgate wrote it")

        def leaf(entry: dict[str, Any]) -> Any:
            if "text" in entry:
                return Structure(entry["text"])
            return torch.from_numpy(arrays[entry["array"]]).to(vars(torch)[entry["dtype"]])

        return [
            Snapshot(Role.OUTPUT, "", {path: leaf(entry) for path, entry in call.items()})
            for call in manifest["calls"]
        ]
