"""Finds the settings that can apply to no case, and so would gate nothing.

Each is recorded as a gap, which is missing evidence: the spec loads, but its run can't pass.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..catalog.backends import traits
from ..catalog.metrics import METRICS
from ..catalog.workloads import GENERATION, INFERENCE, TRAINING
from ..records import ANY_DTYPE, Case, Check, DType, Gap, ModelCase
from .keys import COVERAGE
from .syntax.containers import Settings
from .syntax.document import Document, line_of


class _Need(NamedTuple):
    """Something that must be true of a case for a setting to apply to it."""

    is_met: Callable[[ModelCase], object]
    description: str  # completes "it needs ..."


_COMPARED = _Need(lambda c: Check.CORRECTNESS in c.checks, "`correctness` among the `checks`")
_TIMED = _Need(lambda c: Check.PERFORMANCE in c.checks, "`performance` among the `checks`")
_NOT_EAGER = _Need(lambda c: not c.is_own_reference, "a backend other than `eager`")
_MEMORY = _Need(
    lambda c: traits(c.backend.use).shows_memory and c.device.name != "xla",
    "a backend whose memory torch can see",
)
_GRAPHS = _Need(lambda c: traits(c.backend.use).captures, "a `torch.compile` backend")
_GENERATES = _Need(lambda c: c.mode == GENERATION, "`mode: generation`")
_ON_XLA = _Need(lambda c: c.device.name == "xla", "the device `xla`")
_COMPILES = _Need(lambda c: _GRAPHS.is_met(c) or _ON_XLA.is_met(c), _GRAPHS.description)

_MODEL_KEYS: dict[str, list[_Need]] = {
    "training": [_Need(lambda c: c.mode == TRAINING, "`mode: training`")],
    "generation": [_GENERATES],
    "quality": [_COMPARED, _Need(lambda c: c.mode == INFERENCE, "`mode: inference`")],
    "tolerance": [
        _COMPARED,
        _Need(lambda c: _tolerance_may_apply(c), "a case in one of its dtypes"),
    ],
    "stored_outputs": [_COMPARED],
    "results": [_COMPARED],
}
_OUTPUT_KEYS = {key: [_COMPARED] for key in ("tolerance", "cosine", "top_k", "kl")}
# The thresholds without a default, which only gate where the user sets them.
_OPT_IN_THRESHOLDS: dict[str, list[_Need]] = {
    **{metric.budget: [_TIMED] for metric in METRICS},
    "speedup": [_TIMED, _NOT_EAGER],
    "latency_ms": [_TIMED],
    "percentile": [_TIMED, _Need(lambda c: c.thresholds.latency_ms, "`latency_ms`")],
    "memory_budget": [_TIMED, _MEMORY],
    "compile_seconds": [_TIMED, _NOT_EAGER],
    "flops": [_TIMED],
    "operators": [_GRAPHS],
    "graphs": [_TIMED, _GRAPHS],
    "decoding_graphs": [_TIMED, _GENERATES, _GRAPHS],
    "first_token_ms": [_TIMED, _GENERATES],
    "per_token_ms": [_TIMED, _GENERATES],
    "recompiles": [_TIMED, _COMPILES],
    "fallbacks": [_TIMED, _ON_XLA],
}
_THRESHOLDS: dict[str, list[_Need]] = _OPT_IN_THRESHOLDS | {
    "scale": [_TIMED, _Need(lambda c: c.thresholds.speedup, "`speedup`")],
    "slowdown": [_TIMED],
    "memory": [_TIMED, _MEMORY],
    "block_inconclusive": [_TIMED],
}


def check_model(
    model: Settings, cases: Sequence[ModelCase], where: str, document: Document
) -> None:
    """Records a gap for each of a model's settings that applies to none of its cases."""
    _check(model, _MODEL_KEYS, cases, f"{where}.", document)
    if model["thresholds"]:
        _check(model["thresholds"], _THRESHOLDS, cases, f"{where}.thresholds.", document)
    for pattern, rule in (model["outputs"] or {}).items():
        _check(rule, _OUTPUT_KEYS, cases, f"{where}.outputs.{pattern}.", document)


def check_shared_thresholds(spec: Settings, cases: Sequence[ModelCase], document: Document) -> None:
    """Checks the thresholds of the spec, its devices and their backends. One case is enough."""

    def check(owner: Settings, its_cases: Sequence[ModelCase], prefix: str) -> None:
        if owner["thresholds"]:
            where = f"{prefix}thresholds."
            _check(owner["thresholds"], _OPT_IN_THRESHOLDS, its_cases, where, document)

    check(spec, cases, "")
    for label, device in (spec["devices"] or {}).items():
        on_device = [case for case in cases if case.device.label == label]
        check(device, on_device, f"devices.{label}.")
        for name, backend in (device["backends"] or {}).items():
            on_backend = [case for case in on_device if case.backend.name == name]
            check(backend, on_backend, f"devices.{label}.backends.{name}.")


def check_coverage(spec: Settings, cases: Sequence[Case], document: Document) -> None:
    """Records a gap if the spec sets a coverage, but has no case that compares results."""
    thresholds = spec["thresholds"]
    if thresholds and thresholds[COVERAGE] and not any(case.compares_results for case in cases):
        _record(thresholds, COVERAGE, "thresholds.", _COMPARED, document)


def _check(
    settings: Settings,
    needs_by_key: dict[str, list[_Need]],
    cases: Sequence[ModelCase],
    where: str,
    document: Document,
) -> None:
    for key, value in settings.given.items():
        if value is None or value is False or not cases:
            continue
        if need := _first_unmet(needs_by_key.get(key, []), cases):
            _record(settings, key, where, need, document)


def _record(settings: Settings, key: str, where: str, need: _Need, document: Document) -> None:
    place = f"{document.path}:{line_of(settings.entries[key].key)}"
    cause = f"{place}: {where}{key}: it applies to no case, as it needs {need.description}"
    document.gaps.append(Gap(cause, "Add that, or remove it."))


def _first_unmet(needs: list[_Need], cases: Sequence[ModelCase]) -> _Need | None:
    """Narrows the cases by each need in turn, and returns the need that leaves none."""
    for need in needs:
        cases = [case for case in cases if need.is_met(case)]
        if not cases:
            return need
    return None


def _tolerance_may_apply(case: ModelCase) -> bool:
    dtype = case.autocast or case.dtype
    return dtype is DType.DEFAULT or bool({dtype, ANY_DTYPE} & case.tolerance.keys())
