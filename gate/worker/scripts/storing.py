"""Keeps a part's calls on disk, for a comparison that needs their values, and reads them back.

A pass in float64 also *traces* the calls inside them. It keeps a projection of each one's inputs
and results: a few numbers that are about as far apart as the tensors are.
"""

import json
import math
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any, BinaryIO

import torch

from ...system.files import digest
from ..changes.exchange import Entry, Reader, Writer
from ..changes.projections import Projection, norm_of, project_first_few
from ..correctness.closeness import typical_size
from ..model.digests import checksum
from ..model.leaves import as_tensor, is_inexact
from ..model.snapshot import Recording, Role, Snapshot
from .shadows import Shadows
from .tracer import Callee, OnReturn
from .values import Found, arguments_of, is_being_transformed

if TYPE_CHECKING:
    from .watcher import Watcher

_CALLS_FILE = "calls.jsonl"
# How many calls are traced in a part: in changed files, and again as many elsewhere. A choice: each
# takes a millisecond, and a difference nearly always starts early.
_MAX_TRACED = 400
_WRITTEN = "written"  # the label of state that a call changed


@dataclass(frozen=True)
class Traced:
    """A call of one of the project's functions, or of a module, at any depth."""

    name: str
    file: str  # empty for a library's module
    line: int
    inputs: list[Projection]
    results: list[Projection]


@dataclass(frozen=True)
class Stored:
    """A call as it lies on disk."""

    name: str
    is_inner: bool
    digest: str
    has_tensors: bool
    snapshots: tuple[Entry, ...]
    with_gradients: list[str]  # the paths of the results that a backward pass can go through
    norm: float  # of its results, by which one of several like calls is matched
    input_size: float  # the largest typical size among its inputs
    inputs: list[Projection]
    # These are only set by a pass in float64, and cover the part up to the call's end.
    narrow_values: int = 0  # a hash of the values that entered with less precision
    ties: int = 0  # how many decisions came out otherwise in float64
    draws: int = 0  # how many random numbers were drawn
    has_drawn: bool = False  # in this call
    traced: list[Traced] = field(default_factory=list)  # since the call before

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
    stored: Stored | None = None


@dataclass(frozen=True)
class _Start:
    input_size: float
    inputs: list[Projection]
    draws: int


class Store:
    def __init__(
        self, folder: Callable[[], Path], watcher: "Watcher", shadows: Shadows | None
    ) -> None:
        self._folder = folder
        self._watcher = watcher
        self._shadows = shadows
        self._starts: list[_Start] = []
        self._traced: list[Traced] = []
        self._traces_left = dict.fromkeys((False, True), _MAX_TRACED)  # by "is in a changed file"
        self._entries: dict[str, Entry] = {}  # by checksum, so that no tensor is written twice

    def begin(
        self, frame: FrameType, callee: Callee, inputs: list[torch.Tensor]
    ) -> OnReturn | None:
        """Notes the inputs of a call that will be kept."""
        sizes = [typical_size(as_tensor(tensor).cpu()) for tensor in inputs if is_inexact(tensor)]
        projections = self._project(inputs) if self._shadows else []
        draws = self._shadows.draws if self._shadows else 0
        self._starts.append(_Start(max(sizes, default=0.0), projections, draws))
        return self.trace(frame, callee)

    def trace(self, frame: FrameType, callee: Callee) -> OnReturn | None:
        if not self._shadows or callee not in (Callee.FUNCTION, Callee.MODULE):
            return None
        code = frame.f_code
        file = self._watcher.tracer.name_in_tree(code.co_filename)
        sources = self._watcher.watch.sources
        is_changed = sources is not None and file in sources.changed
        is_skipped = code.co_name.startswith("<") or is_being_transformed()
        if is_skipped or not self._traces_left[is_changed]:
            return None
        self._traces_left[is_changed] -= 1
        arguments = arguments_of(frame)
        owner = arguments.pop("self", None)
        name = code.co_name
        if owner is not None:
            name = type(owner).__name__ + ("" if callee is Callee.MODULE else f".{name}")
        inputs = self._project(_results_in(list(arguments.values())))

        def end(result: Any) -> None:
            results = self._project(_results_in(result))
            self._traced.append(Traced(name, file, code.co_firstlineno, inputs, results))

        return end

    def keep(self, call: Call) -> Call:
        """Writes a call's values, before anything can change them."""
        found, start = call.found, self._starts.pop()
        assert found
        if not call.values:
            return replace(call, found=None)
        shadows = self._shadows
        if shadows:
            for path in (found.numbers | found.arrays) & {*found.results, *call.written}:
                leaf = found.results[path] if path in found.results else found.state[path]
                # It has no shadow, and may have been made from any narrow tensor.
                if shadows.narrow_values or leaf.dtype is not torch.float64:
                    shadows.note_narrow(leaf)
        results = {path: self._value(leaf) for path, leaf in found.results.items()}
        state = {path: self._value(leaf) for path, leaf in found.state.items()}
        recording = [
            Snapshot(Role.OUTPUT, "", results),
            Snapshot(Role.STATE, "", state, labels=dict.fromkeys(call.written, _WRITTEN)),
        ]
        self._folder().mkdir(exist_ok=True)
        with (self._folder() / "tensors").open("ab") as file:
            snapshots = _Once(self._folder(), file, self._entries).write_recording(recording)
        tensors = {p: t for p, t in found.results.items() if isinstance(t, torch.Tensor)}
        stored = Stored(
            call.name,
            call.is_inner,
            digest(call.results_hash, call.state_hash),
            has_tensors=call.tensors > 0,
            snapshots=snapshots,
            with_gradients=[path for path, tensor in tensors.items() if tensor.requires_grad],
            norm=math.hypot(*map(norm_of, self._project(tensors.values()))),
            input_size=start.input_size,
            inputs=start.inputs,
        )
        if shadows:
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
        stored = replace(call.stored, traced=self._traced)
        self._traced = []
        with (self._folder() / _CALLS_FILE).open("a", encoding="utf-8") as file:
            file.write(json.dumps(asdict(stored)) + "\n")

    def _value(self, leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        return as_tensor(self._shadows.exact(leaf) if self._shadows else leaf)

    def _project(self, tensors: Iterable[torch.Tensor]) -> list[Projection]:
        return project_first_few(map(self._value, tensors))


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
    """Returns the calls of a part. One that recorded nothing has no folder."""
    if not (folder / _CALLS_FILE).exists():
        return []
    calls = []
    with (folder / _CALLS_FILE).open(encoding="utf-8") as file:
        for line in file:
            fields = json.loads(line)
            fields["traced"] = [Traced(**traced) for traced in fields["traced"]]
            calls.append(Stored(**fields))
    return calls


def _results_in(value: Any) -> list[torch.Tensor]:
    found = Found()
    found.add_result("", value)
    return [leaf for leaf in found.results.values() if isinstance(leaf, torch.Tensor)]
