"""Reads Dynamo's own records of what it broke on and gave up on."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch._dynamo import exc, utils

from ...records import Status
from ..process.failures import CaseFailed

_UNTRACEABLE = ("Unsupported", "UserError")
_LOOP_SKIP = re.compile(r"a for/while loop\n<FrameSummary file (.*), line (\d+) in (.*)>")
_skipped_loops: dict[str, str] = {}  # each such break's place, with its function


def start_counting() -> None:
    _skipped_loops.clear()
    exc.SkipFrame.__init__ = _note_skip  # type: ignore[method-assign,assignment]
    utils.graph_break_reasons.clear()
    utils.clear_compilation_metrics()
    utils.set_compilation_metrics_limit(1_000_000)


@contextmanager
def settings_kept() -> Iterator[None]:
    """Undoes `start_counting`, in a process that is not ours."""
    own_init, limit = vars(exc.SkipFrame).get("__init__"), utils._compilation_metrics.maxlen
    try:
        yield
    finally:
        exc.SkipFrame.__init__ = own_init  # type: ignore[method-assign,assignment]
        if not own_init:
            del exc.SkipFrame.__init__
        utils.set_compilation_metrics_limit(limit or 0)


def graphs() -> int:
    return int(utils.counters["stats"]["unique_graphs"])


def graph_breaks() -> list[str]:
    """Each break's place and reason.

    The counter that PyTorch's benchmarks read misses branches on a tensor's value, and breaks
    inside a loop or a `try`, which leave their whole function to eager.
    """
    resumed = [
        f"{place(reason.user_stack[-1].filename, reason.user_stack[-1].lineno)}: "
        f"{_first_line(reason.reason)}"
        if reason.user_stack
        else _first_line(reason.reason)
        for reason in utils.graph_break_reasons
    ]
    skipped = [
        (
            place(frame.co_filename, frame.co_firstlineno),
            _first_line(frame.fail_reason),
            frame.co_name,
        )
        for frame in utils.get_compilation_metrics()
        if frame.fail_type in _UNTRACEABLE and not _hit_recompile_limit(frame)
    ]
    recorded = {name for _, _, name in skipped}
    skipped += [
        (place, "A break inside a loop", name)
        for place, name in _skipped_loops.items()
        if name not in recorded
    ]
    return resumed + [
        f"{place}: {why}, so all of `{name}` runs in eager" for place, why, name in skipped
    ]


def failed_guards() -> tuple[str, ...]:
    """Each recompiled function's place, and the guard that its last version failed."""
    found = (
        f"{place(frame.co_filename, frame.co_firstlineno)}: `{frame.co_name}` recompiled, as the "
        f"guard `{_guard(frame.recompile_reason)}` failed"
        for frame in utils.get_compilation_metrics()
        if frame.recompile_reason
    )
    return tuple(dict.fromkeys(found))


def operators_in(graph: torch.fx.GraphModule) -> list[str]:
    calls = (node.target for node in graph.graph.nodes if node.op.startswith("call_"))
    return [str(getattr(target, "__name__", target)) for target in calls]


def raise_if_gave_up() -> None:
    for frame in utils.get_compilation_metrics():
        if _hit_recompile_limit(frame):
            cause = (
                "Dynamo reached its recompile limit, and ran later calls in eager. "
                'Run with TORCH_LOGS="recompiles" to see what keeps changing'
            )
            raise CaseFailed(Status.NOT_COMPILED, cause)
        if frame.fail_type and frame.fail_type not in _UNTRACEABLE:
            reason = " ".join((frame.fail_reason or "").split("\n\n")[0].split())
            cause = f"compiling `{frame.co_name}` failed, and `suppress_errors` hid it: {reason}"
            raise CaseFailed(Status.NOT_COMPILED, cause)


def why_switched_off() -> str | None:
    for variable in ("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE"):
        if os.environ.get(variable) == "1":
            return f"{variable}=1 is set. Unset it"
    if torch._dynamo.config.disable:
        return "`torch._dynamo.config.disable` is set. Unset it"
    return None


def why_nothing_compiled() -> str:
    if cause := why_switched_off():
        return cause
    if breaks := graph_breaks():
        return breaks[0]
    return "Dynamo is switched off for this model, or found no tensor operation in it"


def _note_skip(error: exc.SkipFrame, *arguments: object, **keywords: object) -> None:
    """torch 2.9 keeps no other record of a break inside a loop."""
    exc.TorchDynamoException.__init__(error, *arguments, **keywords)
    if match := _LOOP_SKIP.search(str(error)):
        _skipped_loops[place(match[1], int(match[2]))] = match[3]


def _hit_recompile_limit(frame: utils.CompilationMetrics) -> bool:
    reason = _first_line(frame.fail_reason).lower()
    return frame.fail_type == "RecompileLimitExceeded" or "recompile limit" in reason


def _guard(reason: str) -> str:
    """Without the compilation's number in front, and the source quoted behind."""
    return re.sub(r"^[\d/]+: |\s+# .*", "", _first_line(reason))[:200]


def _first_line(text: str | None) -> str:
    line = (text or "").strip().partition("\n")[0]
    return "Data-dependent branching" if line.startswith("generic_jump") else line


def place(filename: str | None, line: int | None) -> str:
    path = Path(filename or "?")
    inside = path.is_relative_to(Path.cwd()) and "site-packages" not in path.parts
    short = path.relative_to(Path.cwd()) if inside else str(path).rpartition("site-packages/")[2]
    return f"{short}:{line}"
