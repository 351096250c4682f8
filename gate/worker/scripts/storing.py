"""Keeps a part's calls on disk, for a comparison that needs their values, and reads them back."""

import json
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import torch

from ...system.files import digest
from ..changes.exchange import Entry, Reader, Writer
from ..changes.projections import Projection, norm_of, project_first_few
from ..correctness.closeness import typical_size
from ..model.digests import checksum
from ..model.leaves import as_tensor, is_inexact
from ..model.snapshot import Recording, Role, Snapshot
from .shadows import Shadows
from .traces import Traced
from .values import NONE, Found

_CALLS_FILE = "calls.jsonl"
_EMPTY_CALLS_FILE = "empty.txt"
_TRACES_FILE = "traces.jsonl"
_WRITTEN = "written"  # the label of state that a call changed


@dataclass(frozen=True)
class Stored:
    """A call as it lies on disk."""

    name: str
    is_inner: bool
    digest: str
    returns_tensors: bool
    has_tensors: bool  # among its results or what it wrote
    snapshots: tuple[Entry, ...]
    with_gradients: list[str]  # the paths of the results that a backward pass can go through
    norm: float  # of its results, by which one of several like calls is matched
    input_size: float  # the largest typical size among its inputs
    # The rest is only set by a pass in float64. The counts cover the part up to the call's end.
    inputs: list[Projection]
    narrow_values: int = 0  # a hash of the values that entered with less precision
    ties: int = 0  # how many decisions came out otherwise in float64
    draws: int = 0  # how many random numbers were drawn
    has_drawn: bool = False  # in this call
    traced: int = 0  # how many traced calls had ended

    def recording(self, folder: Path, moment: str) -> Recording:
        entries = tuple(entry | {"moment": moment} for entry in self.snapshots)
        return Reader(folder).read_recording(entries, renames={})


@dataclass(frozen=True)
class Call:
    """A call that has ended."""

    name: str
    is_inner: bool
    results_hash: str
    state_hash: str
    returns_tensors: bool
    tensors: int
    values: int
    found: Found | None  # its leaves, which a later call may still change
    written: set[str]  # the paths of the state that it made or changed
    gradients: tuple[str, ...] | None  # for a backward pass: the names of all that it could fill
    stored: Stored | None = None


@dataclass(frozen=True)
class _Start:
    input_size: float
    inputs: list[Projection]
    draws: int


class Store:
    def __init__(self, folder: Callable[[], Path], shadows: Shadows | None) -> None:
        self._folder = folder
        self._shadows = shadows
        self._starts: list[_Start] = []
        self._entries: dict[str, Entry] = {}  # by checksum, so that no tensor is written twice
        self._traced = 0

    def begin(self, inputs: list[torch.Tensor]) -> None:
        """Notes the inputs of a call that will be kept."""
        sizes = [typical_size(as_tensor(tensor).cpu()) for tensor in inputs if is_inexact(tensor)]
        projections = project_first_few(map(self._value, inputs)) if self._shadows else []
        draws = self._shadows.draws if self._shadows else 0
        self._starts.append(_Start(max(sizes, default=0.0), projections, draws))

    def keep(self, call: Call) -> Call:
        """Writes a call's values, before anything can change them."""
        found, start = call.found, self._starts.pop()
        assert found
        if not call.values:
            return replace(call, found=None)
        tensors = {p: t for p, t in found.results.items() if isinstance(t, torch.Tensor)}
        projections = project_first_few(map(self._value, tensors.values()))
        stored = Stored(
            call.name,
            call.is_inner,
            digest(call.results_hash, call.state_hash),
            call.returns_tensors,
            has_tensors=call.tensors > 0,
            snapshots=self._write_values(call, found),
            with_gradients=[path for path, tensor in tensors.items() if tensor.requires_grad],
            norm=math.hypot(*map(norm_of, projections)),
            input_size=start.input_size,
            inputs=start.inputs,
        )
        if shadows := self._shadows:
            _note_narrow_numbers(shadows, found, call.written)
            stored = replace(
                stored,
                narrow_values=shadows.narrow_values,
                ties=shadows.ties,
                draws=shadows.draws,
                has_drawn=shadows.draws > start.draws,
            )
        return replace(call, found=None, stored=stored)

    def add(self, call: Call) -> None:
        """Lists a kept call as one that counts."""
        assert call.stored
        self._append(_CALLS_FILE, json.dumps(vars(call.stored) | {"traced": self._traced}))

    def add_empty(self, name: str) -> None:
        """Notes that a function gave nothing, as when it raises."""
        self._append(_EMPTY_CALLS_FILE, name)

    def add_traces(self, traces: list[Traced]) -> None:
        self._traced += len(traces)
        for traced in traces:
            self._append(_TRACES_FILE, json.dumps(vars(traced)))

    def _append(self, name: str, line: str) -> None:
        self._folder().mkdir(exist_ok=True)
        with (self._folder() / name).open("a", encoding="utf-8") as file:
            file.write(line + "\n")

    def _write_values(self, call: Call, found: Found) -> tuple[Entry, ...]:
        results = {path: self._value(leaf) for path, leaf in found.results.items()}
        state = {path: self._value(leaf) for path, leaf in found.state.items()}
        if call.gradients is None:
            effects = Snapshot(Role.STATE, "", state, labels=dict.fromkeys(call.written, _WRITTEN))
        else:
            effects = Snapshot(Role.GRADIENT, "", dict.fromkeys(call.gradients, NONE) | state)
        recording = [Snapshot(Role.OUTPUT, "", results), effects]
        self._folder().mkdir(exist_ok=True)
        with (self._folder() / "tensors").open("ab") as file:
            return _Once(self._folder(), file, self._entries).write_recording(recording)

    def _value(self, leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        return as_tensor(self._shadows.exact(leaf) if self._shadows else leaf)


class _Once(Writer):
    """Writes no tensor twice, such as the weights that many calls are given."""

    def __init__(self, folder: Path, tensors_file: BinaryIO, entries: dict[str, Entry]) -> None:
        super().__init__(folder, tensors_file)
        self._entries = entries

    def write_tensor(self, tensor: torch.Tensor) -> Entry:
        key = checksum(tensor)
        if key not in self._entries:
            self._entries[key] = super().write_tensor(tensor)
        return self._entries[key]


def read_calls(folder: Path) -> list[Stored]:
    return [Stored(**json.loads(line)) for line in _lines(folder / _CALLS_FILE)]


def read_traces(folder: Path) -> list[Traced]:
    return [Traced(**json.loads(line)) for line in _lines(folder / _TRACES_FILE)]


def read_empty_calls(folder: Path) -> Counter[str]:
    """Counts the calls that gave nothing, by their names."""
    return Counter(_lines(folder / _EMPTY_CALLS_FILE))


def _lines(file: Path) -> list[str]:
    return file.read_text(encoding="utf-8").splitlines() if file.exists() else []


def _note_narrow_numbers(shadows: Shadows, found: Found, written: set[str]) -> None:
    """A number or an array has no shadow, and may have been made from any narrow tensor."""
    for path in (found.numbers | found.arrays) & {*found.results, *written}:
        leaf = found.results[path] if path in found.results else found.state[path]
        if shadows.narrow_values or leaf.dtype is not torch.float64:
            shadows.note_narrow(leaf)
