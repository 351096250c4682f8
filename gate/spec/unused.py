"""Finds the settings that can apply to no case, and so would gate nothing."""

from collections.abc import Callable, Iterator, Sequence

from ..catalog.backends import traits
from ..catalog.metrics import METRICS
from ..catalog.workloads import GENERATION, INFERENCE, TRAINING
from ..records import ANY_DTYPE, Check, DType, Gap, ModelCase
from .syntax.containers import Settings
from .syntax.document import Document, line_of

_Need = tuple[Callable[[ModelCase], object], str]

_COMPARED: _Need = (lambda c: Check.CORRECTNESS in c.checks, "`correctness` among the `checks`")
_TIMED: _Need = (lambda c: Check.PERFORMANCE in c.checks, "`performance` among the `checks`")
_NOT_EAGER: _Need = (lambda c: not c.is_own_reference, "a backend other than `eager`")
_MEMORY: _Need = (
    lambda c: traits(c.backend.use).shows_memory and c.device.name != "xla",
    "a backend whose memory torch can see",
)
_GRAPHS: _Need = (lambda c: traits(c.backend.use).captures, "a `torch.compile` backend")
_GENERATES: _Need = (lambda c: c.mode == GENERATION, "`mode: generation`")
_ON_XLA: _Need = (lambda c: c.device.name == "xla", "the device `xla`")

_MODEL_KEYS: dict[str, list[_Need]] = {
    "training": [(lambda c: c.mode == TRAINING, "`mode: training`")],
    "generation": [_GENERATES],
    "quality": [_COMPARED, (lambda c: c.mode == INFERENCE, "`mode: inference`")],
    "tolerance": [_COMPARED, (lambda c: _has_dtype(c), "a case in one of its dtypes")],
    "stored_outputs": [_COMPARED],
    "results": [_COMPARED],
}
# Those that a spec has no default for.
_TARGETS: dict[str, list[_Need]] = {
    **{metric.budget: [_TIMED] for metric in METRICS},
    "speedup": [_TIMED, _NOT_EAGER],
    "latency_ms": [_TIMED],
    "percentile": [_TIMED, (lambda c: c.thresholds.latency_ms, "`latency_ms`")],
    "memory_budget": [_TIMED, _MEMORY],
    "compile_seconds": [_TIMED, _NOT_EAGER],
    "flops": [_TIMED],
    "operators": [_GRAPHS],
    "graphs": [_TIMED, _GRAPHS],
    "decoding_graphs": [_TIMED, _GENERATES, _GRAPHS],
    "first_token_ms": [_TIMED, _GENERATES],
    "per_token_ms": [_TIMED, _GENERATES],
    "recompiles": [_TIMED, (lambda c: _GRAPHS[0](c) or _ON_XLA[0](c), _GRAPHS[1])],
    "fallbacks": [_TIMED, _ON_XLA],
}
_THRESHOLDS: dict[str, list[_Need]] = _TARGETS | {
    "scale": [_TIMED, (lambda c: c.thresholds.speedup, "`speedup`")],
    "slowdown": [_TIMED],
    "memory": [_TIMED, _MEMORY],
    "block_inconclusive": [_TIMED],
}


def check_model(
    model: Settings, cases: Sequence[ModelCase], where: str, document: Document
) -> None:
    _check(model, _MODEL_KEYS, cases, f"{where}.", document)
    if model["thresholds"]:
        _check(model["thresholds"], _THRESHOLDS, cases, f"{where}.thresholds.", document)
    for pattern, rule in (model["outputs"] or {}).items():
        needs = {key: [_COMPARED] for key in ("tolerance", "cosine", "top_k", "kl")}
        _check(rule, needs, cases, f"{where}.outputs.{pattern}.", document)


def check_targets(
    owner: Settings, cases: Sequence[ModelCase], where: str, document: Document
) -> None:
    """For thresholds that several models share, one case is enough."""
    if owner["thresholds"]:
        _check(owner["thresholds"], _TARGETS, cases, f"{where}thresholds.", document)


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
        if lack := next(_lacks(needs_by_key.get(key, []), cases), None):
            place = f"{document.path}:{line_of(settings.entries[key].key)}"
            cause = f"{place}: {where}{key}: it applies to no case, as it needs {lack}"
            document.gaps.append(Gap(cause, "Add that, or remove it."))


def _lacks(needs: list[_Need], cases: Sequence[ModelCase]) -> Iterator[str]:
    for is_met, description in needs:
        if not (cases := list(filter(is_met, cases))):
            yield description


def _has_dtype(case: ModelCase) -> bool:
    dtype = case.autocast or case.dtype
    return dtype is DType.DEFAULT or bool({dtype, ANY_DTYPE} & case.tolerance.keys())
