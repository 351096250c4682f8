"""Eager's outputs against accepted ones, which needs no base.

The file is an .npz without pickles. Its `manifest` is JSON that lists each call's leaves, under
`calls`. Beside those it may have the same in `float64`, and a `portable` run, whose random weights
and inputs were drawn by name from the `distributions`, so that no order of building matters.

Format 1 lacks the `recipes`, the sums of large tensors, and what only a thorough walk finds. Its
portable run had fewer constants filled. Such a file is compared in what it has.
"""

import io
import json
import zipfile
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import copy as shallow_copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy
import torch

from ...records import Failure, ModelCase, Status, StoredOutputs, codec
from ...system.files import write_bytes
from ..correctness.closeness import MASK_CEILING, typical_size
from ..correctness.exact import Names
from ..correctness.rules import Rules
from ..correctness.ties import find_tie_allowance
from ..correctness.tolerance import Tolerance
from ..model.blind_spots import Fill, generator_for
from ..model.copies import Copies, Copy
from ..model.digests import checksum, digest_of
from ..model.draws import building_by_recipe
from ..model.factories import call_factory, samples_of
from ..model.leaves import Structure, is_inexact
from ..model.precision import widened
from ..model.randomness import seed_all
from ..model.snapshot import Role, Snapshot
from ..process.failures import headline
from ..workloads import workload
from .exchange import as_text
from .origins import Values, summarise
from .weights import named_inputs, named_tensors

FORMAT = 2
_MAX_ELEMENTS = 1024
_BLOCKS = 128  # of a larger tensor, each of which is stored as one sum
# Spreads the picks evenly without falling in step with any axis.
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_DAMAGE = (OSError, EOFError, ValueError, LookupError, TypeError, zipfile.error, zlib.error)
_NAMES = Names("now", "when it was accepted")
_SUMS = "[summed]"
_RUNS = ("calls", "float64", "portable")


def compare_and_save(
    factory: Callable[..., Any], copies: Copies, case: ModelCase, stored: Path, new: Path
) -> StoredOutputs:
    # What a backend may lose to quantising, eager may not lose against itself.
    case = replace(case, outputs=tuple(rule for rule in case.outputs if rule.is_elementwise))
    eager = _Eager(shallow_copy(copies), case, _recipes(factory, case))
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
        accepted, own = _at_moments_of(now["calls"], accepted), _at_moments_of(now["calls"], own)
        precise = precise and _at_moments_of(now["calls"], precise)
        if then["format"] == 1:
            accepted, own = _in_format_1(accepted, then["calls"]), _in_format_1(own, then["calls"])
        found = Tolerance(accepted, Rules(case), lambda: precise, eager.slack, _NAMES).failure(own)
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
    if not is_portable or not (portable := eager.portable(then["distributions"], then["format"])):
        return StoredOutputs(True, change)
    hidden = failure(then["portable"], portable, None)
    if change and not hidden and then["draws"] != now["draws"]:
        if cause := _other_recipe(then, now):
            return _changed(cause)
        return StoredOutputs(True, has_other_weights=True)
    return StoredOutputs(
        True, change or (hidden and replace(hidden, cause=f"with seeded weights, {hidden.cause}"))
    )


class _Eager:
    def __init__(self, copies: Copies, case: ModelCase, recipes: dict[str, Values]) -> None:
        self._copies, self._case, self._recipes = copies, case, recipes
        self._native = self._observe(copies.reference(as_built=True))
        self._slack: list[Snapshot] | None = None

    def describe(self) -> dict[str, Any]:
        tensors = _tensors(self._copies.reference(as_built=True))
        random = {
            name: tensor.detach() for name, tensor in tensors.items() if name in self._recipes
        }
        distributions = {name: _distribution(tensor) for name, tensor in random.items()}
        found = {
            "calls": _abridged(self._native),
            "float64": self._wide(lambda: self._copies.reference(torch.float64, as_built=True)),
            "portable": self.portable(distributions),
            "distributions": distributions,
            "recipes": {k: json.loads(codec.dumps(v)) for k, v in self._recipes.items()},
            "names": digest_of(dict.fromkeys(tensors)),
            "draws": digest_of(random),
        }
        return {key: value for key, value in found.items() if value is not None}

    def portable(
        self, distributions: dict[str, list[float]], version: int = FORMAT
    ) -> list[Snapshot] | None:
        def redrawn() -> Copy:
            self._copies.fill = Fill.ZEROS_AND_ONES if version == 1 else self._copies.fills[0]
            copy = self._copies.reference(torch.float64)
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
            copy = self._copies.reference(as_built=True)
            with mode:
                return self._observe(copy)

        self._slack = self._slack or _abridged(
            find_tie_allowance(self._native, rerun), _summed_slack
        )
        return self._slack

    def _wide(self, make_copy: Callable[[], Copy]) -> list[Snapshot] | None:
        with suppress(Exception):  # the stored outputs themselves still judge
            side = workload(make_copy(), replace(self._case, autocast=None))
            with widened(torch.float64):
                return _abridged(side.observe())
        return None

    def _observe(self, copy: Copy) -> list[Snapshot]:
        return [s for s in workload(copy, self._case).observe() if s.role is Role.OUTPUT]


def _recipes(factory: Callable[..., Any], case: ModelCase) -> dict[str, Values]:
    """Of the weights and inputs that other random numbers would change."""

    def build(building: AbstractContextManager[object]) -> dict[str, torch.Tensor]:
        seed_all()
        with building:
            model, samples = call_factory(factory, case)
        return named_tensors(model) | named_inputs(samples_of(case, samples))

    usual = {name: checksum(tensor) for name, tensor in build(nullcontext()).items()}
    others = build(building_by_recipe()).items()
    return {name: summarise(t) for name, t in others if usual.get(name) != checksum(t)}


def _other_recipe(then: dict[str, Any], now: dict[str, Any]) -> str | None:
    """The first random tensor that is not just drawn in another order."""
    for name, figures in then["distributions"].items():
        if name not in now["recipes"]:
            return f"`{name}` is no longer random"
        new = codec.decode(Values, now["recipes"][name])
        if "recipes" in then:
            old = codec.decode(Values, then["recipes"][name])
        else:
            old = replace(new, deviation=figures[0], mean=figures[1])
        if not (new.is_near(old) and new.is_drawn_like(old)):
            return f"`{name}` is drawn otherwise: {_NAMES.contrast(new.figures, old.figures)}"
    return None


def _at_moments_of(own: list[Snapshot], calls: list[Snapshot]) -> list[Snapshot]:
    return [replace(mine, leaves=call.leaves) for mine, call in zip(own, calls, strict=True)]


def _in_format_1(calls: list[Snapshot], stored: list[Snapshot]) -> list[Snapshot]:
    def is_kept(path: str, then: Snapshot) -> bool:
        """A new output counts, but not what lies in a leaf that the file holds closed."""
        if path in then.leaves:
            return True
        parent = max(
            (p for p in then.leaves if path.startswith((f"{p}.", f"{p}["))), key=len, default=""
        )
        was_opened = any(p.startswith((f"{parent}.", f"{parent}[")) for p in then.leaves)
        return was_opened and not path.endswith(_SUMS)

    return [
        replace(call, leaves={k: v for k, v in call.leaves.items() if is_kept(k, then)})
        for call, then in zip(calls, stored, strict=True)
    ]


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


def _abridged(
    snapshots: list[Snapshot], summed: Callable[[torch.Tensor], torch.Tensor] | None = None
) -> list[Snapshot]:
    """The outputs alone, with large tensors sampled and whatever isn't a tensor as text."""
    abridged = []
    for snapshot in snapshots:
        if snapshot.role is not Role.OUTPUT or snapshot.resized:
            continue
        leaves: dict[str, Any] = {}
        for path, leaf in snapshot.leaves.items():
            if not isinstance(leaf, torch.Tensor):
                leaves[path] = as_text(leaf)
            elif leaf.numel() <= _MAX_ELEMENTS:
                leaves[path] = leaf
            else:
                shares = torch.arange(_MAX_ELEMENTS, dtype=torch.float64) * _GOLDEN_RATIO % 1
                leaves[f"{path}.shape"] = Structure(str(tuple(leaf.shape)))
                leaves[f"{path}[sampled]"] = leaf.reshape(-1)[(shares * leaf.numel()).long()]
                leaves[path + _SUMS] = (summed or _sums)(leaf)
        abridged.append(replace(snapshot, leaves=leaves))
    return abridged


def _sums(tensor: torch.Tensor) -> torch.Tensor:
    """Of blocks of elements under random signs, so that no element goes unseen."""
    values = tensor.reshape(-1)
    if is_inexact(values):  # an infinity or a mask must count, and must not hide the others
        is_usual = values.isfinite() & (values.real > MASK_CEILING)
        marks = values.real.float().nan_to_num(1, 2, 3).clamp(min=-1)
        values = values.where(is_usual, (marks * typical_size(values)).to(values.dtype))
    wide = torch.promote_types(values.dtype, torch.float64) if is_inexact(values) else torch.int64
    blocks = torch.nn.functional.pad(values.to(wide), (0, -len(values) % _BLOCKS))
    blocks = blocks.view(_BLOCKS, -1)
    signs = torch.from_numpy(numpy.random.RandomState(0).randint(2, size=blocks.size(1)) * 2 - 1)
    sums = (blocks * signs).sum(1)
    return (sums / blocks.size(1) ** 0.5).to(tensor.dtype) if is_inexact(values) else sums


def _summed_slack(slack: torch.Tensor) -> torch.Tensor:
    """For integers, more than 1 means any value."""
    blocks = torch.nn.functional.pad(slack.reshape(-1), (0, -slack.numel() % _BLOCKS))
    return 2 * blocks.view(_BLOCKS, -1).double().square().sum(1).sqrt()


def _encode(content: dict[str, Any]) -> bytes:
    arrays: dict[str, Any] = {}

    def entry(leaf: Any) -> dict[str, Any]:
        if not isinstance(leaf, torch.Tensor):
            return {"text": repr(leaf), "uses": leaf.uses, "positions": leaf.positions}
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
                positions = entry.get("positions")
                uses = tuple(entry.get("uses", ()))
                return Structure(
                    entry["text"], uses, None if positions is None else tuple(positions)
                )
            return torch.from_numpy(arrays[entry["array"]]).to(vars(torch)[entry["dtype"]])

        def snapshots(calls: list[Any]) -> list[Snapshot]:
            return [
                Snapshot(Role.OUTPUT, "", {k: leaf(v) for k, v in call.items()}) for call in calls
            ]

        return manifest | {
            run: snapshots(manifest[run]) for run in ("calls", *manifest.keys() & _RUNS)
        }
