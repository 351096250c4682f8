"""Eager's outputs against accepted ones, which needs no base.

The file is an .npz without pickles. Its `manifest` is JSON that lists each call's leaves, under
`calls`. Beside those it may have the same in `float64`, and a `portable` run, whose random weights
and inputs were drawn by name from the `distributions`, so that no order of building matters.
"""

import io
import json
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy
import torch

from ...records import Case, Failure, Status, StoredOutputs
from ...system.files import write_bytes
from ..correctness.compare import Comparison
from ..correctness.exact import Names
from ..correctness.rules import Rules
from ..correctness.ties import find_slack
from ..model.blind_spots import generator_for
from ..model.copies import Copy
from ..model.digests import checksum, digest_of
from ..model.precision import widened
from ..model.snapshot import Role, Snapshot, Structure, is_inexact
from ..process.failures import headline
from ..workloads import workload
from .runs import Runs
from .weights import named_inputs, named_tensors

FORMAT = 1
_MAX_ELEMENTS = 1024
# Spreads the picks evenly without falling in step with any axis.
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_DAMAGE = (OSError, EOFError, ValueError, LookupError, TypeError, zipfile.error, zlib.error)
_RUNS = ("calls", "float64", "portable")


def compare_and_save(runs: Runs, case: Case, stored: Path, new: Path) -> StoredOutputs:
    # What a backend may lose to quantising, eager may not lose against itself.
    case = replace(case, outputs=tuple(rule for rule in case.outputs if rule.is_elementwise))
    eager = _Eager(runs, case)
    write_bytes(new, _encode(now := eager.describe()))
    if not stored.exists():
        return StoredOutputs(found=False)
    try:
        then = _decode(stored)
    except _DAMAGE as error:
        return _changed(f"`{stored.name}` can't be read: {headline(error)}")
    if len(then["calls"]) != len(now["calls"]):
        return _changed(
            f"{len(then['calls'])} calls are stored, but the model now makes {len(now['calls'])}"
        )

    def failure(
        accepted: list[Snapshot], own: list[Snapshot], precise: list[Snapshot] | None
    ) -> Failure | None:
        expected = [
            replace(mine, leaves=theirs.leaves) for mine, theirs in zip(own, accepted, strict=True)
        ]
        names = Names("now", "when it was accepted")
        found = Comparison(expected, Rules(case), lambda: precise, eager.slack, names).failure(own)
        return found and replace(found, cause=f"the stored {found.cause}")

    change = failure(then["calls"], now["calls"], then.get("float64") or now.get("float64"))
    # Without the accepted side's own float64 run, neither side's error may excuse the other.
    if (
        not change
        and "float64" not in then
        and failure(now["calls"], then["calls"], now.get("float64"))
    ):
        change = failure(then["calls"], now["calls"], None)
    is_portable = "portable" in then and then["names"] == now["names"]
    if not is_portable or not (portable := eager.portable(then["distributions"])):
        return StoredOutputs(True, change)
    hidden = failure(then["portable"], portable, None)
    if change and not hidden and then["draws"] != now["draws"]:
        return StoredOutputs(True, has_other_weights=True)
    return StoredOutputs(
        True, change or (hidden and replace(hidden, cause=f"with seeded weights, {hidden.cause}"))
    )


class _Eager:
    def __init__(self, runs: Runs, case: Case) -> None:
        self._runs, self._case = runs, case
        self._native = self._observe(runs.copies.reference(as_built=True))
        self._slack: list[Snapshot] | None = None

    def describe(self) -> dict[str, Any]:
        tensors = _tensors(self._runs.copies.reference(as_built=True))
        random = {
            name: tensor.detach() for name, tensor in tensors.items() if name in self._runs.random
        }
        distributions = {name: _distribution(tensor) for name, tensor in random.items()}
        found = {
            "calls": _abridged(self._native),
            "float64": self._wide(
                lambda: self._runs.copies.reference(torch.float64, as_built=True)
            ),
            "portable": self.portable(distributions),
            "distributions": distributions,
            "names": digest_of(dict.fromkeys(tensors)),
            "draws": digest_of(random),
        }
        return {key: value for key, value in found.items() if value is not None}

    def portable(self, distributions: dict[str, list[float]]) -> list[Snapshot] | None:
        def redrawn() -> Copy:
            copy = self._runs.copies.reference(torch.float64)
            for name, tensor in _tensors(copy).items():
                if name in distributions:
                    tensor.data = torch.empty_like(tensor).copy_(
                        _draw(name, tensor, *distributions[name])
                    )
            return copy

        if not (wide := self._wide(redrawn)):
            return None
        for snapshot, native in zip(wide, _abridged(self._native), strict=True):
            for path, leaf in snapshot.leaves.items():
                if is_inexact(leaf) and is_inexact(own := native.leaves.get(path)):
                    snapshot.leaves[path] = leaf.to(own.dtype)  # for that dtype's tolerance
        return wide

    def slack(self) -> list[Snapshot]:
        def rerun(mode: Any) -> list[Snapshot]:
            copy = self._runs.copies.reference(as_built=True)
            with mode:
                return self._observe(copy)

        self._slack = self._slack or _abridged(find_slack(self._native, rerun))
        return self._slack

    def _wide(self, make_copy: Callable[[], Copy]) -> list[Snapshot] | None:
        with suppress(Exception):  # the stored outputs themselves still judge
            side = workload(make_copy(), replace(self._case, autocast=None))
            with widened(torch.float64):
                return _abridged(side.observe())
        return None

    def _observe(self, copy: Copy) -> list[Snapshot]:
        return [s for s in workload(copy, self._case).observe() if s.role is Role.OUTPUT]


def _tensors(copy: Copy) -> dict[str, torch.Tensor]:
    return named_tensors(copy.model) | named_inputs(copy.samples)


def _distribution(tensor: torch.Tensor) -> list[float]:
    values = (tensor.real if tensor.is_complex() else tensor).float()
    return [float(figure) for figure in (*torch.std_mean(values, correction=0), *values.aminmax())]


def _draw(
    name: str, like: torch.Tensor, std: float, mean: float, low: float, high: float
) -> torch.Tensor:
    noise = torch.rand(like.shape, generator=generator_for(name), dtype=torch.float64)
    if is_inexact(like):
        return (mean + std * 12**0.5 * (noise - 0.5)).clamp(low, high)
    return (max(low, 0) + noise * (high + 1 - max(low, 0))).floor()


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


def _encode(content: dict[str, Any]) -> bytes:
    arrays: dict[str, Any] = {}

    def entry(leaf: Any) -> dict[str, Any]:
        if not isinstance(leaf, torch.Tensor):
            return {"text": repr(leaf)}
        is_narrow = leaf.is_floating_point() and leaf.element_size() < 4  # numpy lacks most
        array = (leaf.float() if is_narrow else leaf).numpy(force=True)
        arrays[name := checksum(leaf).replace(" ", "")] = array  # most calls repeat the first
        return {"array": name, "dtype": str(leaf.dtype).removeprefix("torch.")}

    runs = {
        run: [{path: entry(leaf) for path, leaf in s.leaves.items()} for s in content[run]]
        for run in _RUNS
        if run in content
    }
    manifest = json.dumps({"format": FORMAT} | content | runs).encode()
    file = io.BytesIO()
    numpy.savez_compressed(file, manifest=numpy.frombuffer(manifest, numpy.uint8), **arrays)
    return file.getvalue()


def _decode(path: Path) -> dict[str, Any]:
    with numpy.load(path, allow_pickle=False) as arrays:
        manifest: dict[str, Any] = json.loads(arrays["manifest"].tobytes())
        if manifest["format"] > FORMAT:
            raise ValueError("a newer torchgate wrote it")

        def leaf(entry: dict[str, Any]) -> Any:
            if "text" in entry:
                return Structure(entry["text"])
            return torch.from_numpy(arrays[entry["array"]]).to(vars(torch)[entry["dtype"]])

        def snapshots(calls: list[Any]) -> list[Snapshot]:
            return [
                Snapshot(Role.OUTPUT, "", {k: leaf(v) for k, v in call.items()}) for call in calls
            ]

        return manifest | {
            run: snapshots(manifest[run]) for run in ("calls", *manifest.keys() & _RUNS)
        }
