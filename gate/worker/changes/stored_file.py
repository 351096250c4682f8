"""The file of a case's stored outputs, which users commit: an .npz without pickles.

Its array `manifest` is JSON with the fields of `StoredFile`. There, a run is a list of calls, and a
call maps each output's path to a text or to the name of another array. A large tensor is
*abridged*: it is stored as its shape, a sample of its elements, and sums in which each one counts.
"""

import io
import json
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy
import torch

from ...records import codec
from ..correctness.closeness import MASK_CEILING, typical_size
from ..model.digests import checksum
from ..model.leaves import Structure, is_inexact
from ..model.snapshot import Recording, Role, Snapshot
from .error_measures import has_32_bits_or_more
from .exchange import dtype_name, dtype_named, tensor_or_text
from .summary import Summary

# Format 1 has no recipes, no sums, and none of the outputs that only a thorough walk finds. Its
# portable run had fewer constants filled.
FORMAT = 2
# What reading a damaged file may raise.
READ_ERRORS = (OSError, EOFError, ValueError, LookupError, TypeError, zipfile.error, zlib.error)

# These two are part of the format. Both are choices: they keep the file small enough to commit, and
# one element in a million still shows once it is off by about 2% of the tensor's size.
_MAX_ELEMENTS = 1024  # of a tensor that is stored whole, and of a larger one's sample
_BLOCKS = 128  # into which a larger tensor is cut, to be summed
# Its multiples spread the sample evenly, without falling in step with any axis.
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_SUMS_SUFFIX = "[summed]"
_PROJECTIONS_KEY = "sketches"  # the file's name for a `Summary`'s projections


class Distribution(NamedTuple):
    deviation: float
    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class StoredFile:
    """A file's content. Each run holds only the outputs, abridged."""

    format: int
    calls: Recording  # the run as the case has it
    float64: Recording | None  # the same run in float64, if the model can run in that
    # A float64 run whose random weights and inputs were each drawn by name from the
    # `distributions`, so that the order in which the factory draws doesn't matter.
    portable: Recording | None
    distributions: dict[str, Distribution]
    # Each random tensor's values when every draw is seeded afresh, as `encode_recipe` gives them.
    recipes: dict[str, dict[str, Any]] | None
    names: str | None  # a digest of the names of all weights and inputs
    draws: str | None  # a digest of the values of the random ones


def encode(content: StoredFile) -> bytes:
    arrays: dict[str, Any] = {}

    def encode_leaf(leaf: Any) -> dict[str, Any]:
        if not isinstance(leaf, torch.Tensor):
            return {"text": repr(leaf), "uses": leaf.uses, "positions": leaf.positions}
        name = checksum(leaf).replace(" ", "")  # so that calls with equal outputs share an array
        is_narrow = leaf.is_floating_point() and not has_32_bits_or_more(leaf)
        widened = leaf.float() if is_narrow else leaf  # numpy has few of the narrow dtypes
        arrays[name] = widened.numpy(force=True)
        return {"array": name, "dtype": dtype_name(leaf.dtype)}

    def encode_run(run: Recording | None) -> list[dict[str, Any]] | None:
        if run is None:
            return None
        return [{path: encode_leaf(leaf) for path, leaf in call.leaves.items()} for call in run]

    fields = {
        "format": content.format,
        "calls": encode_run(content.calls),
        "float64": encode_run(content.float64),
        "portable": encode_run(content.portable),
        "distributions": content.distributions,
        "recipes": content.recipes,
        "names": content.names,
        "draws": content.draws,
    }
    manifest = json.dumps({key: value for key, value in fields.items() if value is not None})
    file = io.BytesIO()
    manifest_array = numpy.frombuffer(manifest.encode(), numpy.uint8)
    numpy.savez_compressed(file, manifest=manifest_array, **arrays)
    return file.getvalue()


def read(path: Path) -> StoredFile:
    """Reads a file of any format up to `FORMAT`, or raises one of `READ_ERRORS`."""
    with numpy.load(path, allow_pickle=False) as arrays:
        fields = json.loads(arrays["manifest"].tobytes())
        if fields["format"] > FORMAT:
            raise ValueError("a newer torchgate wrote it")
        distributions = fields.get("distributions", {})
        return StoredFile(
            format=fields["format"],
            calls=_decode_run(fields["calls"], arrays),
            float64=_decode_run(fields["float64"], arrays) if "float64" in fields else None,
            portable=_decode_run(fields["portable"], arrays) if "portable" in fields else None,
            distributions={name: Distribution(*row) for name, row in distributions.items()},
            recipes=fields.get("recipes"),
            names=fields.get("names"),
            draws=fields.get("draws"),
        )


def _decode_run(calls: list[dict[str, Any]], arrays: Mapping[str, Any]) -> Recording:
    """Returns a snapshot for each call. Their moments are empty, since the file has none."""
    run = []
    for call in calls:
        leaves = {path: _decode_leaf(entry, arrays) for path, entry in call.items()}
        run.append(Snapshot(Role.OUTPUT, "", leaves))
    return run


def _decode_leaf(entry: dict[str, Any], arrays: Mapping[str, Any]) -> Any:
    if "text" not in entry:
        return torch.from_numpy(arrays[entry["array"]]).to(dtype_named(entry["dtype"]))
    uses = tuple(entry.get("uses", ()))
    positions = entry.get("positions")
    return Structure(entry["text"], uses, None if positions is None else tuple(positions))


def encode_recipe(recipe: Summary) -> dict[str, Any]:
    fields = json.loads(codec.dumps(recipe))
    return _with_key_renamed(fields, "projections", _PROJECTIONS_KEY)


def decode_recipe(fields: dict[str, Any]) -> Summary:
    return codec.decode(Summary, _with_key_renamed(fields, _PROJECTIONS_KEY, "projections"))


def _with_key_renamed(fields: dict[str, Any], old: str, new: str) -> dict[str, Any]:
    return {(new if key == old else key): value for key, value in fields.items()}


def abridged(recording: Recording) -> Recording:
    """Returns the outputs of the case's own calls, as they are stored."""
    return _abridged(recording, _block_sums)


def abridged_allowance(allowance: Recording) -> Recording:
    """Turns how far each output's elements may be off into the same for the abridged outputs."""
    return _abridged(allowance, _block_allowances)


def _abridged(recording: Recording, sum_up: Callable[[torch.Tensor], torch.Tensor]) -> Recording:
    calls = []
    for snapshot in recording:
        if snapshot.role is not Role.OUTPUT or snapshot.resized:
            continue
        leaves: dict[str, Any] = {}
        for path, leaf in snapshot.leaves.items():
            if isinstance(leaf, torch.Tensor) and leaf.numel() > _MAX_ELEMENTS:
                leaves[f"{path}.shape"] = Structure(str(tuple(leaf.shape)))
                leaves[f"{path}[sampled]"] = _sample_elements(leaf)
                leaves[path + _SUMS_SUFFIX] = sum_up(leaf)
            else:
                leaves[path] = tensor_or_text(leaf)
        calls.append(replace(snapshot, leaves=leaves))
    return calls


def _sample_elements(tensor: torch.Tensor) -> torch.Tensor:
    shares = torch.arange(_MAX_ELEMENTS, dtype=torch.float64) * _GOLDEN_RATIO % 1
    indices = (shares * tensor.numel()).long()
    return tensor.reshape(-1)[indices]


def _block_sums(tensor: torch.Tensor) -> torch.Tensor:
    """Sums each block of elements under random signs, so that no element goes unseen."""
    values = tensor.reshape(-1)
    if not is_inexact(values):
        return _signed_sums(_blocks(values.to(torch.int64)))
    # NaN, an infinity or a mask must count, but not hide the rest, so each gets a modest mark.
    is_ordinary = values.isfinite() & (values.real > MASK_CEILING)
    marks = values.real.float().nan_to_num(nan=1, posinf=2, neginf=3).clamp(min=-1)
    values = values.where(is_ordinary, (marks * typical_size(values)).to(values.dtype))
    blocks = _blocks(values.to(torch.promote_types(values.dtype, torch.float64)))
    sums: torch.Tensor = _signed_sums(blocks) / blocks.size(1) ** 0.5  # as large as one element
    return sums.to(tensor.dtype)


def _signed_sums(blocks: torch.Tensor) -> torch.Tensor:
    bits = numpy.random.RandomState(0).randint(2, size=blocks.size(1))
    return (blocks * torch.from_numpy(bits * 2 - 1)).sum(1)


def _block_allowances(allowance: torch.Tensor) -> torch.Tensor:
    # For integers, an allowance above 1 means any value. Doubling gives that to a block with a tie.
    return 2 * _blocks(allowance.reshape(-1)).double().square().sum(1).sqrt()


def _blocks(values: torch.Tensor) -> torch.Tensor:
    """Cuts a flat tensor into `_BLOCKS` rows, and fills up the end with zeros."""
    padding = -len(values) % _BLOCKS
    return torch.nn.functional.pad(values, (0, padding)).view(_BLOCKS, -1)


def as_in_format_1(calls: Recording, stored_calls: Recording) -> Recording:
    """Leaves out the outputs that the stored calls, which are in format 1, could not have had."""
    kept = []
    for call, stored in zip(calls, stored_calls, strict=True):
        leaves = {path: leaf for path, leaf in call.leaves.items() if _could_hold(stored, path)}
        kept.append(replace(call, leaves=leaves))
    return kept


def _could_hold(stored: Snapshot, path: str) -> bool:
    """Tells a new output, which counts, from a part of an object that format 1 didn't open."""
    if path in stored.leaves:
        return True
    containers = [other for other in stored.leaves if _is_inside(path, other)]
    innermost = max(containers, key=len, default="")
    was_opened = any(_is_inside(other, innermost) for other in stored.leaves)
    return was_opened and not path.endswith(_SUMS_SUFFIX)


def _is_inside(path: str, container: str) -> bool:
    return path.startswith((f"{container}.", f"{container}["))
